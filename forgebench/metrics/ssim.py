"""Structural similarity (Wang et al., 2004)."""

from forgebench.metrics.declaration import IMAGE_OPTIONS, Better, Input, Metric

METRICS = [Metric("ssim", "SSIM", Input.IMAGES, Better.HIGHER, (*IMAGE_OPTIONS, "ssim_border"), low=-1, high=1)]
