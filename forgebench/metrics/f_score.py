"""F-score: the harmonic mean of precision and recall at a distance."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from forgebench.metrics.declaration import SURFACE_OPTIONS, Better, Family, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.geometry.surfaces import SurfacePair


FORGE3D_NAMES = {"0.01": "f01", "0.02": "f02", "0.05": "f05"}
OPTIONS = (*SURFACE_OPTIONS, "threshold_test", "f_unit")


def f_scores(pair: "SurfacePair", thresholds: "Sequence[float] | Tensor") -> "Tensor":
    precision, recall = pair.shares_within(thresholds)
    # Disjoint surfaces score 0, not NaN.
    return 2 * precision * recall / (precision + recall).clamp(min=1e-12)


def f_score(pair: "SurfacePair", threshold: "float | Tensor") -> "Tensor":
    return in_unit(pair, f_scores(pair, [threshold] if isinstance(threshold, float) else threshold[None])[0])


def in_unit(pair: "SurfacePair", share: "Tensor") -> "Tensor":
    return 100 * share if pair.protocol.f_unit == "percent" else share


def at_distance(threshold: str) -> Metric:
    name, aliases = f"f@{threshold}", [f"fscore@{threshold}"]
    if threshold in FORGE3D_NAMES:
        name, digits = FORGE3D_NAMES[threshold], threshold.removeprefix("0.")
        aliases += [f"f0{digits}", f"fscore{digits}", f"fscore0{digits}"]
    return Metric(
        name, f"F@{threshold}", Input.SURFACES, Better.HIGHER, OPTIONS,
        lambda pair: f_score(pair, float(threshold)), low=0, high=1, aliases=tuple(aliases),
    )  # fmt: skip


FAMILIES = [Family("f", "distance", at_distance)]
METRICS = [
    *map(at_distance, FORGE3D_NAMES),
    Metric(
        "f01_rel", "F@0.01 rel", Input.SURFACES, Better.HIGHER, OPTIONS,
        lambda pair: f_score(pair, 0.01 * pair.gt.extent),
        low=0, high=1, aliases=("f001_rel", "fscore01_rel", "fscore001_rel", "fscore@0.01_rel"),
    ),
]  # fmt: skip
