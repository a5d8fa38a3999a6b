"""Generating a cell's missing objects, through the same leases as scoring."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forgebench.jobs import Failed
from forgebench.registry.catalog import Cell, read_cells
from forgebench.registry.db.connection import Db, Registry, as_list, update
from forgebench.registry.ingest.artifacts import examine_supplied, store_artifacts
from forgebench.registry.ingest.folders import Supplied
from forgebench.registry.queue.leases import LeaseHolder, holds
from forgebench.registry.queue.outcomes import Claim
from forgebench.registry.queue.planning import add_jobs, plan
from forgebench.registry.queue.recovery import live_workers

_SUPPLIED = "SELECT object_id FROM artifact WHERE run_id = :run"


@dataclass(frozen=True)
class Generated:
    path: Path
    origin: dict[str, Any]  # command, seed, checkpoints, upstream commit and log, as JSON data


def queue_generation(registry: Registry, cell: Cell) -> list[str]:
    """Queue the objects that the cell's run lacks, and return those still to be made. Failed ones wait for a retry."""
    assert cell.run
    scope = {"cell": cell.id, "run": cell.run.id, "dataset": cell.dataset.id}
    with registry.writing() as db:
        db.execute(
            f"""DELETE FROM job WHERE cell_id = :cell AND protocol_id IS NULL AND state != 'running'
                AND (state = 'done' OR object_id IN ({_SUPPLIED}))""",
            scope,
        )
        lacking = db.execute(
            f"""SELECT id FROM object WHERE dataset_id = :dataset AND id NOT IN ({_SUPPLIED})
                AND id NOT IN (SELECT object_id FROM job WHERE cell_id = :cell AND protocol_id IS NULL)""",
            scope,
        )
        add_jobs(db, [(cell.id, object_id, None, "generate", "") for (object_id,) in lacking.fetchall()])
        return [name for name, (state, _) in generation_states(registry, cell).items() if state != "failed"]


def generation_states(registry: Registry, cell: Cell) -> dict[str, tuple[str, str | None]]:
    """Each queued object that the run still lacks: pending, running or failed, and the cause."""
    with registry.reading() as db:
        live = live_workers(db)
        rows = db.execute(
            f"""SELECT name, state, cause, worker_id FROM job JOIN object ON object.id = object_id
                WHERE cell_id = :cell AND protocol_id IS NULL AND +state != 'done' AND object_id NOT IN ({_SUPPLIED})
                ORDER BY name""",
            {"cell": cell.id, "run": cell.run.id if cell.run else None},
        )
        return {
            name: ("pending" if state == "running" and worker_id not in live else state, cause)
            for name, state, cause, worker_id in rows
        }


def claim_generation(worker: LeaseHolder, cell: Cell, limit: int) -> list[Claim]:
    """Nothing, once the cell has moved on to another run than `cell.run`."""
    with worker.registry.writing() as db:
        worker.renew(db)
        rows = worker.next_jobs(db, limit, [None], cell_id=cell.id) if _is_latest_run(db, cell) else []
        claims = []
        for row in rows:
            (name,) = db.execute("SELECT name FROM object WHERE id = ?", (row.object_id,)).fetchone()
            claims.append(Claim(None, cell, name, worker.lease(db, row.id), bool(row.suspect), row.id, row.object_id))
    worker.settle([], claims)
    return claims


def finish_generation(worker: LeaseHolder, results: Iterable[tuple[Claim, Generated | Failed]]) -> None:
    """Register each mesh in its cell's run, and queue its placement and scoring."""
    for claim, outcome in results:
        verdict, cause = ("failed", outcome.cause) if isinstance(outcome, Failed) else ("generated", None)
        if isinstance(outcome, Generated):
            supplied = Supplied.mesh(outcome.path.parent.resolve() / outcome.path.name)
            files = examine_supplied(worker.registry, claim.cell.dataset, {claim.object_name: supplied})
            sha256 = files[supplied.file or ""].sha256
            if sha256 is None:
                verdict, cause = "failed", f"{outcome.path}: cannot be read"
        with worker.registry.writing() as db:
            if not holds(db, claim):
                verdict, cause = "lost", None
            else:
                attempt_id = worker.finish(db, claim, verdict, cause)
            if verdict == "generated" and isinstance(outcome, Generated):
                store_artifacts(db, claim.cell, {claim.object_id: supplied}, files)
                _add_folder(db, claim.cell, Path(supplied.file or "").parent)
                origin = (attempt_id, sha256, json.dumps(outcome.origin, default=str))
                db.execute("INSERT INTO origin (attempt_id, sha256, record) VALUES (?, ?, ?)", origin)
                plan(db, [claim.cell], object_ids=[claim.object_id])
        worker.settle([(claim, verdict, cause)])


def _add_folder(db: Db, cell: Cell, folder: Path) -> None:
    """A top-up is generated into a folder of its own, which a repeated `add` must know of."""
    run = read_cells(db, [cell.id])[0].run
    if run and str(folder) not in run.folders:
        update(db, "run", run.id, folders=as_list([*run.folders, str(folder)]))


def _is_latest_run(db: Db, cell: Cell) -> bool:
    (latest,) = db.execute("SELECT max(id) FROM run WHERE cell_id = ?", (cell.id,)).fetchone()
    return cell.run is not None and cell.run.id == latest
