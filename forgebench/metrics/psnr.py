"""Peak signal-to-noise ratio in dB, which is infinite for equal images."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import IMAGE_OPTIONS, Better, Input, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.appearance.reference import ImagePair


def psnr(pair: "ImagePair") -> "Tensor":
    squared = (pair.prediction - pair.reference).square_()
    error = pair.means(squared if pair.protocol.psnr_pool == "channel" else squared.mean(0, keepdim=True))
    return (-10 * error.log10()).mean(0).clamp(max=pair.protocol.psnr_cap)


PSNR = Metric(
    "psnr", "PSNR", Input.IMAGES, Better.HIGHER, (*IMAGE_OPTIONS, "psnr_pool", "psnr_cap"), psnr,
    digits=2, may_be_infinite=True, aliases=("psnr_db",), device_tolerance=0.08, likely_variant="antialias=off",
)  # fmt: skip
METRICS = [PSNR]
