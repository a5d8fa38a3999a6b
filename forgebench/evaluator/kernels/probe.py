"""The smallest kernel that shows whether Triton works here."""

import torch
import triton
import triton.language as tl


@triton.jit
def _raise_flag(flag: tl.tensor) -> None:
    tl.atomic_max(flag, 1)


def probe(device: torch.device) -> bool:
    flag = torch.zeros(1, dtype=torch.int64, device=device)
    _raise_flag[(1,)](flag)
    return bool(flag)
