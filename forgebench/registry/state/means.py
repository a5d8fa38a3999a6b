"""An object's or a cell's means, for input views, novel views and geometry."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from forgebench.metrics.declaration import Metric
from forgebench.metrics.means import finite_mean
from forgebench.metrics.sets import FEWEST_VIEWS, Features, is_too_small

VIEW_PARTS = ("iv", "nv")


class ViewSet(NamedTuple):
    """One object's share of a set metric's sample, and the function that gives the value of a whole sample."""

    features: Sequence[Features]
    measure: Callable[[Sequence[Features]], float]


@dataclass(slots=True)
class PartMeans:
    """The means of one part, by metric. It has no values where the part does not apply."""

    values: dict[str, float] = field(default_factory=dict)
    n_views: int = 0
    n_objects: int = 0
    n_infinite: dict[str, int] = field(default_factory=dict)  # among the values behind each mean, if there are any
    not_applicable: bool = False  # The object has views, but no metric applies to them, as with a point cloud.
    sets: Mapping[Metric, ViewSet] = field(default_factory=dict)  # An object has these in place of values.
    sample_sizes: dict[Metric, int] = field(default_factory=dict)  # the views behind each set metric's value

    @property
    def has_views(self) -> bool:
        return bool(self.values or self.sets or self.not_applicable)

    def n_left_out(self, metric: str) -> int:
        """Count the infinite values that a mean leaves out. One that is itself infinite leaves out none."""
        count = self.n_infinite.get(metric, 0)
        return count if count and abs(self.values[metric]) != float("inf") else 0


@dataclass(slots=True)
class Means:
    iv: PartMeans = field(default_factory=PartMeans)
    nv: PartMeans = field(default_factory=PartMeans)
    geometry: PartMeans = field(default_factory=PartMeans)
    cost: PartMeans = field(default_factory=PartMeans)  # time and memory, which only a table that shows them reads

    def part(self, name: str) -> PartMeans:
        part: PartMeans = getattr(self, name)
        return part

    def as_json(self) -> dict[str, dict[str, float]]:
        """Lay the means out as summary.json does."""
        data = {}
        for name in (*VIEW_PARTS, "geometry"):
            part = self.part(name)
            counts = {"n_views_total": part.n_views, "n_objects": part.n_objects} if name in VIEW_PARTS else {}
            left_out = {f"{metric}_n_infinite": n for metric in part.n_infinite if (n := part.n_left_out(metric))}
            data[name] = part.values | counts | left_out
            for metric, size in part.sample_sizes.items():
                data[name] |= {f"{metric.name}_n_views": size, f"{metric.name}_too_small": is_too_small(metric, size)}
        return data


def means(per_object: Mapping[str, Means], names: Iterable[str]) -> Means:
    """Average over the objects `names`. One with no view in a part is left out of it, and `n_objects` shows that."""
    objects = [per_object[name] for name in names]
    return Means(
        _over_objects([each.iv for each in objects if each.iv.has_views]),
        _over_objects([each.nv for each in objects if each.nv.has_views]),
        _over_objects([each.geometry for each in objects]),
        _over_objects([each.cost for each in objects if each.cost.n_objects]),
    )


def without_sets(own: Means) -> Means:
    """Drop an object's shares of the set metrics, so that a mean over its seeds gives it no value of one."""
    return replace(own, iv=replace(own.iv, sets={}), nv=replace(own.nv, sets={}))


def _over_objects(parts: Sequence[PartMeans]) -> PartMeans:
    """Give no mean for a metric that some objects lack: splats among meshes must not shrink n unseen."""
    if any(part.not_applicable for part in parts):
        return PartMeans()
    result = PartMeans(n_views=sum(part.n_views for part in parts), n_objects=len(parts))
    for metric in parts[0].values if parts else ():
        if all(metric in part.values for part in parts):
            result.values[metric] = finite_mean([part.values[metric] for part in parts]).value
            if count := sum(part.n_infinite.get(metric, 0) for part in parts):
                result.n_infinite[metric] = count
    for declared, share in parts[0].sets.items() if parts else ():
        if all(declared in part.sets for part in parts):
            views = [features for part in parts for features in part.sets[declared].features]
            if len(views) >= FEWEST_VIEWS:
                result.values[declared.name], result.sample_sizes[declared] = share.measure(views), len(views)
    return result
