"""Completeness: how far the GT's points lie from the prediction, on average."""

from forgebench.metrics.declaration import SURFACE_OPTIONS, Better, Input, Metric

METRICS = [
    Metric(
        "completeness", "Completeness", Input.SURFACES, Better.LOWER, SURFACE_OPTIONS,
        lambda pair: pair.distances.gt.double().mean(), low=0,
    )
]  # fmt: skip
