"""LPIPS between the prediction's normal map and the GT's."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import MAP_OPTIONS, Better, Input, Metric
from forgebench.metrics.lpips import NETWORK

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.appearance.map_pairs import MapPair


def normal_lpips(pair: "MapPair") -> "Tensor":
    return pair.gt.lpips(pair.networks.of(NETWORK, pair.protocol)).distances(pair.normal_image)


METRICS = [
    Metric(
        "normal_lpips", "normal LPIPS", Input.MAPS, Better.LOWER, (*MAP_OPTIONS, "lpips_net"), normal_lpips,
        low=0, network=NETWORK, aliases=("lpips_normal", "lpips_n"),
    )
]  # fmt: skip
