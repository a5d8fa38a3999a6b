"""Chamfer distance: how far each surface's points lie from the other's, on average."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import SURFACE_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.geometry.surfaces import SurfacePair


def chamfer(pair: "SurfacePair") -> "Tensor":
    return pair.distances.double().mean()


def relative_chamfer(pair: "SurfacePair") -> "Tensor":
    return chamfer(pair) / pair.gt.extent


METRICS = [
    Metric(
        "cd_l1", "CD-L1", Input.SURFACES, Better.LOWER, SURFACE_OPTIONS, chamfer,
        low=0, aliases=("cd", "chamfer", "chamfer_l1", "chamfer_distance"),
    ),
    Metric(
        "cd_l1_rel", "CD-L1 rel", Input.SURFACES, Better.LOWER, SURFACE_OPTIONS, relative_chamfer,
        low=0, aliases=("cd_rel", "chamfer_rel", "chamfer_l1_rel"),
    ),
]  # fmt: skip
