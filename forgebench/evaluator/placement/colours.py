"""How well a posed prediction's colours agree with those that are known on the GT's surface."""

from typing import NamedTuple

import torch
from torch import Tensor

from forgebench.evaluator.placement.poses import Poses
from forgebench.evaluator.placement.shapes import SampledShape

COMPARED_POINTS = 1024


class PaintedPoints(NamedTuple):
    table: Tensor  # (7, N): a point of the GT, its colour, and 1 if that is known

    @staticmethod
    def of(points: Tensor, colours: Tensor, known: Tensor) -> "PaintedPoints":
        """Keep a fixed number of (3, N) points with (3, N) colours, those that are `known` first."""
        chosen = known.byte().argsort(descending=True, stable=True)[:COMPARED_POINTS]
        return PaintedPoints(torch.cat([points, colours, known[None]])[:, chosen])

    def correlation(
        self,
        poses: Poses,
        mesh: SampledShape,
        targets: int | None,
        queries: int = COMPARED_POINTS,
        reach: float = torch.inf,
    ) -> Tensor:
        """Give (K,) values from −1 to 1, whatever the exposure or tint, and 0 where either side is plain.

        The mesh's table ends with a colour, and 1 if that is known. Points further than `reach` apart count less.
        """
        points, theirs, known = self.table[:, :queries].split(3)
        moved = poses.undo(points)
        found = mesh.at(mesh.nearest(moved, targets), slice(None))
        squares = (found[:, :3] - moved).square().sum(1, keepdim=True)
        weights = known * found[:, 9:] / (squares / reach**2 + 1).square()
        weights /= weights.sum(2, keepdim=True).clamp(min=1)
        ours, theirs = (colours - (weights * colours).sum(2, keepdim=True) for colours in (found[:, 6:9], theirs))
        shared, our_spread, their_spread = (
            (weights * a * b).sum((1, 2)) for a, b in ((ours, theirs), (ours, ours), (theirs, theirs))
        )
        return shared / ((our_spread * their_spread).sqrt() + 1e-4)
