"""Intersection over union of the test points that lie inside each mesh."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import MESH_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.geometry.surfaces import MeshPair


def iou(pair: "MeshPair") -> "Tensor":
    from forgebench.evaluator.geometry.occupancy import inside

    prediction, gt = inside(pair.prediction, pair.protocol), inside(pair.gt, pair.protocol)
    return (prediction & gt).count_nonzero().double() / (prediction | gt).count_nonzero()


METRICS = [
    Metric(
        "iou", "Occupancy IoU", Input.MESHES, Better.HIGHER, (*MESH_OPTIONS, "iou_points", "inside_test"), iou,
        low=0, high=1, aliases=("volume_iou",),
        undefined_when="no test point lies inside either mesh, as with two open or very thin ones; "
        "exclude the object, or leave the metric out: --set metrics=-iou",
    )
]  # fmt: skip
