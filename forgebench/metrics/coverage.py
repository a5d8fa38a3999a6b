"""The share of a photo's mask that the prediction covers."""

from forgebench.metrics.declaration import RENDER_OPTIONS, Better, Input, Metric

METRICS = [Metric("coverage", "coverage", Input.IMAGES, Better.HIGHER, RENDER_OPTIONS, low=0, high=1, needs_photo=True)]
