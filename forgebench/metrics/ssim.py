"""Structural similarity (Wang et al., 2004)."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import IMAGE_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.appearance.reference import ImagePair

WINDOW = 11


def ssim(pair: "ImagePair") -> "Tensor":
    from forgebench.evaluator.appearance import pixel_metrics

    form = pixel_metrics.SsimForm(pair.protocol.ssim_window, pair.protocol.ssim_range)
    return pixel_metrics.ssim(pair.prediction, pair.reference, pair.tiles, pair.protocol.ssim_border, form)


SSIM = Metric(
    "ssim", "SSIM", Input.IMAGES, Better.HIGHER, (*IMAGE_OPTIONS, "ssim_border", "ssim_window", "ssim_range"), ssim,
    low=-1, high=1, device_tolerance=0.001, likely_variant="ssim_border=zero", smallest_side=WINDOW,
)  # fmt: skip
METRICS = [SSIM]
