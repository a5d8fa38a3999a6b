"""The stored features of set metrics, and the values that are computed from them."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from forgebench.metrics.declaration import Metric
from forgebench.metrics.sets import Features, set_value
from forgebench.registry.db.connection import IN_LIST, Registry, as_list, put
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.gate import ObjectState
from forgebench.registry.state.means import ViewSet
from forgebench.registry.state.values import id_set

_SLOW_VIEWS = 200  # A smaller set's value takes less time to compute than is worth a write.


class StoredSets:
    """The features that a cell's scored objects hold for its set metrics."""

    def __init__(self, registry: Registry, state: CellState, scored: Sequence[ObjectState]) -> None:
        metrics = [metric for metric in map(state.protocol.metric, state.protocol.metrics) if metric.over_set]
        self._measures = {metric: partial(_remembered_value, registry, metric) for metric in metrics}
        self._features: dict[tuple[str, str], dict[int, Features]] = defaultdict(dict)  # by object and metric
        if not metrics:
            return
        owners = {result_id: each for each in scored for result_id in each.result_ids}
        query = f"""SELECT result_id, metric_ids, view_id, features
                    FROM result JOIN result_features ON result_id = result.id WHERE result.id {IN_LIST}"""
        with registry.reading() as db:
            for result_id, metric_ids, view_id, features in db.execute(query, (as_list(owners),)):
                owner = owners[result_id]
                for name in (metric.name for metric in metrics):
                    if state.metric_ids.get(name) in id_set(metric_ids) and view_id in owner.owed.get(name, ()):
                        self._features[owner.row.name, name][view_id] = features

    def of(self, name: str, view_ids: Sequence[int]) -> Mapping[Metric, ViewSet]:
        """Give one object's share of each set, from those of `view_ids` that have features."""
        return {
            metric: ViewSet(features, measure)
            for metric, measure in self._measures.items()
            if (held := self._features.get((name, metric.name)))
            and (features := [held[view_id] for view_id in view_ids if view_id in held])
        }


def _remembered_value(registry: Registry, metric: Metric, views: Sequence[Features]) -> float:
    """Compute a set metric, unless the registry has its value for these very features. A large set takes seconds."""
    if len(views) < _SLOW_VIEWS:
        return set_value(metric, views)
    inputs = hashlib.sha256(f"{metric.name} {metric.revision} {len(views)} ".encode())
    for features in sorted(views):
        inputs.update(features)
    with registry.reading() as db:
        if known := db.execute("SELECT value FROM set_value WHERE digest = ?", (inputs.hexdigest(),)).fetchone():
            return known[0]
    value = set_value(metric, views)
    with registry.writing() as db:
        put(db, "set_value", [{"digest": inputs.hexdigest(), "value": value}])
    return value
