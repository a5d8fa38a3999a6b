"""A surface as points in a normalised frame, and the ways of finding the nearest of them."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from forgebench.evaluator.geometry.neighbours import Cloud

_GRID = 40
_GRID_SIDE = 1.5
_GRID_POINTS = 4096


@dataclass(frozen=True, eq=False)
class SampledShape:
    """About 1 across and centred, so that no tolerance depends on a file's units. The points are in random order.

    The last axis runs over points, since a CPU is several times slower on rows of three.
    """

    table: Tensor  # (6, N): position and unit normal; (10, N) with a colour, and 1 where that is known
    probes: Tensor  # (6 or more, M) points that no search finds, so that sharing the GT's triangles gains nothing
    _clouds: dict[int, Cloud] = field(default_factory=dict, init=False)

    @staticmethod
    def of(table: Tensor, probes: int) -> "SampledShape":
        """Set the first points of a table aside as probes."""
        return SampledShape(table[:, probes:], table[:, :probes])

    @property
    def points(self) -> Tensor:
        return self.table[:3]

    @property
    def normals(self) -> Tensor:
        return self.table[3:6]

    def nearest(self, queries: Tensor, among: int | None) -> Tensor:
        """Index (K, N) the nearest of the first `among` points to (K, 3, N) queries.

        With None, look up a point that is near the query's cell of a grid, which is rough but far faster.
        """
        if among is None:
            return self._grid.index_select(0, cell_of(queries, _GRID, _GRID_SIDE).flatten()).view(len(queries), -1)
        if among not in self._clouds:
            self._clouds[among] = Cloud(self.points[:, :among].T.contiguous())
        return Cloud(queries.mT.reshape(-1, 3)).nearest_in(self._clouds[among])[1].view(len(queries), -1)

    def at(self, index: Tensor, rows: slice = slice(0, 6)) -> Tensor:
        """Gather (K, rows, N) of the table at a (K, N) index."""
        table = self.table[rows]
        return table.gather(1, index.view(1, -1).expand(len(table), -1)).view(-1, *index.shape).transpose(0, 1)

    @cached_property
    def _grid(self) -> Tensor:
        """For each cell, a point of the nearest occupied cell: a distance transform, taken one axis at a time."""
        points = self.points[:, :_GRID_POINTS]
        count, device = points.shape[1], points.device
        # A key is squared distance × count + the point's index, so that the least key carries its point along.
        keys = torch.full((_GRID**3,), 1 << 30, dtype=torch.int32, device=device)
        numbers = torch.arange(count, dtype=torch.int32, device=device)
        keys.scatter_reduce_(0, cell_of(points, _GRID, _GRID_SIDE).long(), numbers, "amin")
        steps = torch.arange(_GRID, dtype=torch.int32, device=device)
        costs = ((steps[:, None] - steps).square() * count)[..., None]
        for _ in range(3):
            keys = (keys.view(_GRID, 1, -1) + costs).amin(0).T.contiguous()
        return (keys.flatten() % count).long()


def cell_of(points: Tensor, cells: int, side: float) -> Tensor:
    """Number (..., N) the cells that hold (..., 3, N) points, in a centred cube. Points outside go to its edge."""
    x, y, z = (points * (cells / side)).add_(cells / 2).nan_to_num_().clamp_(0, cells - 1).int().unbind(-2)
    return z.add(y.add(x, alpha=cells), alpha=cells)
