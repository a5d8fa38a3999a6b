"""The mean absolute difference between the prediction's depth map and the GT's."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import MAP_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.appearance.map_pairs import MapPair


def depth_error(pair: "MapPair") -> "Tensor":
    return pair.mean_error((pair.prediction.depth - pair.gt.maps.depth).abs_(), pair.gt.extent)


METRICS = [Metric("depth_error", "depth error", Input.MAPS, Better.LOWER, MAP_OPTIONS, depth_error, low=0)]
