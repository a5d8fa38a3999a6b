"""A cell's numbers. Means are derived from the rows on every call, and never stored."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from forgebench.metrics.declaration import Input
from forgebench.metrics.means import finite_mean
from forgebench.metrics.remarks import judges_colour
from forgebench.registry.db.connection import IN_LIST, Db, Registry, as_list
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.gate import ObjectState
from forgebench.registry.state.means import VIEW_PARTS, Means, PartMeans
from forgebench.registry.state.owed import NO_VIEW
from forgebench.registry.state.sets import StoredSets
from forgebench.registry.state.statuses import ObjectStatus
from forgebench.registry.state.values import id_set
from forgebench.registry.state.views import ViewRow

ObjectJson: TypeAlias = dict[str, dict[str, Any]]  # one object of results.json: iv and nv by tag, and geometry

_CHOSEN = f"FROM result_value WHERE result_id {IN_LIST} AND metric_id {IN_LIST}"


def scored_objects(state: CellState, names: Iterable[str] | None = None) -> list[ObjectState]:
    """List the scored objects among `names`, or among all. Excluded objects are included."""
    chosen = state.objects.values() if names is None else [state.objects[name] for name in names]
    scored = [each for each in chosen if each.state is ObjectStatus.SCORED]
    if not state.is_colourless:
        return scored
    # The values of its grey renders are stored, but they say nothing of the method.
    hidden = {name for name in state.protocol.metrics if judges_colour(state.protocol.metric(name))}
    return [replace(each, owed={name: ids for name, ids in each.owed.items() if name not in hidden}) for each in scored]


def object_means(registry: Registry, state: CellState) -> dict[str, Means]:
    """Average each scored object's values over its views."""
    scored, protocol = scored_objects(state), state.protocol
    found = {each.row.name: Means() for each in scored}
    with registry.reading() as db:
        sets = StoredSets(registry, state, scored)
        for part in VIEW_PARTS if protocol.view_metrics else ():
            view_ids = {each.row.name: [view.id for view in _views(state, each, part)] for each in scored}
            averaged = _view_means(db, state, scored, view_ids)
            for name, ids in view_ids.items():
                own = averaged.get(name) or PartMeans(not_applicable=bool(ids))
                if shares := sets.of(name, ids):
                    own = replace(own, sets=shares, n_views=len(ids), n_objects=1, not_applicable=False)
                setattr(found[name], part, own)
        for name, values in _read_values(db, state, scored, protocol.geometry_metrics).items():
            geometry = {metric: by_view[NO_VIEW] for metric, by_view in values.items()}
            infinite = {metric: 1 for metric, value in geometry.items() if math.isinf(value)}
            found[name].geometry = PartMeans(geometry, n_objects=1, n_infinite=infinite)
    return found


def view_results(registry: Registry, state: CellState, names: Iterable[str] | None = None) -> dict[str, ObjectJson]:
    """Read every selected view's numbers, in the shape of results.json."""
    metrics, results = state.protocol.view_metrics, view_tuples(registry, state, names)
    for parts in results.values():
        for part in VIEW_PARTS:
            parts[part] = {
                tag: {metric: value for metric, value in zip(metrics, values, strict=True) if value is not None}
                for tag, values in parts[part].items()
            }
    return results


def view_tuples(registry: Registry, state: CellState, names: Iterable[str] | None = None) -> dict[str, ObjectJson]:
    """As `view_results`, but smaller: a view has a tuple in the order of `view_metrics`, with None for a gap."""
    scored, protocol, results = scored_objects(state, names), state.protocol, {}
    with registry.reading() as db:
        stored = _read_values(db, state, scored, protocol.metrics)
    for each in scored:
        values = stored[each.row.name]
        columns = [values.get(metric, {}) for metric in protocol.view_metrics]
        parts: ObjectJson = {
            part: {view.tag: tuple([column.get(view.id) for column in columns]) for view in _views(state, each, part)}
            if columns
            else {}
            for part in VIEW_PARTS
        }
        geometry = {metric: values[metric][NO_VIEW] for metric in protocol.geometry_metrics if metric in values}
        results[each.row.name] = parts | {"geometry": geometry}
    return results


def f_curves(registry: Registry, state: CellState) -> dict[str, tuple[float, ...]]:
    """Read the F-score at each of `jobs.F_CURVE_THRESHOLDS`, from each object's latest sampling of its surfaces."""
    owners = _owners(scored_objects(state))
    names = [name for name in state.protocol.metrics if state.protocol.metric(name).on is Input.SURFACES]
    sampled = _metric_names(state, names)
    with registry.reading() as db:
        query = f"SELECT id, metric_ids, f_curve FROM result WHERE id {IN_LIST} AND f_curve IS NOT NULL ORDER BY id"
        return {
            owners[result_id]: tuple(json.loads(curve))
            for result_id, metric_ids, curve in db.execute(query, (as_list(owners),))
            if not id_set(metric_ids).isdisjoint(sampled)
        }


def _views(state: CellState, each: ObjectState, part: str) -> list[ViewRow]:
    return each.row.input_views(state.cell.setting) if part == "iv" else each.row.novel


def _owners(scored: Iterable[ObjectState]) -> dict[int, str]:
    """Map the id of each result to its object's name."""
    return {result_id: each.row.name for each in scored for result_id in each.result_ids}


def _metric_names(state: CellState, metrics: Iterable[str]) -> dict[int, str]:
    return {state.metric_ids[name]: name for name in metrics if name in state.metric_ids}


def _read_values(
    db: Db, state: CellState, scored: Sequence[ObjectState], metrics: Sequence[str]
) -> dict[str, dict[str, dict[int, float]]]:
    """Read object → metric → view id → value, for those of `metrics` that each object owes, in their order."""
    owners, names = _owners(scored), _metric_names(state, metrics)
    found: dict[str, dict[str, dict[int, float]]] = {
        each.row.name: {metric: {} for metric in metrics if metric in each.owed} for each in scored
    }
    query = f"SELECT result_id, metric_id, view_id, value {_CHOSEN}"
    for result_id, metric_id, view_id, value in db.execute(query, (as_list(owners), as_list(names))):
        if (by_view := found[owners[result_id]].get(names[metric_id])) is not None:
            by_view[view_id] = value
    return found


def _view_means(
    db: Db, state: CellState, scored: Sequence[ObjectState], view_ids: Mapping[str, list[int]]
) -> dict[str, PartMeans]:
    """Average over each object's `view_ids`. SQLite does it where one result holds them all, and all are finite."""
    metrics = state.protocol.view_metrics
    owners, names = _owners(scored), _metric_names(state, metrics)
    query = f"""SELECT result_id, metric_id, avg(value), max(value) = 9e999 {_CHOSEN} AND +view_id {IN_LIST}
                GROUP BY result_id, metric_id"""
    every_view = as_list(view_id for ids in view_ids.values() for view_id in ids)
    averages: dict[str, dict[str, float]] = defaultdict(dict)
    unusual = set()
    for result_id, metric_id, average, infinite in db.execute(query, (as_list(owners), as_list(names), every_view)):
        name, metric = owners[result_id], names[metric_id]
        if infinite or metric in averages[name]:
            unusual.add((name, metric))
        averages[name][metric] = average
    found = {
        each.row.name: PartMeans(
            {metric: values[metric] for metric in metrics if metric in values and metric in each.owed},
            n_views=len(view_ids[each.row.name]),
            n_objects=1,
        )
        for each in scored
        if (values := averages.get(each.row.name))
    }
    again = scored_objects(state, {name for name, _ in unusual})
    stored = _read_values(db, state, again, list({metric for _, metric in unusual}))
    for name, metric in unusual:
        if by_view := stored[name].get(metric):
            chosen = [by_view[view_id] for view_id in view_ids[name] if view_id in by_view]
            found[name].values[metric] = finite_mean(chosen).value
            if count := sum(map(math.isinf, chosen)):
                found[name].n_infinite[metric] = count
    return found
