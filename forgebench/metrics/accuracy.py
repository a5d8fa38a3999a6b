"""Accuracy: how far the prediction's points lie from the GT, on average."""

from forgebench.metrics.declaration import SURFACE_OPTIONS, Better, Input, Metric

METRICS = [
    Metric(
        "accuracy", "Accuracy", Input.SURFACES, Better.LOWER, SURFACE_OPTIONS,
        lambda pair: pair.distances.prediction.double().mean(), low=0,
    )
]  # fmt: skip
