"""Recall: the share of the GT's points that are near the prediction."""

from dataclasses import replace

from forgebench.metrics import f_score
from forgebench.metrics.declaration import Family, Metric


def at_distance(threshold: str) -> Metric:
    return replace(
        f_score.at_distance(threshold), name=f"recall@{threshold}", heading=f"Recall@{threshold}", aliases=(),
        compute=lambda pair: f_score.in_unit(pair, pair.shares_within([float(threshold)]).gt[0]),
    )  # fmt: skip


FAMILIES = [Family("recall", "distance", at_distance)]
