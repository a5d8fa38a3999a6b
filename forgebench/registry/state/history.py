"""Where a score came from."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cache

from forgebench.jobs import ScoreJob
from forgebench.registry.catalog import Cell
from forgebench.registry.db.connection import IN_LIST, Db, Registry, as_list
from forgebench.registry.queue.job_data import score_job
from forgebench.registry.queue.states import Step
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.gate import ObjectState
from forgebench.registry.state.records import (
    AttemptRecord,
    ConflictRecord,
    ObjectRecord,
    Origin,
    PhotoRecord,
    PlacementRecord,
    PredictionRecord,
    ProvenanceRecord,
)
from forgebench.registry.state.results import scored_objects
from forgebench.registry.state.statuses import ObjectStatus
from forgebench.registry.state.views import job_views


def cell_provenance(registry: Registry, state: CellState) -> list[ProvenanceRecord]:
    """The distinct evaluators, weights, packages, hosts and devices behind the cell's current scores."""
    ids = as_list(result_id for each in scored_objects(state) for result_id in each.result_ids)
    with registry.reading() as db:
        rows = db.execute(
            f"""SELECT record FROM provenance WHERE id IN (
                    SELECT provenance_id FROM result JOIN attempt ON attempt.id = attempt_id WHERE result.id {IN_LIST})
                ORDER BY id""",
            (ids,),
        )
        return [json.loads(record) for (record,) in rows]


def cell_conflicts(registry: Registry, cell: Cell) -> list[ConflictRecord]:
    with registry.reading() as db:
        query = "SELECT name, detail FROM merge_conflict JOIN object ON id = object_id WHERE cell_id = ? ORDER BY 1, 2"
        return [{"object": name, "detail": detail} for name, detail in db.execute(query, (cell.id,))]


def object_record(registry: Registry, state: CellState, name: str) -> ObjectRecord:
    return records_by_name(registry, state, [name])[name]


def records_by_name(registry: Registry, state: CellState, names: Iterable[str]) -> dict[str, ObjectRecord]:
    """`object_record` of many objects, in as few queries as of one."""
    chosen = [state.objects[name] for name in names]
    scope = (state.cell.id, as_list(each.row.id for each in chosen))
    with registry.reading() as db:
        origins, placements, attempts = _origins(db, scope), _placements(db, state.cell, chosen), _attempts(db, scope)
    return {
        each.row.name: {
            "state": each.state,
            "detail": each.detail,
            "flags": each.flags,
            "exclusion": each.exclusion,
            "failure": each.failure,
            "prediction": _prediction(each, origins),
            "gt": {"path": each.row.gt_path, "sha256": each.row.gt_sha256} if each.row.gt_path else None,
            "placement": placements.get(each.placement_id),
            "attempts": attempts[each.row.id],
        }
        for each in chosen
    }


def object_views(registry: Registry, state: CellState, name: str) -> dict[str, PhotoRecord]:
    """The files behind each of the object's selected views, by tag."""
    row = state.objects[name].row
    ids = [view.id for view in (*row.input_views(state.cell.setting), *row.novel)]
    with registry.reading() as db:
        rows = db.execute(
            f"""SELECT tag, path, photo_sha256, camera_sha256, visibility, mask_px
                FROM object_view LEFT JOIN file ON file.id = photo_id
                WHERE object_view.id {IN_LIST} ORDER BY position""",
            (as_list(ids),),
        )
        return {
            tag: PhotoRecord(
                photo=path, photo_sha256=photo, camera_sha256=camera, visibility=visibility, mask_px=mask_px
            )
            for tag, path, photo, camera, visibility, mask_px in rows
        }


def score_jobs(registry: Registry, state: CellState, names: Iterable[str] | None = None) -> dict[str, ScoreJob]:
    """The whole job of each object whose prediction is in the GT frame, whatever has been scored already."""
    chosen = state.objects.values() if names is None else [state.objects[name] for name in names]
    ready = [
        each for each in chosen if each.state in (ObjectStatus.SCORED, ObjectStatus.HELD) or each.step is Step.SCORE
    ]
    jobs = _whole_jobs(registry, [(state, each) for each in ready])
    return {job.object_name: job for job in jobs}


def object_jobs(registry: Registry, states: Sequence[CellState], name: str) -> list[ScoreJob]:
    """The whole job of one object in each of these cells, all of which have scored it."""
    return _whole_jobs(registry, [(state, state.objects[name]) for state in states])


def _whole_jobs(registry: Registry, wanted: Sequence[tuple[CellState, ObjectState]]) -> list[ScoreJob]:
    with registry.reading() as db:
        views = job_views(db, {view.id for _, each in wanted for view in each.views})
    return [score_job(state.cell, state.protocol, each, each.owed, views) for state, each in wanted]


def _prediction(each: ObjectState, origins: dict[tuple[int, str | None], Origin]) -> PredictionRecord | None:
    if (artifact := each.artifact) is None or each.failure:
        return None
    origin = origins.get((each.row.id, artifact.sha256))
    return {"path": artifact.path, "sha256": artifact.sha256, "kind": artifact.kind, "origin": origin}


def _origins(db: Db, scope: tuple[int, str]) -> dict[tuple[int, str | None], Origin]:
    """The latest record of each object's mesh, by the object's id and the mesh's hash."""
    query = f"""SELECT object_id, sha256, record FROM attempt JOIN origin ON attempt_id = id
                WHERE cell_id = ? AND object_id {IN_LIST} ORDER BY finished"""
    return {(object_id, sha256): json.loads(record) for object_id, sha256, record in db.execute(query, scope)}


def _placements(db: Db, cell: Cell, chosen: Sequence[ObjectState]) -> dict[int | None, PlacementRecord]:
    if cell.run is None:
        return {}
    query = f"SELECT id, transform, fit, flags FROM placement WHERE id {IN_LIST}"
    return {
        key: {
            "name": cell.run.placement,
            "transform": json.loads(transform),
            "fit": json.loads(fit),
            "flags": json.loads(flags) if flags else {},
        }
        for key, transform, fit, flags in db.execute(query, (as_list(each.placement_id for each in chosen),))
    }


def _attempts(db: Db, scope: tuple[int, str]) -> dict[int, list[AttemptRecord]]:
    """By object id, oldest first."""
    rows = db.execute(
        f"""SELECT object_id, step, outcome, cause, signature, host, pid, started, finished, record FROM attempt
            LEFT JOIN provenance ON provenance.id = provenance_id
            WHERE cell_id = ? AND object_id {IN_LIST} ORDER BY finished""",
        scope,
    )
    # A batch of attempts shares its times and its provenance.
    attempts, parse, iso = defaultdict(list), cache(json.loads), cache(_iso)
    for object_id, step, outcome, cause, signature, host, pid, started, finished, record in rows:
        attempt = AttemptRecord(
            step=step, outcome=outcome, cause=cause, protocol=signature, host=host, pid=pid,
            started=iso(int(started)), finished=iso(int(finished)), provenance=parse(record or "null"),
        )  # fmt: skip
        attempts[object_id].append(attempt)
    return attempts


def _iso(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
