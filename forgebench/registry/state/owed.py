"""Which values an object must have to count as scored."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum, auto
from typing import TypeAlias

from forgebench.metrics.applies import Kinds, why_not
from forgebench.metrics.declaration import Metric
from forgebench.protocols.protocol import Protocol
from forgebench.registry.state.views import ViewRow

NO_VIEW = 0  # This stands for a view's id where a value belongs to the whole object.

Owed: TypeAlias = Mapping[str, frozenset[int]]  # metric → the ids of its views; never an empty set


class Extent(IntEnum):
    """Where a metric has values."""

    OBJECT = auto()
    PHOTOS = auto()
    VIEWS = auto()


def extents_of(metrics: Iterable[Metric], kinds: Kinds, protocol: Protocol) -> dict[str, Extent]:
    """Say where each metric has values, for files of these kinds. A metric that does not apply is left out."""
    extents = {}
    for metric in (metric for metric in metrics if not why_not(metric, kinds, points=protocol.points)):
        if not metric.per_view:
            extents[metric.name] = Extent.OBJECT
        elif not why_not(metric, kinds, by_gt_render=True):
            extents[metric.name] = Extent.PHOTOS if metric.needs_photo else Extent.VIEWS
        elif protocol.ref != "gtrender":
            extents[metric.name] = Extent.PHOTOS
    return extents


def owed_values(extents: Mapping[str, Extent], views: Sequence[ViewRow]) -> Owed:
    """List the values that an object with these views needs before it counts as scored."""
    view_ids = {
        Extent.OBJECT: frozenset([NO_VIEW]),
        Extent.PHOTOS: frozenset([view.id for view in views if view.has_photo]),
        Extent.VIEWS: frozenset([view.id for view in views]),
    }
    return {name: ids for name, extent in extents.items() if (ids := view_ids[extent])}
