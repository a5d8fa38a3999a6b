"""What a geometry metric is given: two meshes, or the points sampled on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from forgebench.evaluator.device import upload
from forgebench.evaluator.engines import Engine
from forgebench.evaluator.geometry.neighbours import Cloud
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.protocols.protocol import Protocol

SURFACE_POINTS = 100_000


@dataclass(frozen=True, eq=False)
class MeshPair:
    prediction: DeviceMesh
    gt: DeviceMesh
    protocol: Protocol


@dataclass(frozen=True, eq=False)
class Surface:
    cloud: Cloud
    normals: Tensor  # (N, 3), of unit length
    extent: float  # the longest side of the mesh's box

    @staticmethod
    def of(mesh: DeviceMesh, engine: Engine) -> "Surface":
        points, normals = engine.sample(mesh.vertices, mesh.faces, SURFACE_POINTS)
        return Surface(Cloud(points), normals, mesh.extent)

    @property
    def points(self) -> Tensor:
        return self.cloud.points


@dataclass(frozen=True, eq=False)
class SurfacePair:
    """Neighbours are found on first use, once for all metrics. Row 0 of a tensor is about the prediction's points."""

    prediction: Surface
    gt: Surface
    protocol: Protocol
    engine: Engine

    @cached_property
    def distances(self) -> Tensor:
        """(2, N): from each point to the nearest on the other surface."""
        return torch.stack([distances for distances, _ in self._nearest])

    @cached_property
    def normals(self) -> Tensor:
        """(2, N, 3)."""
        return torch.stack([self.prediction.normals, self.gt.normals])

    @cached_property
    def nearest_normals(self) -> Tensor:
        """(2, N, 3): the normal of each point's nearest on the other surface."""
        (_, on_gt), (_, on_prediction) = self._nearest
        return torch.stack([self.gt.normals[on_gt], self.prediction.normals[on_prediction]])

    def shares_within(self, thresholds: Sequence[float]) -> Tensor:
        """Compute (2, K) precision and recall: the share of points that are nearer than each threshold."""
        limits = upload(np.array(thresholds, np.float32), self.distances.device)
        return (self.distances[:, None] < limits[:, None]).sum(2).double() / self.distances.shape[1]

    @cached_property
    def _nearest(self) -> list[tuple[Tensor, Tensor]]:
        prediction, gt = self.prediction.cloud, self.gt.cloud
        return [self.engine.nearest(prediction, gt), self.engine.nearest(gt, prediction)]
