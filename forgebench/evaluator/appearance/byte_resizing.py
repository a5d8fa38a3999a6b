"""Pillow's bicubic resizing of an 8-bit image, byte for byte, on any device."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from forgebench.evaluator.device import upload

_FIXED_POINT = 2**22  # Pillow rounds its weights to this many steps, which decides how ties fall.


def resize_bytes(levels: Tensor, side: int) -> Tensor:
    """Resize (C, H, W) whole numbers from 0 to 255 to a square: across and then down, rounding each time."""
    down, across = (_weights(length, side, levels.device) for length in levels.shape[1:])
    return _rounded(down @ _rounded(levels.double() @ across.T)).float()


def _rounded(values: Tensor) -> Tensor:
    return values.add_(0.5).floor_().clamp_(0, 255)


@lru_cache(maxsize=64)
def _weights(length: int, side: int, device: torch.device) -> Tensor:
    """Build the (side, length) matrix of Keys' cubic with a = −0.5, which is widened to shrink an image."""
    scale = length / side
    x = np.abs(np.arange(length) + 0.5 - (np.arange(side)[:, None] + 0.5) * scale) / max(scale, 1)
    cubic = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
    return upload(np.rint(cubic / cubic.sum(1, keepdims=True) * _FIXED_POINT) / _FIXED_POINT, device)
