"""Sorting points along a Z-order curve, so that each run of them is compact."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from forgebench.evaluator.device import upload

_BITS = 10


def z_codes(points: Tensor) -> Tensor:
    """Give each of (N, 3) finite points its place on the curve."""
    low, high = torch.aminmax(points, dim=0)
    cells = ((points - low) * ((2**_BITS - 1) / (high - low).max().clamp(min=1e-30))).long()
    spread, axis_bit = _interleaving(points.device)
    return (spread[cells] * axis_bit).sum(1, dtype=torch.int32)


@cache
def _interleaving(device: torch.device) -> tuple[Tensor, Tensor]:
    spread = sum((np.arange(2**_BITS, dtype=np.int32) >> bit & 1) << 3 * bit for bit in range(_BITS))
    return upload(np.asarray(spread), device), upload(np.array([1, 2, 4], np.int32), device)
