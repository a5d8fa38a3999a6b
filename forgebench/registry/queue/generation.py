"""Generating a cell's missing objects, through the same leases as scoring."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from forgebench.jobs import Failed
from forgebench.registry.catalog import Cell, read_cells, save_run
from forgebench.registry.costs import Costs, store_costs
from forgebench.registry.db.connection import Db, Registry, insert
from forgebench.registry.db.home import as_given
from forgebench.registry.files.reruns import following_reruns
from forgebench.registry.files.stamps import FileRecord
from forgebench.registry.ingest.artifacts import ArtifactChanges, examine_supplied, store_changes
from forgebench.registry.ingest.folders import Supplied
from forgebench.registry.queue import job_table
from forgebench.registry.queue.leases import JobRow, LeaseHolder
from forgebench.registry.queue.outcomes import Claim
from forgebench.registry.queue.planning import plan
from forgebench.registry.queue.recovery import live_workers
from forgebench.registry.queue.states import JobState, Step, Verdict

_SUPPLIED = "SELECT object_id FROM artifact WHERE run_id = :run"


@dataclass(frozen=True)
class Generated:
    path: Path
    origin: dict[str, Any]  # command, seed, checkpoints, upstream commit and log, as JSON data
    costs: Costs = field(default_factory=dict)


class GenerationState(NamedTuple):
    state: JobState
    cause: str | None


class _HashedMesh(NamedTuple):
    path: Path
    supplied: Supplied
    files: Mapping[str, FileRecord]
    origin: dict[str, Any]
    costs: Costs


def queue_generation(registry: Registry, cell: Cell) -> list[str]:
    """Queue the objects that the cell's run lacks, and return those still to be made. Failed ones wait for a retry."""
    assert cell.run
    scope = {"cell": cell.id, "run": cell.run.id, "dataset": cell.dataset.id}
    with registry.writing() as db:
        needless = db.execute(
            f"""SELECT id FROM job WHERE cell_id = :cell AND protocol_id IS NULL AND +state != '{JobState.RUNNING}'
                AND (+state = '{JobState.DONE}' OR object_id IN ({_SUPPLIED}))""",
            scope,
        )
        job_table.drop(db, [job_id for (job_id,) in needless])
        lacking = db.execute(
            f"""SELECT id FROM object WHERE dataset_id = :dataset AND id NOT IN ({_SUPPLIED})
                AND id NOT IN (SELECT object_id FROM job WHERE cell_id = :cell AND protocol_id IS NULL)""",
            scope,
        )
        job_table.add(db, [job_table.NewJob(cell.id, object_id, None, Step.GENERATE) for (object_id,) in lacking])
        return [name for name, job in generation_states(registry, cell).items() if job.state is not JobState.FAILED]


def generation_states(registry: Registry, cell: Cell) -> dict[str, GenerationState]:
    """Find each queued object that the run still lacks. A dead worker's job counts as pending."""
    with registry.reading() as db:
        live = live_workers(db)
        rows = db.execute(
            f"""SELECT name, state, cause, worker_id FROM job JOIN object ON object.id = object_id
                WHERE cell_id = :cell AND protocol_id IS NULL AND +state != :done AND object_id NOT IN ({_SUPPLIED})
                ORDER BY name""",
            {"cell": cell.id, "run": cell.run.id if cell.run else None, "done": JobState.DONE},
        )
        return {
            name: GenerationState(
                JobState.PENDING if state == JobState.RUNNING and worker_id not in live else JobState(state), cause
            )
            for name, state, cause, worker_id in rows
        }


class GenerationLeases(LeaseHolder):
    """Claim one cell's missing objects. `exchange` takes `Generated` or `Failed`, and queues each mesh for scoring."""

    def __init__(self, registry: Registry, cell: Cell) -> None:
        super().__init__(registry)
        self._cell = cell

    def next_jobs(self, db: Db, limit: int, n_written: int = 0) -> list[JobRow]:
        """Offer nothing once the cell has moved on to another run."""
        ours, latest = self._cell.run, read_cells(db, [self._cell.id])[0].run
        return super().next_jobs(db, limit, n_written) if ours and latest and ours.id == latest.id else []

    def _scopes(self) -> list[tuple[int | None, int | None]]:
        return [(None, self._cell.id)]

    def _claims(self, db: Db, rows: list[JobRow]) -> list[Claim]:
        claims = []
        for row in rows:
            (name,) = db.execute("SELECT name FROM object WHERE id = ?", (row.object_id,)).fetchone()
            token = job_table.lease(db, row.id, self.id, Step.GENERATE)
            claims.append(Claim(None, self._cell, name, token, bool(row.suspect), row.id, row.object_id))
        return claims

    def _examine(self, claim: Claim, outcome: Generated | Failed) -> _HashedMesh | Failed:
        if isinstance(outcome, Failed):
            return outcome
        path = Path(as_given(outcome.path, self.registry.path.parent))
        supplied = Supplied.mesh(path)
        files = examine_supplied(self.registry, claim.cell.dataset, [supplied])
        if files[str(path)].sha256 is None:
            return Failed(f"{outcome.path}: cannot be read")
        return _HashedMesh(path, supplied, files, outcome.origin, outcome.costs)

    def _store(self, db: Db, claim: Claim, outcome: _HashedMesh, provenance_id: int | None) -> Verdict:
        attempt_id = job_table.finish(db, claim.job_id, Verdict.GENERATED, None, provenance_id)
        with following_reruns(db, claim.cell.dataset, outcome.files):
            store_changes(db, claim.cell, ArtifactChanges({claim.object_id: outcome.supplied}), outcome.files)
        # Its recipe was checked against the run's, so it is no rerun of a mesh that was deleted.
        assert claim.cell.run
        db.execute("DELETE FROM earlier_file WHERE run_id = ? AND object_id = ?", (claim.cell.run.id, claim.object_id))
        _add_folder(db, claim.cell, outcome.path.parent)
        sha256, record = outcome.files[str(outcome.path)].sha256, json.dumps(outcome.origin, default=str)
        insert(db, "origin", attempt_id=attempt_id, sha256=sha256, record=record)
        assert sha256
        store_costs(db, claim.cell.id, claim.object_id, sha256, outcome.costs)
        plan(db, [claim.cell], object_ids=[claim.object_id])
        return Verdict.GENERATED


def _add_folder(db: Db, cell: Cell, folder: Path) -> None:
    """Record a top-up's own folder, which a repeated `add` must know of."""
    run = read_cells(db, [cell.id])[0].run
    if run and str(folder) not in run.folders:
        save_run(db, run.but(folders=(*run.folders, str(folder))))
