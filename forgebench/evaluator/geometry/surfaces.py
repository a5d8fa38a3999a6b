"""What a geometry metric is given: two meshes, or the points that stand for them."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from forgebench.evaluator.engines import Engine
from forgebench.evaluator.geometry.alignment.run import aligned
from forgebench.evaluator.geometry.surface import Surface
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.protocols.protocol import Protocol


@dataclass(frozen=True, eq=False)
class MeshPair:
    prediction: DeviceMesh
    gt: DeviceMesh
    protocol: Protocol


class BothWays(NamedTuple):
    """A value for each point of the prediction, and for each point of the GT. Their numbers may differ."""

    prediction: Tensor
    gt: Tensor

    def mean(self) -> Tensor:
        """Average the two sides' means, so that the side with more points weighs no more."""
        return (self.prediction.mean(dtype=torch.float64) + self.gt.mean(dtype=torch.float64)) / 2


@dataclass(frozen=True, eq=False)
class SurfacePair:
    """Neighbours are found on first use, once for all metrics."""

    prediction: Surface
    gt: Surface
    protocol: Protocol
    engine: Engine

    @staticmethod
    def of(prediction: Surface, gt: Surface, protocol: Protocol, engine: Engine) -> "SurfacePair":
        """Normalise, align and scale two surfaces as the protocol says."""
        return SurfacePair(*aligned(prediction, gt, protocol), protocol, engine)

    def under(self, protocol: Protocol) -> "SurfacePair":
        """Give the pair, and the neighbours found so far, to a protocol that takes the same points."""
        twin = copy(self)
        object.__setattr__(twin, "protocol", protocol)
        return twin

    @cached_property
    def distances(self) -> BothWays:
        """Measure from each point to the nearest on the other surface."""
        return BothWays(*(distances for distances, _ in self._nearest))

    @cached_property
    def cosines(self) -> BothWays:
        """Compare each point's normal with that of its nearest on the other surface."""
        (_, on_gt), (_, on_prediction) = self._nearest
        ours, theirs = self.prediction.normals, self.gt.normals
        sides = (ours * theirs.index_select(0, on_gt), theirs * ours.index_select(0, on_prediction))
        return BothWays(*(products.sum(1) for products in sides))

    def shares_within(self, thresholds: Sequence[float] | Tensor) -> BothWays:
        """Compute (K,) precision and (K,) recall: the share of points that are within each threshold."""
        if not isinstance(thresholds, Tensor):
            # A CUDA graph can hold these fills, but no upload.
            thresholds = torch.cat([self.gt.points.new_full((1,), each) for each in thresholds])
        limits = thresholds.float()[:, None]
        within = torch.le if self.protocol.threshold_test == "up_to" else torch.lt
        return BothWays(*(within(side, limits).sum(1).double() / len(side) for side in self.distances))

    @cached_property
    def _nearest(self) -> list[tuple[Tensor, Tensor]]:
        prediction, gt = self.prediction.cloud, self.gt.cloud
        return [self.engine.nearest(prediction, gt), self.engine.nearest(gt, prediction)]
