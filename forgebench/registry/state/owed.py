"""Which values an object must have to count as scored."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from forgebench.metrics.declaration import Metric
from forgebench.registry.state.failures import EMPTY
from forgebench.registry.state.views import ViewRow

NO_VIEW = 0  # This stands for a view's id where a value belongs to the whole object.

Owed: TypeAlias = Mapping[str, frozenset[int]]  # metric → the ids of its views; never an empty set


def owed_values(metrics: Iterable[Metric], views: Sequence[ViewRow], kind: str, has_gt: bool) -> Owed:
    """List the values that a prediction of this `kind` owes. A metric that does not apply to it is left out."""
    every_view = frozenset([view.id for view in views])
    photos = frozenset([view.id for view in views if view.has_photo])
    whole = frozenset([NO_VIEW] if kind in ("mesh", EMPTY) and has_gt else [])
    owed = {
        metric.name: (photos if metric.needs_photo else every_view) if metric.per_view else whole for metric in metrics
    }
    return {name: view_ids for name, view_ids in owed.items() if view_ids}
