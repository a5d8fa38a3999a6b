"""Draw splats: project them, then queue them by tile and blend them, one slab of depth at a time."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from forgebench.evaluator import kernels
from forgebench.evaluator.device import is_gpu
from forgebench.evaluator.render.splats.composite import TILE, composite
from forgebench.evaluator.render.splats.project import MIN_ALPHA, DeviceSplats, Ellipses, project
from forgebench.formats.mesh.splats import Splats
from forgebench.jobs import Camera, Matrix

Compositor: TypeAlias = Callable[[Tensor, Tensor, Tensor, int, Tensor, Tensor], None]

# A slab holds about this many (splat, tile) pairs, which bounds memory however large the splats are on screen.
_PAIRS_A_SLAB = {"cpu": 1 << 20, "cuda": 1 << 23}


def upload_splats(splats: Splats, device: str | torch.device, transform: Matrix | None = None) -> DeviceSplats:
    """`transform` takes the splats into the cameras' frame."""
    arrays = (splats.centres, splats.rotations, splats.scales, splats.opacities, splats.harmonics)
    centres, (w, x, y, z), scales, opacities, harmonics = (torch.from_numpy(array).to(device) for array in arrays)
    rotation = torch.stack([
        1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y),
        2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x),
        2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y),
    ])  # fmt: skip
    to_world = np.eye(4) if transform is None else np.array(transform, dtype=np.float64)
    return DeviceSplats(centres, rotation.unflatten(0, (3, 3)).mul_(scales), opacities, harmonics, splats.mip, to_world)


def render_splats(splats: DeviceSplats, camera: Camera, size: tuple[int, int]) -> Tensor:
    """The camera's window drawn at `size` (height, width), as (H, W, 4) premultiplied RGBA. Colour may exceed 1."""
    compositor: Compositor = composite
    if kernels.usable(splats.centres.device):
        from forgebench.evaluator.kernels import splats as kernel

        compositor = kernel.composite
    return draw(project(splats, camera, size), size, compositor)


def draw(ellipses: Ellipses, size: tuple[int, int], compositor: Compositor) -> Tensor:
    rows, columns = (-(-side // TILE) for side in size)
    rgba = ellipses.table.new_zeros(rows * columns, TILE * TILE, 4)
    transmittance = ellipses.table.new_ones(rows * columns, TILE * TILE)
    boxes = ellipses.boxes // TILE
    for slab in _slabs(boxes):
        splats, open_tiles = torch.arange(slab.start, slab.stop, device=boxes.device), None
        if slab.start:
            open_tiles = (transmittance.amax(1) > 0).view(rows, columns)
            if not open_tiles.any():
                break
            splats = splats[_touches(boxes[slab], open_tiles)]
        if len(splats):
            queue, bounds = _queue_by_tile(ellipses.table, splats, boxes[splats], rows, columns, open_tiles)
            compositor(ellipses.table, queue, bounds, columns, rgba, transmittance)
    image = rgba.view(rows, columns, TILE, TILE, 4).transpose(1, 2).reshape(rows * TILE, columns * TILE, 4)
    return image[: size[0], : size[1]].contiguous()


def _areas(boxes: Tensor) -> Tensor:
    return (boxes[:, 2] - boxes[:, 0] + 1) * (boxes[:, 3] - boxes[:, 1] + 1)


def _slabs(boxes: Tensor) -> Iterator[slice]:
    slab_of_splat = _areas(boxes).cumsum(0) // _PAIRS_A_SLAB[boxes.device.type]
    stops = slab_of_splat.unique_consecutive(return_counts=True)[1].cumsum(0).tolist()
    return (slice(start, stop) for start, stop in pairwise([0, *stops]))


def _touches(boxes: Tensor, tiles: Tensor) -> Tensor:
    """Whether each box holds a true cell of the (rows, columns) mask, by a summed-area table."""
    sums = torch.nn.functional.pad(tiles.cumsum(0).cumsum(1), (1, 0, 1, 0))
    (left, top), (right, bottom) = boxes[:, :2].T, boxes[:, 2:].T + 1
    return sums[bottom, right] - sums[bottom, left] - sums[top, right] + sums[top, left] > 0


def _may_reach(table: Tensor, owner: Tensor, tiles: Tensor, columns: int) -> Tensor:
    """Say of each (splat, tile) pair whether a bound on its alpha passes MIN_ALPHA, with room for rounding."""
    x, y, p, q, r, log_opacity = (column.index_select(0, owner) for column in table[:, :6].T.contiguous())
    row = tiles // columns
    dx, dy = (tiles - row * columns + 0.5) * TILE - x, (row + 0.5) * TILE - y
    across = ((p * dx).addcmul_(q, dy).abs_() - (p + q.abs()) * (TILE / 2)).clamp_(min=0)
    down = (dy.abs_() - TILE / 2).clamp_(min=0).mul_(r)
    return ~(log_opacity - across.square_() - down.square_() < math.log(MIN_ALPHA) - 0.01)


def _queue_by_tile(
    table: Tensor, splats: Tensor, boxes: Tensor, rows: int, columns: int, open_tiles: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each tile's splats in the order given, joined end to end, and the (tiles + 1,) places where they start."""
    areas = _areas(boxes)
    owner = torch.repeat_interleave(areas)
    corner, width = boxes[:, 1] * columns + boxes[:, 0], boxes[:, 2] - boxes[:, 0] + 1
    first_pair = areas.cumsum(0, dtype=torch.int32) - areas
    corner, width, first_pair = (each.index_select(0, owner) for each in (corner, width, first_pair))
    place = torch.arange(len(owner), dtype=torch.int32, device=boxes.device) - first_pair
    tiles = corner + place + place // width * (columns - width)
    # A tile whose pixels have all stopped needs no more splats. A GPU would sooner sort them than wait for their count.
    if open_tiles is not None and not is_gpu(tiles.device):
        wanted = open_tiles.flatten().index_select(0, tiles).nonzero()[:, 0]
        tiles, owner = tiles.index_select(0, wanted), owner.index_select(0, wanted)
        # The tiles that stay open lie at the rim of the cloud, where most boxes have only an empty corner.
        wanted = _may_reach(table.index_select(0, splats), owner, tiles, columns).nonzero()[:, 0]
        tiles, owner = tiles.index_select(0, wanted), owner.index_select(0, wanted)
    tiles, order = tiles.sort(stable=True)
    every_tile = torch.arange(rows * columns + 1, dtype=torch.int32, device=boxes.device)
    return splats.index_select(0, owner.index_select(0, order)), torch.searchsorted(tiles, every_tile)
