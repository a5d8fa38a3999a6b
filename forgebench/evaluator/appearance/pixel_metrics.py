"""SSIM of each tile of two (3, H, W) atlases."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from forgebench.evaluator import kernels
from forgebench.evaluator.device import upload
from forgebench.evaluator.render.atlas import Regions, Tile
from forgebench.metrics.ssim import WINDOW

C1, C2 = 0.01**2, 0.03**2
_BELL = np.exp(-0.5 * ((np.arange(WINDOW) - WINDOW // 2) / 1.5) ** 2)
_GAUSSIAN = _BELL / _BELL.sum()
_PADDING = {"zero": "constant", "mirror": "reflect"}


def ssim(pred: Tensor, ref: Tensor, tiles: Sequence[Tile], border: str) -> Tensor:
    if border == "valid":
        similarity = ssim_map(pred, ref)
        whole_windows = [Tile(top, left, height - WINDOW + 1, width - WINDOW + 1) for top, left, height, width in tiles]
        return Regions(whole_windows, similarity.shape, pred.device).means(similarity)
    padded = ([F.pad(tile.of(image), (WINDOW // 2,) * 4, _PADDING[border]) for image in (pred, ref)] for tile in tiles)
    return torch.stack([ssim_map(*pair).double().mean() for pair in padded])


def ssim_map(pred: Tensor, ref: Tensor) -> Tensor:
    """(H − 10, W − 10) SSIM of each whole window, averaged over the channels."""
    if kernels.usable(pred.device):
        from forgebench.evaluator.kernels import ssim

        return ssim.ssim_map(pred, ref)
    return torch.stack([_channel_ssim(x, y) for x, y in zip(pred, ref, strict=True)]).mean(0)


def _channel_ssim(x: Tensor, y: Tensor) -> Tensor:
    """Written in x + y and x − y, so that equal windows score exactly 1 and float32 cancels nothing that counts."""
    linear = torch.stack([x + y - 1, x - y])
    means, squares = _blur(linear), _blur(linear.square())
    total_variance, variance = squares.addcmul_(means, means, value=-1)
    means[0] += 1
    total, difference = means.square_()
    luminance = 1 - 2 * difference / (total + difference + 2 * C1)
    return luminance * (1 - 2 * variance / (total_variance + variance + 2 * C2))


def _blur(maps: Tensor) -> Tensor:
    # Shifted sums, not a convolution: cuDNN would round the inputs to TF32.
    for axis in (-2, -1):
        length = maps.shape[axis] - WINDOW + 1
        blurred = maps.narrow(axis, 0, length) * _GAUSSIAN[0]
        for tap in range(1, WINDOW):
            blurred.add_(maps.narrow(axis, tap, length), alpha=_GAUSSIAN[tap])
        maps = blurred
    return maps


@cache
def gaussian_on(device: torch.device) -> Tensor:
    return upload(_GAUSSIAN.astype(np.float32), device)
