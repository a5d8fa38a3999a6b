"""Triton twins of the torch code's hot spots. They give the same numbers, and never make the host wait."""

import logging
from functools import cache

import torch

from forgebench.evaluator.device import is_gpu, wants_plain_torch


def usable(device: torch.device | str) -> bool:
    """Say whether the kernels run rightly on `device`. Where they do not, the plain torch code serves."""
    if not is_gpu(device):
        return False
    # Triton launches on the current device, whichever one holds the tensors.
    current = torch.cuda.current_device()
    return torch.device(device).index in (None, current) and fault(f"cuda:{current}") is None


@cache
def fault(device: str) -> str | None:
    """Check the kernels on `device`, which is the current one, and return why they cannot be used, if they cannot."""
    if wants_plain_torch():
        return "FORGE_PLAIN_TORCH is set"
    try:
        from forgebench.evaluator.kernels.self_check import CHECKS

        for check in CHECKS:
            check(device)
    except torch.cuda.OutOfMemoryError:
        raise
    except Exception as error:  # a missing compiler, header or driver library each raise their own kind
        logging.getLogger(__name__).warning("Using plain torch on %s, which is slower: Triton gave %r", device, error)
        return repr(error)
    return None
