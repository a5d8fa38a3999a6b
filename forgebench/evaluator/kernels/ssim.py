"""Twin of `pixel_metrics.ssim_map`: one pass along the rows, and one down the columns."""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

from forgebench.evaluator.appearance import pixel_metrics

WINDOW = tl.constexpr(pixel_metrics.WINDOW)
C1 = tl.constexpr(pixel_metrics.C1)
C2 = tl.constexpr(pixel_metrics.C2)
BLOCK = tl.constexpr(512)


@triton.jit(do_not_specialize=["size"])
def blur_rows(moments: tensor, pred: tensor, ref: tensor, weights: tensor, size: tensor) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    difference, total_squared, difference_squared = total, total, total
    for tap in tl.static_range(WINDOW):
        x, y = tl.load(pred + at + tap, at + tap < size, 0.0), tl.load(ref + at + tap, at + tap < size, 0.0)
        weight, centred = tl.load(weights + tap), x + y - 1
        total += weight * centred
        difference += weight * (x - y)
        total_squared += weight * centred * centred
        difference_squared += weight * (x - y) * (x - y)
    at = at.to(tl.int64)
    tl.store(moments + at, total, at < size)
    tl.store(moments + at + size, difference, at < size)
    tl.store(moments + at + size + size, total_squared, at < size)
    tl.store(moments + at + size + size + size, difference_squared, at < size)


@triton.jit
def _blur_column(moment: tensor, weights: tensor, width: tensor, live: tensor) -> tensor:
    blurred = tl.zeros([BLOCK], tl.float32)
    for tap in tl.static_range(WINDOW):
        blurred += tl.load(weights + tap) * tl.load(moment + tap * width, live, 0.0)
    return blurred


@triton.jit(do_not_specialize=["size", "plane", "width"])
def compare_columns(out: tensor, moments: tensor, weights: tensor, size: tensor, plane: tensor, width: tensor) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at + (WINDOW - 1) * width < plane
    similarity = tl.zeros([BLOCK], tl.float32)
    for channel in range(3):
        start = moments + channel * plane + at
        total = _blur_column(start, weights, width, live)
        difference = _blur_column(start + size, weights, width, live)
        total_variance = _blur_column(start + size + size, weights, width, live) - total * total
        variance = _blur_column(start + size + size + size, weights, width, live) - difference * difference
        luminance = 1 - 2 * difference * difference / ((total + 1) * (total + 1) + difference * difference + 2 * C1)
        similarity += luminance * (1 - 2 * variance / (total_variance + variance + 2 * C2))
    tl.store(out + at, similarity, live)


def ssim_map(pred: Tensor, ref: Tensor) -> Tensor:
    _, height, width = pred.shape
    moments, out = pred.new_empty(4, pred.numel()), pred.new_empty(height, width)
    weights = pixel_metrics.gaussian_on(pred.device)
    blur_rows[(triton.cdiv(pred.numel(), BLOCK.value),)](
        moments, pred.contiguous(), ref.contiguous(), weights, pred.numel()
    )
    compare_columns[(triton.cdiv(out.numel(), BLOCK.value),)](out, moments, weights, pred.numel(), out.numel(), width)
    return out[: 1 - WINDOW.value, : 1 - WINDOW.value] / 3
