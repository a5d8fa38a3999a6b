"""Intersection over union of two meshes' voxelised solids."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import MESH_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.geometry.surfaces import MeshPair


def vol_iou(pair: "MeshPair") -> "Tensor":
    from forgebench.evaluator.geometry.volume import volume_iou

    return volume_iou(pair.prediction, pair.gt)


METRICS = [
    Metric(
        "vol_iou", "IoU", Input.MESHES, Better.HIGHER, MESH_OPTIONS, vol_iou,
        low=0, high=1, revision=2, aliases=("volume_iou",), prepare=lambda mesh: mesh.holes.caps(),
    )
]  # fmt: skip
