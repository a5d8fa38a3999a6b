"""Exact nearest neighbours between point clouds."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from forgebench.evaluator import kernels
from forgebench.evaluator.device import is_gpu
from forgebench.evaluator.task_pool import shared_cores

if TYPE_CHECKING:
    from forgebench.evaluator.kernels.nearest import Blocks

_PAIRS_AT_ONCE = 1 << 26
# A k-d tree visits most of its points for a query that is far from them all. This share of their extent is near enough.
_NEAR = 0.1
_SMALL_CLOUD = 10_000  # To visit all of so few costs little.
_PAIRS_IN_A_GROUP = 1 << 18


class Cloud:
    """(N, 3) float32 points, with a search structure that is built on first use and then kept."""

    def __init__(self, points: Tensor) -> None:
        self.points = points

    def nearest_in(self, targets: "Cloud") -> tuple[Tensor, Tensor]:
        """For each point, the distance to the nearest of `targets`, and its index."""
        if kernels.usable(self.points.device):
            index = self._blocks.nearest_in(targets._blocks)
        elif is_gpu(self.points.device):
            index = nearest_by_all_pairs(self.points, targets.points)
        else:
            # In its own tree's order, each query follows nearly the last one's path, which is three times faster.
            order, index = self._tree.indices, torch.empty(len(self.points), dtype=torch.int64)
            index.numpy()[order] = _search(self._tree.data.take(order, axis=0), targets._tree)
        return (self.points - targets.points.index_select(0, index)).norm(dim=1), index

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points.numpy(), leafsize=32, balanced_tree=False, compact_nodes=False)

    @cached_property
    def _blocks(self) -> "Blocks":
        from forgebench.evaluator.kernels.nearest import Blocks

        return Blocks(self.points)


def nearest(queries: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    return Cloud(queries).nearest_in(Cloud(targets))


def nearest_by_all_pairs(queries: Tensor, targets: Tensor) -> Tensor:
    """The index that minimises |t|² − 2 q·t. In float32 that difference would lose the near ties."""
    precise = targets.double()
    lifted = torch.cat([-2 * precise, precise.square().sum(1, keepdim=True)], dim=1).T
    pieces = F.pad(queries.double(), (0, 1), value=1).split(max(1, _PAIRS_AT_ONCE // len(targets)))
    return torch.cat([(piece @ lifted).argmin(1) for piece in pieces])


def _search(queries: NDArray[np.float64], tree: KDTree) -> NDArray[np.intp]:
    near = np.inf if tree.n <= _SMALL_CLOUD else _NEAR * np.max(tree.maxes - tree.mins)
    # With no views to draw, a large search outlasts the pool's other tasks, and their cores would stand idle.
    cores = shared_cores() if len(queries) > _SMALL_CLOUD else torch.get_num_threads()
    found = tree.query(queries, distance_upper_bound=near, workers=cores)[1]
    if (far := found == tree.n).any():
        found[far] = _search_in_groups(queries[far], tree.data)
    return found


def _search_in_groups(queries: NDArray[np.float64], targets: NDArray[np.float64]) -> NDArray[np.intp]:
    """Halve the queries again and again, each half keeping only the targets that may be nearest to a point of its box.

    This is the filtering algorithm of Kanungo et al. (2002). It compares targets with each other and not with a
    radius, so it also prunes those that are all at nearly one distance, as a ball's are from its centre.
    """
    found = np.empty(len(queries), np.intp)
    # Coordinates are (3, N) here, so that each operation runs along a row.
    groups = [(np.arange(len(queries)), queries.T.copy(), np.arange(len(targets)), targets.T.copy())]
    while groups:
        members, points, numbers, candidates = groups.pop()
        low, high = points.min(1, keepdims=True), points.max(1, keepdims=True)
        centre, reach = (low + high) / 2, (high - low)[:, 0]
        offsets = candidates - centre
        squares = np.einsum("an,an->n", offsets, offsets)
        best = squares.argmin()
        # A target stays if some corner of the box is nearer to it than to the centre's nearest.
        stays = squares - squares[best] < np.einsum("a,an->n", reach, np.abs(offsets - offsets[:, best, None]))
        stays[best] = True
        numbers, candidates = numbers[stays], candidates.compress(stays, 1)
        if len(numbers) == 1 or len(members) * len(numbers) <= _PAIRS_IN_A_GROUP:
            pairs = (torch.from_numpy((each - centre).T) for each in (points, candidates))
            found[members] = numbers[nearest_by_all_pairs(*pairs).numpy()]
        else:
            for half in np.array_split(points[reach.argmax()].argpartition(len(members) // 2), 2):
                groups.append((members[half], points.take(half, 1), numbers, candidates))
    return found
