"""The Hausdorff distance at the 95th percentile, which a few stray points do not decide."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import SURFACE_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.geometry.surfaces import SurfacePair


def hausdorff95(pair: "SurfacePair") -> "Tensor":
    to_gt, to_prediction = (_percentile(distances, 95) for distances in pair.distances)
    return to_gt.maximum(to_prediction)


def _percentile(values: "Tensor", percent: int) -> "Tensor":
    """Interpolate between ranks, as NumPy does. torch.quantile refuses over 16 million values."""
    ordered, (rank, part) = values.double().sort().values, divmod((len(values) - 1) * percent, 100)
    return ordered[rank].lerp(ordered[min(rank + 1, len(values) - 1)], part / 100)


METRICS = [
    Metric(
        "hausdorff95", "HD95", Input.SURFACES, Better.LOWER, SURFACE_OPTIONS, hausdorff95,
        low=0, aliases=("hd95", "hausdorff_95"),
    )
]  # fmt: skip
