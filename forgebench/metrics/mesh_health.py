"""Mesh health: whether the prediction is closed, and how many pieces and faces it has. The GT plays no part."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from forgebench.metrics.declaration import Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.geometry.surfaces import MeshPair
    from forgebench.evaluator.inputs.device_mesh import DeviceMesh


def _of_prediction(count: Callable[["DeviceMesh"], float]) -> Callable[["MeshPair"], "Tensor"]:
    def compute(pair: "MeshPair") -> "Tensor":
        import numpy as np

        from forgebench.evaluator.device import upload

        return upload(np.array([count(pair.prediction)], np.float64), pair.prediction.vertices.device)

    return compute


def _weld(mesh: "DeviceMesh") -> None:
    mesh.holes.health()


_OPTIONS = ("materials",)  # It decides which faces there are.
METRICS = [
    Metric(
        "closedness", "Closed", Input.MESHES, Better.HIGHER, _OPTIONS,
        _of_prediction(lambda mesh: mesh.holes.health().is_closed),
        low=0, high=1, digits=3, reads_gt=False, prepare=_weld, aliases=("closed", "watertight"),
    ),
    # An object may rightly be in several pieces, and more faces are neither better nor worse.
    Metric(
        "pieces", "Pieces", Input.MESHES, Better.NEITHER, _OPTIONS,
        _of_prediction(lambda mesh: mesh.holes.health().pieces), low=0, digits=1, reads_gt=False, prepare=_weld,
    ),
    Metric(
        "face_count", "Faces", Input.MESHES, Better.NEITHER, _OPTIONS,
        _of_prediction(lambda mesh: len(mesh.faces)), low=0, digits=0, reads_gt=False, aliases=("faces", "n_faces"),
    ),
]  # fmt: skip
