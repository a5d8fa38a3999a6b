"""Exact nearest neighbours between point clouds."""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from forgebench.evaluator import kernels
from forgebench.evaluator.device import is_gpu

if TYPE_CHECKING:
    from forgebench.evaluator.kernels.nearest import Blocks

_PAIRS_AT_ONCE = 1 << 26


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
            index.numpy()[order] = targets._tree.query(self._tree.data[order], workers=torch.get_num_threads())[1]
        return (self.points - targets.points[index]).norm(dim=1), index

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
