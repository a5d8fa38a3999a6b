"""Precision: the share of the prediction's points that are near the GT."""

from dataclasses import replace

from forgebench.metrics import f_score
from forgebench.metrics.declaration import Family, Metric


def at_distance(threshold: str) -> Metric:
    return replace(
        f_score.at_distance(threshold), name=f"precision@{threshold}", heading=f"Precision@{threshold}", aliases=(),
        compute=lambda pair: f_score.in_unit(pair, pair.shares_within([float(threshold)]).prediction[0]),
    )  # fmt: skip


FAMILIES = [Family("precision", "distance", at_distance)]
