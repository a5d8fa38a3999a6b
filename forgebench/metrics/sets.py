"""Metrics of a whole set of views. Each view keeps its features, and the number is computed when it is asked for."""

from collections.abc import Sequence
from typing import TypeAlias

from forgebench.metrics.declaration import Metric

# One view's features as little-endian float32: the prediction's, and then the reference's.
Features: TypeAlias = bytes

FEWEST_VIEWS = 2  # A sample covariance needs two.
NO_OBJECT_VALUE = "a set metric has no value for one object"


def pack_features(values: Sequence[float]) -> Features | None:
    """Pack one view's features, or give None if one of them is not finite."""
    import numpy as np

    array = np.array(values, "<f4")
    return array.tobytes() if np.isfinite(array).all() else None


def feature_gap(first: Features, second: Features) -> float:
    """Give the largest difference between two computations of one view's features."""
    import numpy as np

    return float(np.abs(np.frombuffer(first, "<f4") - np.frombuffer(second, "<f4")).max())


def set_value(metric: Metric, views: Sequence[Features]) -> float:
    """Compute a set metric over at least FEWEST_VIEWS views."""
    import numpy as np

    assert metric.over_set
    # Sorted, so that the views' order never moves a digit.
    both = np.frombuffer(b"".join(sorted(views)), "<f4").reshape(len(views), 2, -1)
    return metric.over_set.distance(both[:, 0], both[:, 1])


def is_too_small(metric: Metric, n_views: int) -> bool:
    return metric.over_set is not None and n_views < metric.over_set.enough_views


def sample_note(metric: Metric, n_views: int) -> str:
    """State the size of a set metric's sample, and whether it is too small. The metric's name goes before this."""
    assert metric.over_set
    size = f"is over {n_views:,} views"
    if not is_too_small(metric, n_views):
        return size
    return f"{size}, which is too small a sample to trust (under {metric.over_set.enough_views:,})"
