"""A claim, and writing down what came of it."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from forgebench.jobs import Job, Placed, PlaceJob, ScoreJob, Scores
from forgebench.registry.catalog import Cell
from forgebench.registry.db.connection import Db, find_or_insert
from forgebench.registry.queue.states import Verdict
from forgebench.registry.state.gate import ObjectState
from forgebench.registry.state.owed import NO_VIEW
from forgebench.registry.state.values import Result, Values, held_values, without, write_result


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
    metric_ids: Mapping[str, int] = field(default_factory=dict)
    verdict: Verdict | None = None
    cause: str | None = None


@dataclass(frozen=True)
class Checked:
    """The part of a job's scores that may be stored, and why the rest may not."""

    scores: Scores
    values: Values
    cause: str | None


def fault_in_placement(job: Job, outcome: Scores | Placed) -> str | None:
    rows = outcome.transform if isinstance(job, PlaceJob) and isinstance(outcome, Placed) else ()
    sound = [len(row) for row in rows] == [4] * 4 and all(math.isfinite(value) for row in rows for value in row)
    return None if sound else "placement gave no finite 4×4 transform"


def check_scores(claim: Claim, scores: Scores) -> Checked:
    """Fail each metric that has a gap or a NaN, which SQLite would turn into NULL and an average would skip."""
    job: ScoreJob = claim.job
    assert claim.state and claim.state.lacking
    tags = {view.id: view.tag for view in claim.state.views}
    rows = {view_id: scores.views.get(tag, {}) for view_id, tag in tags.items()} | {NO_VIEW: scores.geometry or {}}
    values: Values = {}
    faults = defaultdict(list)
    for name, view_ids in claim.state.lacking.items():
        if name in scores.failures:
            faults[scores.failures[name]].append(name)
            continue
        if job.protocol.metric(name).over_set:
            if all(tags[view_id] in scores.features for view_id in view_ids):
                values[claim.metric_ids[name]] = {view_id: scores.features[tags[view_id]] for view_id in view_ids}
            else:
                faults["the evaluator gave no features"].append(name)
            continue
        by_view = {view_id: float(row.get(name, math.nan)) for view_id, row in rows.items() if view_id in view_ids}
        allowed = math.inf if job.protocol.metric(name).may_be_infinite else None
        bad = next((key for key, value in by_view.items() if not math.isfinite(value) and value != allowed), None)
        if bad is None:
            values[claim.metric_ids[name]] = dict(by_view)
        else:
            value = rows[bad].get(name)
            fault = (
                "the evaluator gave no value"
                if value is None
                else f"came out as {'NaN' if math.isnan(value) else value}"
            )
            faults[fault + (f" in view {tags[bad]}" if bad in tags else "")].append(name)
    return Checked(scores, values, "; ".join(f"{', '.join(names)}: {fault}" for fault, names in faults.items()) or None)


def store_scores(db: Db, claim: Claim, checked: Checked, attempt_id: int) -> None:
    state, run, scores = claim.state, claim.cell.run, checked.scores
    assert state and state.artifact and run
    if not checked.values:
        return
    inputs = {
        "cell_id": claim.cell.id,
        "object_id": claim.object_id,
        "prediction_sha256": state.artifact.sha256,
        "gt_sha256": state.row.gt_sha256 or "",
        "transform": state.transform,
    }
    score_id = find_or_insert(db, "score", inputs, run_id=run.id)
    if scores.misplaced is not None:
        db.execute("UPDATE score SET misplaced = ? WHERE id = ?", (scores.misplaced, score_id))
    # Two variants that share values may be scored at once. The first to be written stand.
    values = without(checked.values, held) if (held := held_values(db, score_id)) else checked.values
    remarks = json.dumps(scores.flags) if scores.flags else None
    f_curve = json.dumps([float(value) for value in scores.f_curve]) if scores.f_curve else None
    write_result(db, score_id, Result(attempt_id, values, remarks, f_curve))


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
