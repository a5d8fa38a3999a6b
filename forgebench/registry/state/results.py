"""A cell's numbers. Means are derived from the rows on every call, and never stored."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from forgebench.protocols.protocol import METRICS
from forgebench.registry.db.connection import IN_LIST, Db, Registry, as_list
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.gate import ObjectState, scores_geometry

Values: TypeAlias = dict[str, Any]
Groups: TypeAlias = dict[str, Values]  # iv, nv and geometry

# Some SQLite versions make NaN, and so NULL, of a compensated sum with an infinite term.
_PSNR_MEAN = "CASE WHEN max(psnr) = 9e999 THEN 9e999 ELSE avg(psnr) END"


def scored_objects(state: CellState, names: Iterable[str] | None = None) -> dict[int, ObjectState]:
    """By score id, excluded objects included."""
    chosen = state.objects.values() if names is None else [state.objects[name] for name in names]
    return {each.score_id: each for each in chosen if each.state == "scored" and each.score_id is not None}


def object_means(registry: Registry, state: CellState) -> dict[str, Groups]:
    """Each scored object's mean over its views, with `n_views`. A group that does not apply is empty."""
    scored = scored_objects(state)
    results = {key: _no_values() for key in scored}
    metrics = state.protocol.view_metrics
    averages = ", ".join(_PSNR_MEAN if metric == "psnr" else f"avg({metric})" for metric in metrics)
    views = {
        "iv": [view.id for each in scored.values() for view in each.row.input_views(state.cell.setting)],
        "nv": [view.id for each in scored.values() for view in each.row.novel],
    }
    with registry.reading() as db:
        for group, ids in views.items() if metrics else ():
            query = f"""SELECT score_id, {averages}, count(*) FROM view_score
                        WHERE score_id {IN_LIST} AND +view_id {IN_LIST} GROUP BY score_id"""
            for key, *values in db.execute(query, (as_list(scored), as_list(ids))):
                results[key][group] = _present((*metrics, "n_views"), values)
        _add_geometry(db, state, scored, results)
    return {scored[key].row.name: groups for key, groups in results.items()}


def means(per_object: Mapping[str, Groups], names: Iterable[str]) -> Groups:
    """The mean over `names`. An object with no view in a group is left out of it, and `n_objects` shows that."""
    objects = [per_object[name] for name in names]
    result = {}
    for group in ("iv", "nv"):
        rows = [each[group] for each in objects if each[group]]
        counts = {"n_views_total": sum(row["n_views"] for row in rows), "n_objects": len(rows)}
        result[group] = _mean_of(rows) | counts
    return result | {"geometry": _mean_of([each["geometry"] for each in objects])}


def view_results(registry: Registry, state: CellState, names: Iterable[str] | None = None) -> dict[str, Groups]:
    """Every selected view's numbers, in the shape of results.json."""
    metrics, results = state.protocol.view_metrics, view_tuples(registry, state, names)
    for groups in results.values():
        for group in ("iv", "nv"):
            groups[group] = {tag: _present(metrics, values) for tag, values in groups[group].items()}
    return results


def view_tuples(registry: Registry, state: CellState, names: Iterable[str] | None = None) -> dict[str, Groups]:
    """As `view_results`, but quicker: a view has a tuple in the order of `view_metrics`, with None for a gap."""
    scored = scored_objects(state, names)
    results = {key: _no_values() for key in scored}
    metrics = state.protocol.view_metrics
    values: dict[int, dict[int, Sequence[float]]] = defaultdict(dict)
    with registry.reading() as db:
        query = f"SELECT {', '.join(['score_id', 'view_id', *metrics])} FROM view_score WHERE score_id {IN_LIST}"
        for row in db.execute(query, (as_list(scored),)):
            values[row[0]][row[1]] = row[2:]
        _add_geometry(db, state, scored, results)
    for key, each in scored.items() if metrics else ():
        for group, views in (("iv", each.row.input_views(state.cell.setting)), ("nv", each.row.novel)):
            results[key][group] = {view.tag: values[key][view.id] for view in views}
    return {scored[key].row.name: groups for key, groups in results.items()}


def f_curves(registry: Registry, state: CellState) -> dict[str, tuple[float, ...]]:
    """F-score at each of `jobs.F_CURVE_THRESHOLDS`."""
    scored = scored_objects(state)
    with registry.reading() as db:
        query = f"SELECT score_id, f_curve FROM geometry_score WHERE score_id {IN_LIST} AND f_curve IS NOT NULL"
        curves = dict(db.execute(query, (as_list(scored),)))
    return {each.row.name: tuple(json.loads(curves[key])) for key, each in scored.items() if key in curves}


def _add_geometry(db: Db, state: CellState, scored: Mapping[int, ObjectState], results: Mapping[int, Groups]) -> None:
    metrics = state.protocol.geometry_metrics
    ids = [key for key, each in scored.items() if scores_geometry(state.protocol, each)]
    query = f"SELECT {', '.join(['score_id', *metrics])} FROM geometry_score WHERE score_id {IN_LIST}"
    for key, *values in db.execute(query, (as_list(ids),)):
        results[key]["geometry"] = dict(zip(metrics, values, strict=True))


def _no_values() -> Groups:
    return {"iv": {}, "nv": {}, "geometry": {}}


def _present(names: Sequence[str], values: Sequence[Any]) -> Values:
    return {name: value for name, value in zip(names, values, strict=True) if value is not None}


def _mean_of(rows: Sequence[Values]) -> Values:
    """A metric that some of the rows lack has no mean: splats among meshes must not shrink n unseen."""
    shared = [metric for metric in METRICS if rows and all(metric in row for row in rows)]
    return {metric: math.fsum([row[metric] for row in rows]) / len(rows) for metric in shared}
