"""The mean angle between the normals that a view shows of the prediction and of the GT, in degrees."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import MAP_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.appearance.map_pairs import MapPair

_UNRELATED = 90.0


def normal_angle(pair: "MapPair") -> "Tensor":
    ours, theirs = pair.prediction.normals, pair.gt.maps.normals
    # The arccosine of a dot product would lose small angles to rounding.
    apart, together = ((ours + sign * theirs).square_().sum(0).sqrt_() for sign in (-1, 1))
    return pair.mean_error(2 * apart.atan2(together).rad2deg_(), _UNRELATED)


METRICS = [
    Metric(
        "normal_angle", "normal angle", Input.MAPS, Better.LOWER, MAP_OPTIONS, normal_angle,
        low=0, high=180, digits=2,
    )
]  # fmt: skip
