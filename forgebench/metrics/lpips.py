"""Learned perceptual distance (Zhang et al., 2018)."""

from forgebench.metrics.declaration import IMAGE_OPTIONS, Better, Input, Metric

METRICS = [Metric("lpips", "LPIPS", Input.IMAGES, Better.LOWER, (*IMAGE_OPTIONS, "lpips_net", "lpips_range"), low=0)]
