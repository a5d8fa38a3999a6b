"""PSNR between the prediction's normal map and the GT's, in dB."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import MAP_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.appearance.map_pairs import MapPair


def normal_psnr(pair: "MapPair") -> "Tensor":
    return -10 * pair.gt.regions.means((pair.normal_image - pair.gt.normal_image).square_().mean(0)).log10()


METRICS = [
    Metric(
        "normal_psnr", "normal PSNR", Input.MAPS, Better.HIGHER, MAP_OPTIONS, normal_psnr,
        digits=2, may_be_infinite=True, aliases=("psnr_normal", "psnr_n"),
    )
]  # fmt: skip
