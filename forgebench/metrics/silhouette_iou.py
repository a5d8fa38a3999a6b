"""The intersection over union of the prediction's silhouette and the GT's."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import MAP_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.appearance.map_pairs import MapPair


def silhouette_iou(pair: "MapPair") -> "Tensor":
    both, either = pair.areas
    return (both / either).where(either > 0, 1)


METRICS = [
    Metric(
        "silhouette_iou", "silhouette IoU", Input.MAPS, Better.HIGHER, MAP_OPTIONS, silhouette_iou,
        low=0, high=1, aliases=("mask_iou",),
    )
]  # fmt: skip
