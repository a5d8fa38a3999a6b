"""Which values an object must have to count as scored."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from forgebench.metrics.applies import Kinds, why_not
from forgebench.metrics.declaration import Metric
from forgebench.protocols.protocol import Protocol
from forgebench.registry.state.views import ViewRow

NO_VIEW = 0  # This stands for a view's id where a value belongs to the whole object.

Owed: TypeAlias = Mapping[str, frozenset[int]]  # metric → the ids of its views; never an empty set


def owed_values(metrics: Iterable[Metric], views: Sequence[ViewRow], kinds: Kinds, protocol: Protocol) -> Owed:
    """List the values that an object with files of these kinds owes. A metric that does not apply is left out."""
    every_view = frozenset([view.id for view in views])
    photos = frozenset([view.id for view in views if view.has_photo])
    against_photos = frozenset() if protocol.ref == "gtrender" else photos
    owed = {}
    for metric in (metric for metric in metrics if not why_not(metric, kinds, points=protocol.points)):
        if not metric.per_view:
            owed[metric.name] = frozenset([NO_VIEW])
        elif why_not(metric, kinds, by_gt_render=True):
            owed[metric.name] = against_photos
        else:
            owed[metric.name] = photos if metric.needs_photo else every_view
    return {name: view_ids for name, view_ids in owed.items() if view_ids}
