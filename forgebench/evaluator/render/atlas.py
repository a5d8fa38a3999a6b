"""Crops of different sizes laid out on one image, so that the device handles an object's views at once.

The layout keeps crops from affecting each other: each starts on the networks' coarsest stride, and the gap after it
is as wide as their padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from forgebench.evaluator import kernels
from forgebench.evaluator.device import is_gpu, upload

MARGIN = 1  # drawn around each crop, for antialiasing to blend with
SMALLEST_SIDE = 32  # LPIPS pads crops to this

_STRIDE, _GAP = 16, 9
# Four orbit views wide and six high. Sizes come in steps because cuDNN plans anew for each new one.
_WIDTH, _HEIGHT_STEP, GPU_ATLAS_HEIGHT = 2112, 528, 3168


class Tile(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def of(self, image: Tensor) -> Tensor:
        """This tile of a (..., H, W) atlas, as a view."""
        return image[..., self.top : self.top + self.height, self.left : self.left + self.width]


@dataclass(frozen=True)
class Atlas:
    height: int
    width: int
    tiles: tuple[Tile, ...]
    members: tuple[int, ...]  # each tile's index among the sizes that were packed


class Regions:
    """Rectangles of an (H, W) map on a device."""

    def __init__(self, tiles: Sequence[Tile] | NDArray, shape: Sequence[int] | NDArray, device: torch.device) -> None:
        self._boxes, self._shape, self._device = np.array(tiles, np.int32), list(map(int, shape)), device
        self.tiles = [Tile(*box) for box in self._boxes.tolist()]

    @cached_property
    def mask(self) -> Tensor:
        """(H, W): 1 inside any rectangle, else 0."""
        rows, columns = self._selections
        return rows.T @ columns

    def means(self, values: Tensor) -> Tensor:
        """Average (..., H, W) values over each rectangle, giving (..., T) in float64."""
        if kernels.usable(self._device):
            from forgebench.evaluator.kernels import tiles

            return tiles.means(values, self._table)
        # Products add in a fixed order, which scattered sums do not.
        rows, columns = self._selections
        return ((rows.double() @ values.double()) * columns).sum(-1) / self._table[:, 2:].prod(1)

    def resized(self, image: Tensor, side: int) -> Tensor:
        """Resize each rectangle of a (3, H, W) image as Pillow's bicubic filter does, giving (T, 3, side, side)."""
        if kernels.usable(self._device):
            from forgebench.evaluator.kernels import tiles

            return tiles.resized(image, self._table, side)
        crops = (tile.of(image[None]) for tile in self.tiles)
        return torch.cat([F.interpolate(crop, (side, side), mode="bicubic", antialias=True) for crop in crops])

    @cached_property
    def _table(self) -> Tensor:
        return upload(self._boxes, self._device)

    @cached_property
    def _selections(self) -> Sequence[Tensor]:
        """(T, H) and (T, W): 1 for the rows and the columns of each rectangle, else 0."""
        top, left, height, width = self._boxes.T[..., None]
        y, x = map(np.arange, self._shape)
        rows, columns = (top <= y) & (y < top + height), (left <= x) & (x < left + width)
        return upload(np.hstack([rows, columns], dtype=np.float32), self._device).split(self._shape, dim=1)


def atlas_height(device: torch.device | str, for_large_network: bool = False) -> int:
    """A CPU gains nothing from sharing an atlas, and would pay for the gaps."""
    if not is_gpu(device):
        return 0
    # VGG's features take 1 kB a pixel, which on a full atlas is 7 GB.
    return 2 * _HEIGHT_STEP if for_large_network else GPU_ATLAS_HEIGHT


def pack(sizes: Sequence[tuple[int, int]], max_height: int) -> list[Atlas]:
    """Shelve (height, width) crops, tallest first. One that fits no shared atlas gets its own, cut to size."""
    atlases: list[Atlas] = []
    shelves: list[list[int]] = []  # the top of each, and how much of its width is taken
    placed: dict[int, Tile] = {}
    bottom = 0

    def close_atlas() -> None:
        if placed:
            atlases.append(Atlas(_round_up(bottom, _HEIGHT_STEP), _WIDTH, tuple(placed.values()), tuple(placed)))
        placed.clear()
        shelves.clear()

    for index, size in sorted(enumerate(sizes), key=lambda item: -item[1][0]):
        padded = [max(side, SMALLEST_SIDE) for side in size]
        height, width = (_round_up(side + _GAP, _STRIDE) for side in padded)
        if height > max_height or width > _WIDTH:
            atlases.append(
                Atlas(padded[0] + 2 * MARGIN, padded[1] + 2 * MARGIN, (Tile(MARGIN, MARGIN, *size),), (index,))
            )
            continue
        shelf = next((shelf for shelf in shelves if shelf[1] + width <= _WIDTH), None)
        if shelf is None:
            if bottom + height > max_height:
                close_atlas()
                bottom = 0
            shelves.append(shelf := [bottom, 0])
            bottom += height
        placed[index] = Tile(shelf[0] + MARGIN, shelf[1] + MARGIN, *size)
        shelf[1] += width
    close_atlas()
    return atlases


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
