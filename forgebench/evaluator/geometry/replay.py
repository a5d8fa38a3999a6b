"""The metrics of two sampled surfaces as one CUDA graph. Samples come in a fixed number, so one graph serves all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from forgebench.evaluator.device import is_gpu, upload
from forgebench.evaluator.engines import Engine
from forgebench.evaluator.geometry.neighbours import Cloud
from forgebench.evaluator.geometry.surface import Surface
from forgebench.evaluator.geometry.surfaces import SurfacePair
from forgebench.evaluator.graphs import replayed
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.jobs import F_CURVE_THRESHOLDS
from forgebench.metrics.declaration import Metric
from forgebench.metrics.f_score import f_scores
from forgebench.protocols.protocol import Protocol


class SurfaceValues(NamedTuple):
    f_curve: Tensor
    metrics: dict[str, Tensor]


def can_replay(pair: SurfacePair, meshes: Sequence[DeviceMesh]) -> bool:
    protocol = pair.protocol
    is_sampled = protocol.points == "samples" and not any(mesh.is_cloud for mesh in meshes)
    has_known_size = not any(isinstance(side.extent, Tensor) for side in (pair.prediction, pair.gt))
    return is_gpu(pair.gt.points.device) and protocol.engine == "default" and is_sampled and has_known_size


def replayed_values(pair: SurfacePair, metrics: Sequence[Metric]) -> SurfaceValues:
    """Compute the shipped metrics among `metrics`. A user's function may do what no graph can hold."""
    shipped = tuple(metric for metric in metrics if not metric.function_sha256)
    sides = pair.prediction, pair.gt
    numbers = upload(np.array([*(side.extent for side in sides), *F_CURVE_THRESHOLDS]), pair.gt.points.device)
    normals = [side.normals for side in sides]
    (values,) = replayed(_Measure(pair.protocol, pair.engine, shipped), numbers, *(s.points for s in sides), *normals)
    return SurfaceValues(values[len(shipped) :], {metric.name: values[at] for at, metric in enumerate(shipped)})


@dataclass(frozen=True)
class _Measure:
    """A function that equals any other with the same options, so that they share a graph."""

    protocol: Protocol
    engine: Engine
    metrics: tuple[Metric, ...]

    def __call__(
        self, numbers: Tensor, points: Tensor, gt_points: Tensor, normals: Tensor, gt_normals: Tensor
    ) -> tuple[Tensor]:
        prediction = Surface(Cloud(points), lambda: normals, numbers[0])
        pair = SurfacePair(
            prediction, Surface(Cloud(gt_points), lambda: gt_normals, numbers[1]), self.protocol, self.engine
        )
        values = [*(metric.compute(pair) for metric in self.metrics), f_scores(pair, numbers[2:])]
        return (torch.cat([each.double().flatten() for each in values]),)
