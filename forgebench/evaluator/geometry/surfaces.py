"""The surface metrics, from points sampled on two meshes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from forgebench.evaluator.device import upload
from forgebench.evaluator.engines import Engine
from forgebench.evaluator.geometry.neighbours import Cloud
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.jobs import F_CURVE_THRESHOLDS

SURFACE_POINTS = 100_000
_F_SCORES = {"f01": 0.01, "f02": 0.02, "f05": 0.05}


@dataclass(frozen=True, eq=False)
class Surface:
    cloud: Cloud
    normals: Tensor
    extent: float

    @staticmethod
    def of(mesh: DeviceMesh, engine: Engine) -> "Surface":
        points, normals = engine.sample(mesh.vertices, mesh.faces, SURFACE_POINTS)
        return Surface(Cloud(points), normals, mesh.extent)


def f_scores(distances: Tensor, thresholds: Tensor) -> Tensor:
    """Harmonic mean of precision and recall at each of (K,) thresholds, from (2, N) distances in GT-frame units."""
    precision, recall = (distances[:, None] < thresholds[:, None]).sum(2).double() / distances.shape[1]
    # Disjoint surfaces score 0, not NaN.
    return 2 * precision * recall / (precision + recall).clamp(min=1e-12)


def surface_metrics(pred: Surface, gt: Surface, engine: Engine) -> dict[str, Tensor]:
    """A single value for each metric, and `f_curve` with one for each of its thresholds."""
    (to_gt, gt_index), (to_pred, pred_index) = (
        engine.nearest(pred.cloud, gt.cloud),
        engine.nearest(gt.cloud, pred.cloud),
    )
    distances = torch.stack([to_gt, to_pred])
    cosines = torch.stack([pred.normals * gt.normals[gt_index], gt.normals * pred.normals[pred_index]]).sum(2)
    thresholds = np.array([*F_CURVE_THRESHOLDS, _F_SCORES["f01"] * gt.extent], np.float32)
    scores = f_scores(distances, upload(thresholds, distances.device))
    chamfer = distances.mean(dtype=torch.float64)
    return {name: scores[F_CURVE_THRESHOLDS.index(tau)] for name, tau in _F_SCORES.items()} | {
        "cd_l1": chamfer,
        "normal_consistency": cosines.abs().mean(dtype=torch.float64).clamp(max=1),
        "cd_l1_rel": chamfer / gt.extent,
        "f01_rel": scores[-1],
        "f_curve": scores[:-1],
    }
