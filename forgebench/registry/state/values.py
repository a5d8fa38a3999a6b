"""Stored values: the key of each metric, and the `result` rows that say which values are there.

A result is written once and never edited. To replace some of its values, it is retired and the rest are written anew.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from forgebench.metrics.sets import Features
from forgebench.protocols.protocol import FUNCTION_MARK, Protocol
from forgebench.registry.db.connection import IN_LIST, Db, as_list, find_or_insert, insert
from forgebench.registry.state.owed import NO_VIEW

Values: TypeAlias = dict[int, dict[int, float | Features]]  # metric id → view id → value, or a set metric's features

_PARAMETERS_AT_ONCE = 900  # SQLite before 3.32 takes at most 999 in a statement.


class MetricKey(NamedTuple):
    """Two values with one key and the same inputs are interchangeable, whichever protocol asked for them."""

    name: str
    options: str
    revision: int
    metric_revision: int


def _without_function(key: MetricKey) -> str:
    """Leave out the hash of a user's function, since an edit to it counts as a new revision."""
    return key.options.partition(FUNCTION_MARK)[0]


class ProtocolKeys:
    """A protocol's metrics, and the rows of the `metric` table that stand for them."""

    def __init__(self, db: Db, protocol: Protocol) -> None:
        self.revision, self._value_flags = protocol.revision, protocol.value_flags
        self.metrics = {name: protocol.metric(name) for name in protocol.metrics}
        self.keys = {
            name: MetricKey(name, protocol.value_options(name), self.revision, metric.revision)
            for name, metric in self.metrics.items()
        }
        self.ids: dict[str, int] = {}  # of the keys that the registry knows
        self.any_revision: dict[int, MetricKey] = {}  # those keys, and the same under other revisions
        for metric_id, *columns in db.execute(f"SELECT id, {', '.join(MetricKey._fields)} FROM metric"):
            stored = MetricKey(*columns)
            if (key := self.keys.get(stored.name)) and _without_function(key) == _without_function(stored):
                self.any_revision[metric_id] = stored
                if key == stored:
                    self.ids[key.name] = metric_id

    def register(self, db: Db) -> None:
        """Give every key an id, and keep what it takes to print its values."""
        for name, metric in self.metrics.items():
            if name not in self.ids:
                self.ids[name] = find_or_insert(
                    db, "metric", self.keys[name]._asdict(),
                    heading=metric.heading, computed_on=metric.on, better=metric.better, digits=metric.digits,
                )  # fmt: skip
                self.any_revision[self.ids[name]] = self.keys[name]

    def register_variant(self, db: Db, cell_id: int) -> None:
        """Tell the SQL views that these metrics make up one row of this cell."""
        self.register(db)
        db.executemany(
            """INSERT INTO variant_metric (cell_id, revision, value_flags, name, metric_id) VALUES (?, ?, ?, ?, ?)
               ON CONFLICT (cell_id, revision, value_flags, name)
               DO UPDATE SET metric_id = excluded.metric_id WHERE metric_id != excluded.metric_id""",
            [(cell_id, self.revision, self._value_flags, name, metric_id) for name, metric_id in self.ids.items()],
        )


@dataclass(frozen=True)
class Result:
    """Values that one attempt computed."""

    attempt_id: int
    values: Values
    remarks: str | None = None  # JSON
    f_curve: str | None = None  # JSON


@lru_cache(maxsize=4096)
def id_set(ids: str) -> frozenset[int]:
    """Parse a result's `metric_ids` or `view_ids`."""
    return frozenset(json.loads(ids))


def write_result(db: Db, score_id: int, result: Result, retired: bool = False) -> None:
    """Write a row for each group of metrics that have the same views, so that its two lists say all it holds."""
    groups = defaultdict(list)
    for metric_id, by_view in sorted(result.values.items()):
        if by_view:
            groups[tuple(sorted(by_view))].append(metric_id)
    for view_ids, metric_ids in groups.items():
        result_id = insert(
            db, "result", score_id=score_id, attempt_id=result.attempt_id, retired=retired,
            metric_ids=as_list(metric_ids), view_ids=as_list(view_ids),
            remarks=result.remarks, f_curve=result.f_curve if NO_VIEW in view_ids else None,
        )  # fmt: skip
        features = {}
        for metric_id in metric_ids:
            by_view = result.values[metric_id]
            if isinstance(by_view[view_ids[0]], bytes):
                features = by_view  # The set metrics of a result share them.
            else:
                _write_values(db, result_id, metric_id, [each for view in view_ids for each in (view, by_view[view])])
        if features:
            query = "INSERT INTO result_features (result_id, view_id, features) VALUES (?, ?, ?)"
            db.executemany(query, [(result_id, *row) for row in features.items()])


def _write_values(db: Db, result_id: int, metric_id: int, views_and_values: Sequence[object]) -> None:
    """Write many rows with each statement, since a statement for each row slows every worker down."""
    for start in range(0, len(views_and_values), _PARAMETERS_AT_ONCE):
        some = views_and_values[start : start + _PARAMETERS_AT_ONCE]
        rows = ", ".join(["(?, ?)"] * (len(some) // 2))
        db.execute(
            f"INSERT INTO result_value (result_id, metric_id, view_id, value) SELECT ?, ?, * FROM (VALUES {rows})",
            (result_id, metric_id, *some),
        )


def read_results(db: Db, result_ids: Collection[int]) -> dict[int, Result]:
    """Read results with all their values, by id."""
    ids = (as_list(result_ids),)
    query = f"SELECT id, attempt_id, remarks, f_curve FROM result WHERE id {IN_LIST}"
    results = {
        result_id: Result(attempt_id, defaultdict(dict), remarks, f_curve)
        for result_id, attempt_id, remarks, f_curve in db.execute(query, ids)
    }
    query = f"SELECT result_id, metric_id, view_id, value FROM result_value WHERE result_id {IN_LIST}"
    for result_id, metric_id, view_id, value in db.execute(query, ids):
        results[result_id].values[metric_id][view_id] = value
    # A metric that a result lists without a number is a set metric, whose value comes from the features.
    query = f"""SELECT result.id, listed.value, view_id, features
                FROM result JOIN result_features ON result_id = result.id, json_each(metric_ids) AS listed
                WHERE result.id {IN_LIST}"""
    for result_id, metric_id, view_id, features in db.execute(query, ids):
        results[result_id].values[metric_id].setdefault(view_id, features)
    return results


def held_values(db: Db, score_id: int) -> dict[int, set[int]]:
    """Map each metric's id to the views for which the score has a value that is not retired."""
    held: dict[int, set[int]] = defaultdict(set)
    query = "SELECT metric_ids, view_ids FROM result WHERE score_id = ? AND NOT retired"
    for metric_ids, view_ids in db.execute(query, (score_id,)):
        for metric_id in id_set(metric_ids):
            held[metric_id] |= id_set(view_ids)
    return held


def without(values: Values, unwanted: Mapping[int, Collection[int]]) -> Values:
    """Leave out the views that `unwanted` lists for each metric."""
    return {
        metric_id: {view: value for view, value in by_view.items() if view not in unwanted.get(metric_id, ())}
        for metric_id, by_view in values.items()
    }


def retire_values(db: Db, score_id: int, result_id: int, unwanted: Mapping[int, Collection[int]]) -> None:
    """Keep the result as history, and let its other values stand."""
    result = read_results(db, [result_id])[result_id]
    db.execute("UPDATE result SET retired = 1 WHERE id = ?", (result_id,))
    write_result(db, score_id, replace(result, values=without(result.values, unwanted)))


def retire_metrics(db: Db, cell_id: int, object_ids: Iterable[int], metric_ids: set[int]) -> None:
    """Keep every value of these metrics as history."""
    query = f"""SELECT score_id, result.id, metric_ids, view_ids FROM score JOIN result ON score_id = score.id
                WHERE cell_id = ? AND object_id {IN_LIST} AND NOT retired"""
    for score_id, result_id, its_metrics, view_ids in db.execute(query, (cell_id, as_list(object_ids))).fetchall():
        if id_set(its_metrics) <= metric_ids:
            db.execute("UPDATE result SET retired = 1 WHERE id = ?", (result_id,))
        elif id_set(its_metrics) & metric_ids:
            retire_values(db, score_id, result_id, dict.fromkeys(metric_ids, id_set(view_ids)))
