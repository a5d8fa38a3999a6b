"""A network's features of an image that is blank outside a box, computed only where the box reaches.

Everywhere else they equal a blank image's. Those are the same at every place but a few rows and columns at the border,
which feel the padding, so a small map holds them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forgebench.evaluator.render.atlas import Tile

Size: TypeAlias = tuple[int, int]  # height, width


class LayerWindow(NamedTuple):
    """What a layer looks at along either axis."""

    size: int
    stride: int
    padding: int

    @staticmethod
    def of(layer: nn.Module) -> "LayerWindow":
        values = (getattr(layer, name, plain) for name, plain in {"kernel_size": 1, "stride": 1, "padding": 0}.items())
        return LayerWindow(*(value if isinstance(value, int) else value[0] for value in values))

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        return (inputs + 2 * self.padding - self.size) // self.stride + 1


def as_batch(values: Tensor) -> Tensor:
    """Add a batch axis to a (C, h, w) map. Unlike `[None]`, it keeps strides that torch knows as channels-last."""
    return values.permute(1, 2, 0)[None].permute(0, 3, 1, 2)


def box_of(mask: np.ndarray) -> Tile:
    """Find the smallest box that holds every true value of a (C, H, W) mask. With none, it is one pixel."""
    anywhere = np.asarray(mask.any(0))
    rows, columns = (np.flatnonzero(anywhere.any(axis)).tolist() or [0] for axis in (1, 0))
    return Tile(rows[0], columns[0], rows[-1] + 1 - rows[0], columns[-1] + 1 - columns[0])


def blank_maps(pixel: Tensor, size: Size, layers: Sequence[nn.Module]) -> list[Tensor]:
    """Compute the (C, h, w) small map of an image of one (C,) colour, before each layer and after the last."""
    maps, sides, border = [pixel[:, None, None]], np.array(size), 0
    for layer in layers:
        window = LayerWindow.of(layer)
        border = -(-(border + window.padding) // window.stride)
        # Whole strides are cut out of the middle, so that the last window ends where it would in the full map.
        spare = np.maximum(window.outputs(sides) - (2 * border + 1), 0)
        shorter = sides - spare * window.stride
        maps.append(layer(as_batch(_spread(maps[-1], shorter, Tile(0, 0, *shorter))))[0])
        sides = window.outputs(sides)
    return maps


@dataclass(frozen=True, eq=False)
class Patch:
    """A map that holds `values` in `box`, and a blank image's features around it."""

    values: Tensor  # (C, box.height, box.width)
    box: Tile
    size: Size  # of the whole map
    blank: Tensor

    def over(self, box: Tile) -> Tensor:
        """Give the (C, h, w) values in any box. Those past the map's edge are 0, as in a convolution's padding."""
        if box == self.box:
            return self.values
        values = _spread(self.blank, self.size, box)
        first = np.maximum(box[:2], self.box[:2])
        sides = np.maximum(np.minimum(_stop(box), _stop(self.box)) - first, 0)
        Tile(*(first - box[:2]), *sides).of(values).copy_(Tile(*(first - self.box[:2]), *sides).of(self.values))
        return values

    def through(self, layer: nn.Module, blank: Tensor) -> "Patch":
        """Apply a convolution, a ReLU or a pooling with no padding. `blank` is the small map that follows it."""
        size, stride, padding = window = LayerWindow.of(layer)
        sides = window.outputs(np.array(self.size))
        first = np.clip((np.array(self.box[:2]) + padding - size) // stride + 1, 0, sides - 1)
        count = np.clip((_stop(self.box) - 1 + padding) // stride + 1, first + 1, sides) - first
        reach = Tile(*(first * stride - padding).tolist(), *((count - 1) * stride + size).tolist())
        seen = as_batch(self.over(reach))
        values = F.conv2d(seen, layer.weight, layer.bias, stride) if isinstance(layer, nn.Conv2d) else layer(seen)
        return Patch(values[0], Tile(*first.tolist(), *count.tolist()), (int(sides[0]), int(sides[1])), blank)

    def box_with(self, other: "Patch") -> Tile:
        """Find the smallest box outside which the two maps are equal."""
        first = np.minimum(self.box[:2], other.box[:2])
        return Tile(*first.tolist(), *(np.maximum(_stop(self.box), _stop(other.box)) - first).tolist())


def _stop(box: Tile) -> np.ndarray:
    return np.add(box[:2], box[2:])


def _spread(small: Tensor, size: Size | np.ndarray, box: Tile) -> Tensor:
    """Cut `box` from the map of `size` that repeats the small map's middle row and column, and has zeros around it."""
    values = F.pad(small.permute(1, 2, 0), (0, 0, 0, 1, 0, 1))
    for axis in (1, 0):
        kept, place = small.shape[axis + 1], np.arange(box[axis], box[axis] + box[axis + 2])
        index = np.minimum(place, np.maximum(place - (size[axis] - kept), kept // 2))
        index[(place < 0) | (place >= size[axis])] = kept
        values = values.index_select(axis, torch.from_numpy(index))
    return values.permute(2, 0, 1)
