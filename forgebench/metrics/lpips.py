"""Learned perceptual distance (Zhang et al., 2018)."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import IMAGE_OPTIONS, Better, Input, Metric, Pretrained

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.appearance.reference import ImagePair

NETWORK = Pretrained("forgebench.evaluator.appearance.lpips_net:Lpips", "lpips_net")


def lpips(pair: "ImagePair") -> "Tensor":
    from forgebench.evaluator.appearance.lpips_net import lpips_from

    net = pair.network(NETWORK)
    return pair.reference_features(lpips_from, net, pair.protocol.lpips_range).distances(pair.prediction)


METRICS = [
    Metric(
        "lpips", "LPIPS", Input.IMAGES, Better.LOWER, (*IMAGE_OPTIONS, "lpips_net", "lpips_range"), lpips,
        low=0, network=NETWORK, aliases=("lpips_alex",), device_tolerance=0.002, likely_variant="lpips_range=unit",
    )
]  # fmt: skip
