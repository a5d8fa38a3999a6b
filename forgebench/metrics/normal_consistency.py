"""How well the normals of nearest points agree."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import SURFACE_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.geometry.surfaces import SurfacePair


def normal_consistency(pair: "SurfacePair") -> "Tensor":
    prediction, gt = (side.abs().double().mean() for side in pair.cosines)
    return ((prediction + gt) / 2).clamp(max=1)


def signed_consistency(pair: "SurfacePair") -> "Tensor":
    return pair.cosines.mean().clamp(-1, 1)


METRICS = [
    # Ours is never negative, but an imported value may be: some evaluators keep the cosine's sign.
    Metric(
        "normal_consistency", "NC", Input.SURFACES, Better.HIGHER, SURFACE_OPTIONS, normal_consistency,
        low=-1, high=1, needs_normals=True,
    ),
    Metric(
        "normal_consistency_signed", "NC signed", Input.SURFACES, Better.HIGHER, SURFACE_OPTIONS, signed_consistency,
        low=-1, high=1, needs_normals=True,
    ),
]  # fmt: skip
