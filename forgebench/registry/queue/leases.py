"""A worker's hold on jobs: a token for each, and one heartbeat for all."""

import json
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

from forgebench.errors import ForgeError
from forgebench.jobs import Failed, Provenance, ScoreJob, Scores
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import read_cells
from forgebench.registry.db.connection import Db, Registry, find_or_insert, insert, update
from forgebench.registry.db.hosts import Process
from forgebench.registry.files.refresh import reexamine
from forgebench.registry.protocol_rows import protocol_id
from forgebench.registry.queue import job_table, recovery
from forgebench.registry.queue.job_data import lacking_job, place_job
from forgebench.registry.queue.outcomes import (
    Checked,
    Claim,
    check_scores,
    fault_in_placement,
    store_placement,
    store_scores,
)
from forgebench.registry.queue.placement_sample import PlacementSample
from forgebench.registry.queue.selection import EVERY_JOB, JobSelection
from forgebench.registry.queue.states import JobState, Step, Verdict
from forgebench.registry.state.gate import Gate, ObjectState
from forgebench.registry.state.views import job_views

_RECOVERY_SECONDS = 1.0


class JobRow(NamedTuple):
    object_id: int
    id: int
    cell_id: int
    protocol_id: int
    suspect: bool


class _HeldJob(NamedTuple):
    protocol_id: int | None
    cause: str | None  # of its last attempt


class _Finished(NamedTuple):
    claim: Claim
    verdict: Verdict
    cause: str | None = None


class LeaseHolder:
    """Renew the lease in a background thread, and release the claims on exit.

    `exchange` is the one path by which jobs are claimed and finished. It places and scores; generation overrides
    which jobs are taken (`_scopes`, `_claims`) and what is kept of them (`_examine`, `_store`).
    """

    def __init__(self, registry: Registry, lease_seconds: float = 60.0, selection: JobSelection = EVERY_JOB) -> None:
        self.registry, self.lease_seconds, self._selection = registry, lease_seconds, selection
        self.verdicts: Counter[Verdict] = Counter()
        self.held: dict[str, Claim] = {}
        self._placement_sample = PlacementSample()
        self._protocols: dict[int, Protocol] = {}
        self._provenance: dict[int, int] = {}
        self._recovered = float("-inf")
        self._stopping = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        with registry.writing() as db:
            self.id = insert(db, "worker", **Process.current()._asdict(), lease_ends=time.time() + lease_seconds)

    def __enter__(self) -> Self:
        self._heart.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._stopping.set()
        # On a full disk this cannot be written either; the next worker here recovers the claims.
        with suppress(ForgeError), self.registry.writing() as db:
            job_table.release(db, self.id)
            db.execute("DELETE FROM worker WHERE id = ?", (self.id,))
        self._heart.join()

    def accept(self, protocol: Protocol, provenance: Provenance) -> None:
        """Claim this protocol's jobs from now on."""
        with self.registry.writing() as db:
            key = protocol_id(db, protocol)
            record = find_or_insert(db, "provenance", {"record": json.dumps(asdict(provenance), sort_keys=True)})
        self._protocols[key], self._provenance[key] = protocol, record

    def exchange(self, results: Iterable[tuple[Claim, Any]] = (), limit: int = 0) -> list[Claim]:
        """Write `results` and claim up to `limit` more jobs, in one transaction."""
        examined = [(claim, self._examine(claim, outcome)) for claim, outcome in results]
        with self.registry.writing() as db:
            self._renew(db)
            finished = [self._finish(db, claim, outcome) for claim, outcome in examined]
            claims: list[Claim] = []
            while not claims and (rows := self.next_jobs(db, limit, len(finished))):
                claims = self._claims(db, rows)
        self._settle(finished)
        self.held |= {claim.token: claim for claim in claims}
        return claims

    def heartbeat(self) -> None:
        with self.registry.writing() as db:
            self._renew(db)

    def release(self, claims: Iterable[Claim] | None = None) -> None:
        """Hand back some claims, or all, and blame none."""
        tokens = list(self.held) if claims is None else [claim.token for claim in claims]
        with self.registry.writing() as db:
            job_table.release(db, self.id, tokens)
        for token in tokens:
            self.held.pop(token, None)

    def crashed(self, cause: str = "its worker died") -> None:
        """Count a death of the process that ran this worker's jobs. The worker itself may go on."""
        with self.registry.writing() as db:
            self._renew(db)
            causes = job_table.count_death(db, self.id, cause)
        failed = [claim for claim in self.held.values() if claim.job_id in causes]
        self._settle([_Finished(claim, Verdict.FAILED, causes[claim.job_id]) for claim in failed])
        self.held.clear()

    def next_jobs(self, db: Db, limit: int, n_written: int = 0) -> list[JobRow]:
        """Read the head of the queue. Survivors of a crash come last, each to a worker that holds nothing else."""
        holding = len(self.held) > n_written
        if limit <= 0 or (holding and any(claim.alone for claim in self.held.values())):
            return []

        def head(suspect: bool, count: int) -> list[JobRow]:
            query = f"""SELECT {", ".join(JobRow._fields)} FROM job INDEXED BY ix_job_queue
                        WHERE state = ? AND suspect = ? AND protocol_id IS ? AND coalesce(cell_id = ?, 1)
                        AND {self._selection.condition} ORDER BY object_id LIMIT ?"""
            rest = (*self._selection.values, count)
            cursors = (db.execute(query, (JobState.PENDING, suspect, *scope, *rest)) for scope in self._scopes())
            return sorted(JobRow(*row) for cursor in cursors for row in cursor)[:count]

        rows = head(False, limit)
        if len(rows) < limit or time.monotonic() - self._recovered > _RECOVERY_SECONDS:
            recovery.recover(db, self.id)
            self._recovered = time.monotonic()
            rows = head(False, limit)
        return rows if rows or holding else head(True, 1)

    def _scopes(self) -> list[tuple[int | None, int | None]]:
        """List whose jobs this worker takes, as pairs of a protocol id and a cell id (None for any cell)."""
        return [(key, None) for key in self._protocols]

    def _renew(self, db: Db) -> None:
        update(db, "worker", self.id, lease_ends=time.time() + self.lease_seconds)
        job_table.resume(db, self.id)

    def _settle(self, finished: Iterable[_Finished]) -> None:
        """Note the verdicts. This comes after the commit, so that an interrupted transaction can be repeated."""
        for claim, verdict, cause in finished:
            claim.verdict, claim.cause = verdict, cause
            self.verdicts[verdict] += 1
            self.held.pop(claim.token, None)

    def _beat(self) -> None:
        while not self._stopping.wait(self.lease_seconds / 4):
            # The worker's own next write reports whatever is wrong with the disk.
            with suppress(ForgeError):
                self.heartbeat()

    def _examine(self, claim: Claim, outcome: Any) -> Any:
        """Check an outcome before the transaction, since hashing is slow. Return it, or a `Failed` in its place."""
        if isinstance(claim.job, ScoreJob) and isinstance(outcome, Scores):
            return check_scores(claim, outcome)
        if not isinstance(outcome, Failed):
            return Failed(fault) if (fault := fault_in_placement(claim.job, outcome)) else outcome
        if outcome.changed:
            with self.registry.reading() as db:
                ours = _held_job(db, claim)
            if ours:
                # If a file did change, this queues the job again and revokes its token.
                reexamine(self.registry, claim.cell, claim.object_id)
        return outcome

    def _finish(self, db: Db, claim: Claim, outcome: Any) -> _Finished:
        changed = isinstance(outcome, Failed) and outcome.changed is not None
        if (job := _held_job(db, claim)) is None:
            return _Finished(claim, Verdict.CHANGED if changed else Verdict.LOST)
        provenance_id = None if job.protocol_id is None else self._provenance[job.protocol_id]
        if isinstance(outcome, Checked):
            verdict = Verdict.FAILED if outcome.cause else Verdict.SCORED
            store_scores(db, claim, outcome, job_table.finish(db, claim.job_id, verdict, outcome.cause, provenance_id))
            return _Finished(claim, verdict, outcome.cause)
        if not isinstance(outcome, Failed):
            return _Finished(claim, self._store(db, claim, outcome, provenance_id))
        # The hashes still match, so the file was caught while being rewritten with the same bytes. Once is chance.
        verdict = Verdict.CHANGED if changed and job.cause is None else Verdict.FAILED
        job_table.finish(db, claim.job_id, verdict, outcome.cause, provenance_id)
        return _Finished(claim, verdict, outcome.cause)

    def _store(self, db: Db, claim: Claim, outcome: Any, provenance_id: int | None) -> Verdict:
        """Close a job that made something other than scores, and keep what it made."""
        store_placement(db, claim, outcome, job_table.finish(db, claim.job_id, Verdict.PLACED, None, provenance_id))
        return Verdict.PLACED

    def _claims(self, db: Db, rows: list[JobRow]) -> list[Claim]:
        """Lease the jobs. The gate says afresh what each needs, so that nothing already stored is computed again."""
        cells = {cell.id: cell for cell in read_cells(db, {row.cell_id for row in rows})}
        groups: dict[tuple[int, int], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            groups[cells[row.cell_id].dataset.id, row.protocol_id][row.cell_id].append(row.object_id)
        states: dict[tuple[int, int], dict[int, ObjectState]] = {}
        metric_ids: dict[int, dict[str, int]] = {}
        view_ids: set[int] = set()
        for (_, key), by_cell in groups.items():
            object_ids = {object_id for ids in by_cell.values() for object_id in ids}
            gate = Gate(db, cells[next(iter(by_cell))], self._protocols[key], object_ids)
            gate.keys.register(db)
            metric_ids[key] = gate.keys.ids
            states |= {(cell_id, key): gate.assess(cells[cell_id], ids) for cell_id, ids in by_cell.items()}
            view_ids |= {view.id for each in gate.objects.values() for view in (*each.inputs.values(), *each.novel)}
        views, claims = job_views(db, view_ids), []
        for row in rows:
            cell, protocol = cells[row.cell_id], self._protocols[row.protocol_id]
            state = states[row.cell_id, row.protocol_id][row.object_id]
            if state.step is None:
                job_table.drop(db, [row.id])
                continue
            job = (place_job if state.step == Step.PLACE else lacking_job)(cell, protocol, state, views)
            if isinstance(job, ScoreJob) and self._placement_sample.includes(db, cell, protocol, state):
                job = replace(job, checks_placement=True)
            token = job_table.lease(db, row.id, self.id, state.step, state.inputs)
            alone, ids = bool(row.suspect), metric_ids[row.protocol_id]
            claims.append(Claim(job, cell, state.row.name, token, alone, row.id, row.object_id, state, ids))
        return claims


def _held_job(db: Db, claim: Claim) -> _HeldJob | None:
    query = "SELECT protocol_id, cause FROM job WHERE id = ? AND token = ?"
    row = db.execute(query, (claim.job_id, claim.token)).fetchone()
    return _HeldJob(*row) if row else None
