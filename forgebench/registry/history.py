"""Where a score came from."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from forgebench.jobs import ScoreJob
from forgebench.registry.catalog import Cell
from forgebench.registry.cells import CellState
from forgebench.registry.database import IN_LIST, Db, Registry, as_list
from forgebench.registry.gate import ObjectState, scores_geometry
from forgebench.registry.job_data import score_job
from forgebench.registry.results import scored_objects
from forgebench.registry.views import job_views


def cell_provenance(registry: Registry, state: CellState) -> list[dict[str, Any]]:
    """The distinct evaluators, weights, packages, hosts and devices behind the cell's current scores."""
    ids = as_list(scored_objects(state))
    with registry.reading() as db:
        rows = db.execute(
            f"""SELECT record FROM provenance WHERE id IN (SELECT provenance_id FROM attempt WHERE id IN (
                    SELECT attempt_id FROM view_score WHERE score_id {IN_LIST} UNION
                    SELECT attempt_id FROM geometry_score WHERE score_id {IN_LIST})) ORDER BY id""",
            (ids, ids),
        )
        return [json.loads(record) for (record,) in rows]


def cell_conflicts(registry: Registry, cell: Cell) -> list[dict[str, str]]:
    with registry.reading() as db:
        query = "SELECT name, detail FROM merge_conflict JOIN object ON id = object_id WHERE cell_id = ? ORDER BY 1, 2"
        return [{"object": name, "detail": detail} for name, detail in db.execute(query, (cell.id,))]


def object_record(registry: Registry, state: CellState, name: str) -> dict[str, Any]:
    """All that is known of one object in one cell, but for its numbers and views, as JSON data."""
    with registry.reading() as db:
        each = state.objects[name]
        return {
            "state": each.state,
            "detail": each.detail,
            "flags": each.flags,
            "exclusion": each.exclusion,
            "prediction": _prediction(db, state.cell, each),
            "gt": {"path": each.row.gt_path, "sha256": each.row.gt_sha256} if each.row.gt_path else None,
            "placement": _placement(db, state.cell, each),
            "attempts": _attempts(db, state.cell, each),
        }


def object_views(registry: Registry, state: CellState, name: str) -> dict[str, dict[str, Any]]:
    """The files behind each of the object's selected views, by tag."""
    row = state.objects[name].row
    ids = [view.id for view in (*row.input_views(state.cell.setting), *row.novel)]
    keys = ("photo", "photo_sha256", "camera_sha256", "visibility", "mask_px")
    with registry.reading() as db:
        rows = db.execute(
            f"""SELECT tag, path, {", ".join(keys[1:])} FROM object_view LEFT JOIN file ON file.id = photo_id
                WHERE object_view.id {IN_LIST} ORDER BY position""",
            (as_list(ids),),
        )
        return {tag: dict(zip(keys, values, strict=True)) for tag, *values in rows}


def score_jobs(registry: Registry, state: CellState, names: Iterable[str] | None = None) -> dict[str, ScoreJob]:
    """The whole job of each object whose prediction is in the GT frame, whatever has been scored already."""
    chosen = state.objects.values() if names is None else [state.objects[name] for name in names]
    ready = [each for each in chosen if each.state == "scored" or each.step == "score"]
    with registry.reading() as db:
        views = job_views(db, [view.id for each in ready for view in each.views])
    return {
        each.row.name: score_job(
            state.cell, state.protocol, each, each.views, scores_geometry(state.protocol, each), views
        )
        for each in ready
    }


def _prediction(db: Db, cell: Cell, each: ObjectState) -> dict[str, Any] | None:
    if (artifact := each.artifact) is None:
        return None
    origin = db.execute(
        """SELECT record FROM attempt JOIN origin ON attempt_id = id
           WHERE cell_id = ? AND object_id = ? AND sha256 = ? ORDER BY finished DESC""",
        (cell.id, each.row.id, artifact.sha256),
    ).fetchone()
    known = {"path": artifact.path, "sha256": artifact.sha256, "kind": artifact.kind}
    return known | {"origin": json.loads(origin[0]) if origin else None}


def _placement(db: Db, cell: Cell, each: ObjectState) -> dict[str, Any] | None:
    row = db.execute("SELECT transform, fit, flags FROM placement WHERE id = ?", (each.placement_id,)).fetchone()
    if row is None or cell.run is None:
        return None
    transform, fit, flags = (json.loads(text or "{}") for text in row)
    return {"name": cell.run.placement, "transform": transform, "fit": fit, "flags": flags}


def _attempts(db: Db, cell: Cell, each: ObjectState) -> list[dict[str, Any]]:
    keys = ("step", "outcome", "cause", "protocol", "host", "pid")
    rows = db.execute(
        """SELECT step, outcome, cause, signature, host, pid, started, finished, record FROM attempt
           LEFT JOIN protocol ON protocol.id = protocol_id LEFT JOIN provenance ON provenance.id = provenance_id
           WHERE cell_id = ? AND object_id = ? ORDER BY finished""",
        (cell.id, each.row.id),
    )
    return [
        dict(zip(keys, values, strict=True))
        | {"started": _iso(started), "finished": _iso(finished), "provenance": json.loads(record or "null")}
        for *values, started, finished, record in rows
    ]


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
