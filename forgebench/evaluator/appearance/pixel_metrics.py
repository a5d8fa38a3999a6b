"""SSIM of each tile of two (3, H, W) atlases."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from forgebench.evaluator import kernels
from forgebench.evaluator.appearance.patches import box_of
from forgebench.evaluator.device import is_gpu, upload
from forgebench.evaluator.render.atlas import Regions, Tile
from forgebench.metrics.ssim import WINDOW

C1, C2 = 0.01**2, 0.03**2
_BELL = np.exp(-0.5 * ((np.arange(WINDOW) - WINDOW // 2) / 1.5) ** 2)
_GAUSSIAN = _BELL / _BELL.sum()
_UNIFORM = np.full(7, 1 / 7)
_PADDING = {"zero": "constant", "mirror": "reflect"}


class SsimForm(NamedTuple):
    window: str = "gaussian"
    data_range: str = "unit"


_STANDARD = SsimForm()


def ssim(pred: Tensor, ref: Tensor, tiles: Sequence[Tile], border: str, form: SsimForm = _STANDARD) -> Tensor:
    if border == "valid" and form == _STANDARD and len(tiles) > 1:
        similarity = ssim_map(pred, ref)
        whole_windows = [Tile(top, left, height - WINDOW + 1, width - WINDOW + 1) for top, left, height, width in tiles]
        return Regions(whole_windows, similarity.shape, pred.device).means(similarity)
    return torch.stack([_tile_ssim(torch.stack([tile.of(pred), tile.of(ref)]), border, form) for tile in tiles])


def _tile_ssim(pair: Tensor, border: str, form: SsimForm) -> Tensor:
    """Compute the SSIM of (2, 3, H, W) images."""
    if form.data_range == "data":
        # To divide the images by their range is the same as to multiply the constants by its square.
        span = (pair.amax((1, 2, 3)) - pair.amin((1, 2, 3))).amax()
        pair = pair / span.where(span > 0, 1)
    taps = _UNIFORM if form.window == "uniform" else _GAUSSIAN
    if border != "valid":
        pair = F.pad(pair, (len(taps) // 2,) * 4, _PADDING[border])
    if form.window == "gaussian":
        return ssim_map(pair[0], pair[1]).double().mean()
    # Sample variances are n / (n − 1) times the population's, which is the same as a smaller constant.
    return _channel_ssim(pair[0], pair[1], taps, C2 * (1 - 1 / len(taps) ** 2)).double().mean()


def ssim_map(pred: Tensor, ref: Tensor) -> Tensor:
    """(H − 10, W − 10) SSIM of each whole window, averaged over the channels."""
    if kernels.usable(pred.device):
        from forgebench.evaluator.kernels import ssim

        return ssim.ssim_map(pred, ref)
    similarity = pred.new_ones(pred.shape[1] - WINDOW + 1, pred.shape[2] - WINDOW + 1)
    rows = columns = slice(None)
    if not is_gpu(pred.device):
        # A window in which the images are equal, as on a plain background, scores exactly 1.
        top, left, height, width = box_of(pred.numpy() != ref.numpy())
        rows = slice(max(top - WINDOW + 1, 0), top + height + WINDOW - 1)
        columns = slice(max(left - WINDOW + 1, 0), left + width + WINDOW - 1)
    part = torch.stack([_channel_ssim(x[rows, columns], y[rows, columns]) for x, y in zip(pred, ref, strict=True)])
    similarity[rows, columns][: part.shape[1], : part.shape[2]] = part.mean(0)
    return similarity


def _channel_ssim(x: Tensor, y: Tensor, taps: np.ndarray = _GAUSSIAN, c2: float = C2) -> Tensor:
    """Written in x + y and x − y, so that equal windows score exactly 1 and float32 cancels nothing that counts."""
    linear = torch.stack([x + y - 1, x - y])
    means, squares = _blur(linear, taps), _blur(linear.square(), taps)
    total_variance, variance = squares.addcmul_(means, means, value=-1)
    means[0] += 1
    total, difference = means.square_()
    luminance = 1 - 2 * difference / (total + difference + 2 * C1)
    return luminance * (1 - 2 * variance / (total_variance + variance + 2 * c2))


def _blur(maps: Tensor, taps: np.ndarray) -> Tensor:
    # Shifted sums, not a convolution: cuDNN would round the inputs to TF32.
    for axis in (-2, -1):
        length = maps.shape[axis] - len(taps) + 1
        blurred = maps.narrow(axis, 0, length) * taps[0]
        for tap in range(1, len(taps)):
            blurred.add_(maps.narrow(axis, tap, length), alpha=taps[tap])
        maps = blurred
    return maps


@cache
def gaussian_on(device: torch.device) -> Tensor:
    return upload(_GAUSSIAN.astype(np.float32), device)
