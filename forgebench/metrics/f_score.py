"""F-score: the harmonic mean of precision and recall at a distance."""

from forgebench.metrics.declaration import SURFACE_OPTIONS, Better, Input, Metric

METRICS = [
    Metric("f01", "F@0.01", Input.SURFACES, Better.HIGHER, SURFACE_OPTIONS, low=0, high=1),
    Metric("f02", "F@0.02", Input.SURFACES, Better.HIGHER, SURFACE_OPTIONS, low=0, high=1),
    Metric("f05", "F@0.05", Input.SURFACES, Better.HIGHER, SURFACE_OPTIONS, low=0, high=1),
    Metric("f01_rel", "F@0.01 rel", Input.SURFACES, Better.HIGHER, SURFACE_OPTIONS, low=0, high=1),
]
