"""What an object's stored results hold of what it owes, and why a score that it once had no longer counts."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from forgebench.registry.db.connection import Db
from forgebench.registry.state.owed import Owed
from forgebench.registry.state.values import ProtocolKeys, id_set

# A remark about an option says nothing of a value that the option does not change.
_REMARK_OPTIONS = {"gt_no_colour": "ref"}


# A result holds a value for each of its metrics in each of its views. These are the two lists of ids, as JSON.
Contents: TypeAlias = tuple[str, str]


@dataclass(slots=True)
class ResultRow:
    id: int
    retired: bool
    remarks: str | None  # JSON
    metric_ids: str  # JSON
    view_ids: str  # JSON


@dataclass(slots=True)
class ScoreRow:
    id: int
    run_id: int | None
    prediction_sha256: str
    gt_sha256: str
    transform: str
    results: list[ResultRow]


class Standing(NamedTuple):
    lacking: Owed
    supplied: list[list[str]]  # for each result, the metrics of which it holds an owed value
    revised: list[str]  # NAME:REVISION for each metric that also has values of another revision of its own


def read_scores(db: Db, cell_id: int, scope: str, values: tuple[str, ...]) -> dict[int, list[ScoreRow]]:
    """Read each object's scores, oldest first, without reading a value."""
    scores, results = defaultdict(list), defaultdict(list)
    query = f"""SELECT score_id, result.id, retired, remarks, metric_ids, view_ids
                FROM score JOIN result ON score_id = score.id WHERE cell_id = ? {scope}"""
    for score_id, result_id, retired, remarks, metric_ids, view_ids in db.execute(query, (cell_id, *values)):
        results[score_id].append(ResultRow(result_id, retired, remarks, metric_ids, view_ids))
    query = f"""SELECT object_id, id, run_id, prediction_sha256, gt_sha256, transform FROM score
                WHERE cell_id = ? {scope} ORDER BY object_id, id"""
    for object_id, score_id, run_id, prediction, gt, transform in db.execute(query, (cell_id, *values)):
        scores[object_id].append(ScoreRow(score_id, run_id, prediction, gt, transform, results[score_id]))
    return scores


def standing_of(keys: ProtocolKeys, owed: Owed, results: Iterable[Contents]) -> Standing:
    lacking, supplied, revised = dict(owed), [], set()
    for metric_ids, views in results:
        view_ids, names = id_set(views), []
        for metric_id in id_set(metric_ids):
            if (key := keys.any_revision.get(metric_id)) is None or (name := key.name) not in owed:
                continue
            if keys.ids.get(name) != metric_id:
                if key.revision == keys.revision:
                    revised.add(f"{name}:{keys.keys[name].metric_revision}")
            elif not view_ids.isdisjoint(owed[name]):
                names.append(name)
                lacking[name] -= view_ids
        supplied.append(names)
    return Standing({name: views for name, views in lacking.items() if views}, supplied, sorted(revised))


def remarks_on(keys: ProtocolKeys, remarks: str, metrics: Sequence[str]) -> dict[str, str]:
    """Parse those of a result's remarks that bear on `metrics`."""
    options = {option for name in metrics for option in keys.metrics[name].options}
    return {
        code: text
        for code, text in json.loads(remarks).items()
        if code not in _REMARK_OPTIONS or _REMARK_OPTIONS[code] in options
    }


class History(NamedTuple):
    """The views that one score has values for, by metric."""

    current: dict[str, set[int]]
    set_aside: dict[str, set[int]]  # retired, or of another revision


def history_of(keys: ProtocolKeys, score: ScoreRow, metrics: Collection[str]) -> History:
    history = History({}, {})
    for result in score.results:
        for metric_id in id_set(result.metric_ids):
            if (key := keys.any_revision.get(metric_id)) and key.name in metrics:
                is_current = not result.retired and keys.ids.get(key.name) == metric_id
                views = history.current if is_current else history.set_aside
                views.setdefault(key.name, set()).update(id_set(result.view_ids))
    return history
