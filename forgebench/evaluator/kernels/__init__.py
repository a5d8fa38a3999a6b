"""Triton twins of the torch code's hot spots. They give the same numbers, and never make the host wait."""

from functools import cache

import torch

from forgebench.evaluator.device import is_gpu


def usable(device: torch.device | str) -> bool:
    """Whether Triton runs on `device`. It needs a C compiler, and where it cannot run the torch code serves."""
    if not is_gpu(device):
        return False
    # Triton launches on the current device, whichever one holds the tensors.
    current = torch.cuda.current_device()
    return torch.device(device).index in (None, current) and _runs_on(torch.device("cuda", current))


@cache
def _runs_on(device: torch.device) -> bool:
    try:
        from forgebench.evaluator.kernels.probe import probe

        return probe(device)
    except Exception:  # a missing compiler, header or driver library each raise their own kind
        return False
