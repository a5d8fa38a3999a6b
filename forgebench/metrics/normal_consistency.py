"""How well the normals of nearest points agree."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import SURFACE_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.geometry.surfaces import SurfacePair


def normal_consistency(pair: "SurfacePair") -> "Tensor":
    cosines = (pair.normals * pair.nearest_normals).sum(-1)
    return cosines.abs().double().mean().clamp(max=1)


METRICS = [
    # Ours is never negative, but an imported value may be: some evaluators keep the cosine's sign.
    Metric(
        "normal_consistency", "NC", Input.SURFACES, Better.HIGHER, SURFACE_OPTIONS, normal_consistency,
        low=-1, high=1, needs_normals=True,
    )
]  # fmt: skip
