"""The share of a photo's mask that the prediction covers."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import RENDER_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.appearance.reference import ImagePair


def coverage(pair: "ImagePair") -> "Tensor":
    # The pair works it out for every job, since a low coverage shows that a prediction is in another frame.
    return pair.covered_share


METRICS = [
    Metric(
        "coverage", "coverage", Input.IMAGES, Better.HIGHER, RENDER_OPTIONS, coverage,
        low=0, high=1, needs_photo=True, aliases=("cov",),
    )
]  # fmt: skip
