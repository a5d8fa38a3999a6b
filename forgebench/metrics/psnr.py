"""Peak signal-to-noise ratio in dB, which is infinite for equal images."""

from forgebench.metrics.declaration import IMAGE_OPTIONS, Better, Input, Metric

METRICS = [
    Metric(
        "psnr",
        "PSNR",
        Input.IMAGES,
        Better.HIGHER,
        (*IMAGE_OPTIONS, "psnr_pool", "psnr_cap"),
        digits=2,
        may_be_infinite=True,
    )
]
