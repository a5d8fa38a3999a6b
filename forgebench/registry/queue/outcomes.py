"""A claim, and writing down what came of it."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from forgebench.jobs import Job, Placed, PlaceJob, ScoreJob, Scores
from forgebench.protocols.protocol import GEOMETRY_METRICS, VIEW_METRICS
from forgebench.registry.catalog import Cell, score_key
from forgebench.registry.db.connection import Db, find_or_insert
from forgebench.registry.queue.states import Verdict
from forgebench.registry.state.gate import ObjectState


@dataclass(eq=False)
class Claim:
    """A leased job. `verdict` is set when its outcome has been dealt with."""

    job: Any  # a ScoreJob or a PlaceJob; None for generation
    cell: Cell
    object_name: str
    token: str
    alone: bool  # it was held by a worker that died, so nothing may run beside it
    job_id: int
    object_id: int
    state: ObjectState | None = None
    verdict: Verdict | None = None
    cause: str | None = None


def fault_in(job: Job, outcome: Scores | Placed) -> str | None:
    """Why an outcome may not be stored. SQLite would turn a NaN into NULL, and AVG would skip it."""
    if isinstance(job, PlaceJob) or isinstance(outcome, Placed):
        rows = outcome.transform if isinstance(job, PlaceJob) and isinstance(outcome, Placed) else ()
        sound = [len(row) for row in rows] == [4] * 4 and all(math.isfinite(value) for row in rows for value in row)
        return None if sound else "placement gave no finite 4×4 transform"
    metrics = job.protocol.view_metrics
    without_photo = tuple(metric for metric in metrics if metric != "coverage")
    for view in job.views:
        if fault := _fault_in_values(outcome.views.get(view.tag), metrics if view.photo else without_photo):
            return f"view {view.tag}: {fault}"
    return _fault_in_values(outcome.geometry, job.protocol.geometry_metrics) if job.geometry else None


def _fault_in_values(values: Mapping[str, float] | None, metrics: Sequence[str]) -> str | None:
    for metric in metrics:
        value = values.get(metric) if values else None
        if value is None:
            return f"the evaluator gave no {metric}"
        if not math.isfinite(value) and (metric, value) != ("psnr", math.inf):
            return f"{metric} came out as {'NaN' if math.isnan(value) else value}"
    return None


def store_scores(db: Db, claim: Claim, scores: Scores, attempt_id: int) -> None:
    job: ScoreJob = claim.job
    state, run = claim.state, claim.cell.run
    assert state and state.artifact and run
    revision, value_flags = score_key(job.protocol)
    key = {
        "cell_id": claim.cell.id,
        "value_flags": value_flags,
        "object_id": claim.object_id,
        "revision": revision,
        "prediction_sha256": state.artifact.sha256,
        "gt_sha256": state.row.gt_sha256 or "",
        "transform": state.transform,
        "retired": False,
    }
    score_id = find_or_insert(db, "score", key, run_id=run.id)
    if scores.flags:
        query = "UPDATE score SET flags = json_patch(coalesce(flags, '{}'), ?) WHERE id = ?"
        db.execute(query, (json.dumps(scores.flags), score_id))
    # Two variants that share views may be scored at once. The first rows stand.
    metrics = job.protocol.view_metrics
    db.executemany(
        f"""INSERT OR IGNORE INTO view_score (score_id, view_id, attempt_id, {", ".join(VIEW_METRICS)})
            VALUES (?, ?, ?{", ?" * len(VIEW_METRICS)})""",
        [
            (score_id, row.id, attempt_id, *_values(scores.views.get(row.tag, {}), VIEW_METRICS, metrics))
            for row in state.lacking
        ],
    )
    if job.geometry:
        values = _values(scores.geometry or {}, GEOMETRY_METRICS, job.protocol.geometry_metrics)
        curve = json.dumps([float(value) for value in scores.f_curve]) if scores.f_curve else None
        db.execute(
            f"""INSERT OR IGNORE INTO geometry_score (score_id, attempt_id, f_curve, {", ".join(GEOMETRY_METRICS)})
                VALUES (?, ?, ?{", ?" * len(GEOMETRY_METRICS)})""",
            (score_id, attempt_id, curve, *values),
        )


def store_placement(db: Db, claim: Claim, placed: Placed, attempt_id: int) -> None:
    state = claim.state
    assert state and state.artifact
    find_or_insert(
        db,
        "placement",
        {"cell_id": claim.cell.id, "object_id": claim.object_id, "inputs": state.placement_key},
        name=claim.job.placement,
        parent_sha256=state.artifact.sha256,
        transform=json.dumps([[float(value) for value in row] for row in placed.transform]),
        fit=json.dumps({name: float(value) for name, value in placed.fit.items() if math.isfinite(value)}),
        flags=json.dumps(placed.flags) if placed.flags else None,
        attempt_id=attempt_id,
    )


def _values(values: Mapping[str, float], columns: Sequence[str], asked: Sequence[str]) -> list[float | None]:
    return [float(values[metric]) if metric in asked and metric in values else None for metric in columns]
