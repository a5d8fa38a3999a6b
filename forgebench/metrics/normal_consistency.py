"""How well the normals of nearest points agree."""

from forgebench.metrics.declaration import SURFACE_OPTIONS, Better, Input, Metric

METRICS = [Metric("normal_consistency", "NC", Input.SURFACES, Better.HIGHER, SURFACE_OPTIONS, low=0, high=1)]
