"""Chamfer distance: how far each surface's points lie from the other's, on average."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import SURFACE_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.geometry.surfaces import SurfacePair


def mean_distance(pair: "SurfacePair") -> "Tensor":
    return pair.distances.mean()


def mean_square(pair: "SurfacePair") -> "Tensor":
    prediction, gt = (side.double().square().mean() for side in pair.distances)
    return (prediction + gt) / 2


def chamfer(pair: "SurfacePair") -> "Tensor":
    """Compute whichever of the field's forms the protocol names."""
    mean = mean_square(pair) if pair.protocol.chamfer_distances == "squared" else mean_distance(pair)
    return 2 * mean if pair.protocol.chamfer_sides == "sum" else mean


def relative_chamfer(pair: "SurfacePair") -> "Tensor":
    return mean_distance(pair) / pair.gt.extent


CHAMFER = Metric(
    "chamfer", "Chamfer", Input.SURFACES, Better.LOWER, (*SURFACE_OPTIONS, "chamfer_distances", "chamfer_sides"),
    chamfer, low=0, aliases=("cd", "chamfer_distance"),
)  # fmt: skip
METRICS = [
    Metric(
        "cd_l1", "CD-L1", Input.SURFACES, Better.LOWER, SURFACE_OPTIONS, mean_distance,
        low=0, aliases=("cd", "chamfer", "chamfer_l1", "chamfer_distance"),
    ),
    Metric(
        "cd_l1_rel", "CD-L1 rel", Input.SURFACES, Better.LOWER, SURFACE_OPTIONS, relative_chamfer,
        low=0, aliases=("cd_rel", "chamfer_rel", "chamfer_l1_rel"),
    ),
    CHAMFER,
    Metric(
        "chamfer_sq", "Chamfer sq", Input.SURFACES, Better.LOWER, SURFACE_OPTIONS, mean_square,
        low=0, digits=6, aliases=("chamfer_l2",),
    ),
]  # fmt: skip
