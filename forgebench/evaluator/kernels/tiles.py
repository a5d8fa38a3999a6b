"""Twins of `Regions.means` and `Regions.resized`, which handle all of an atlas's tiles in one launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

ROWS = tl.constexpr(32)
COLUMNS = tl.constexpr(128)
PIXELS = tl.constexpr(256)


@triton.jit
def _tile(tiles: tensor) -> tuple[tensor, ...]:
    row = tiles + 4 * tl.program_id(0)
    return tl.load(row), tl.load(row + 1), tl.load(row + 2), tl.load(row + 3)


@triton.jit(do_not_specialize=["plane", "stride"])
def average(out: tensor, values: tensor, tiles: tensor, plane: tensor, stride: tensor) -> None:
    top, left, height, width = _tile(tiles)
    values += tl.program_id(1).to(tl.int64) * plane + top * stride + left
    across = tl.cdiv(width, COLUMNS)
    total, step = tl.zeros([ROWS, COLUMNS], tl.float64), 0
    while step < across * tl.cdiv(height, ROWS):
        y = step // across * ROWS + tl.arange(0, ROWS)[:, None]
        x = step % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        total += tl.load(values + y * stride + x, (y < height) & (x < width), 0).to(tl.float64)
        step += 1
    mean = tl.sum(tl.sum(total, 1), 0) / (height * width).to(tl.float64)
    tl.store(out + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), mean)


def means(values: Tensor, tiles: Tensor) -> Tensor:
    *leading, height, width = values.shape
    out = values.new_empty(*leading, len(tiles), dtype=torch.float64)
    values = values.view(torch.uint8) if values.dtype == torch.bool else values
    grid = (len(tiles), out.numel() // len(tiles))
    average[grid](out, values.contiguous(), tiles, height * width, width, num_warps=8)
    return out


@triton.jit
def _taps(pixel: tensor, size: tensor, side: tensor) -> tuple[tensor, ...]:
    """Along one axis: each output pixel's centre and first input, the filter's width, and how many inputs it spans."""
    scale = size.to(tl.float32) / side
    centre, zoom = scale * (pixel.to(tl.float32) + 0.5), tl.maximum(scale, 1.0)
    return centre, tl.floor(centre - 2 * zoom + 0.5).to(tl.int32), zoom, (4 * zoom).to(tl.int32) + 1


@triton.jit
def _cubic(at: tensor, centre: tensor, zoom: tensor, size: tensor) -> tensor:
    """Keys' cubic with a = −0.5. Pixels outside the tile have no weight."""
    x = tl.abs(at.to(tl.float32) + 0.5 - centre) / zoom
    weight = tl.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
    return tl.where((x < 2) & (at >= 0) & (at < size), weight, 0.0)


@triton.jit(do_not_specialize=["plane", "stride", "side"])
def resize(out: tensor, image: tensor, tiles: tensor, plane: tensor, stride: tensor, side: tensor) -> None:
    top, left, height, width = _tile(tiles)
    pixel = tl.program_id(1) * PIXELS + tl.arange(0, PIXELS)
    centre_y, first_y, zoom_y, rows = _taps(pixel // side, height, side)
    centre_x, first_x, zoom_x, columns = _taps(pixel % side, width, side)
    red = tl.zeros([PIXELS], tl.float32)
    green, blue, total, row = red, red, red, 0
    while row < rows:
        down, column = _cubic(first_y + row, centre_y, zoom_y, height), 0
        while column < columns:
            weight = down * _cubic(first_x + column, centre_x, zoom_x, width)
            at, live = image + (top + first_y + row) * stride + left + first_x + column, weight != 0
            red += weight * tl.load(at, live, 0.0)
            green += weight * tl.load(at + plane, live, 0.0)
            blue += weight * tl.load(at + plane + plane, live, 0.0)
            total += weight
            column += 1
        row += 1
    area = side * side
    crop = out + tl.program_id(0).to(tl.int64) * 3 * area + pixel
    tl.store(crop, red / total, pixel < area)
    tl.store(crop + area, green / total, pixel < area)
    tl.store(crop + 2 * area, blue / total, pixel < area)


def resized(image: Tensor, tiles: Tensor, side: int) -> Tensor:
    _, height, width = image.shape
    out = image.new_empty(len(tiles), 3, side, side)
    grid = (len(tiles), triton.cdiv(side * side, PIXELS.value))
    resize[grid](out, image.contiguous(), tiles, height * width, width, side)
    return out
