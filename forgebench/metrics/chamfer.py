"""Chamfer distance: how far each surface's points lie from the other's, on average."""

from forgebench.metrics.declaration import SURFACE_OPTIONS, Better, Input, Metric

METRICS = [
    Metric("cd_l1", "CD-L1", Input.SURFACES, Better.LOWER, SURFACE_OPTIONS, low=0),
    Metric("cd_l1_rel", "CD-L1 rel", Input.SURFACES, Better.LOWER, SURFACE_OPTIONS, low=0),
]
