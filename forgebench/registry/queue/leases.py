"""A worker's hold on jobs: a token for each, and one heartbeat for all."""

import json
import secrets
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import NamedTuple

from forgebench.errors import ForgeError
from forgebench.jobs import Failed, Outcome, Provenance, Scores
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import protocol_id, read_cells
from forgebench.registry.db.connection import Db, Registry, find_or_insert, insert, update
from forgebench.registry.db.hosts import Process
from forgebench.registry.files.refresh import reexamine
from forgebench.registry.queue import recovery
from forgebench.registry.queue.job_data import place_job, score_job
from forgebench.registry.queue.outcomes import Claim, fault_in, record_attempt, store_placement, store_scores
from forgebench.registry.queue.planning import AFRESH, UNHELD
from forgebench.registry.state.gate import Gate, ObjectState
from forgebench.registry.state.views import job_views

_RECOVERY_SECONDS = 1.0


class JobRow(NamedTuple):
    object_id: int
    id: int
    cell_id: int
    protocol_id: int
    suspect: bool


class LeaseHolder:
    """Renew the lease in a background thread, and release the claims on exit."""

    def __init__(self, registry: Registry, lease_seconds: float = 60.0) -> None:
        self.registry, self.lease_seconds = registry, lease_seconds
        self.tally: Counter[str] = Counter()
        self.held: dict[str, Claim] = {}
        self._protocols: dict[int, Protocol] = {}
        self._provenance: dict[int, int] = {}
        self._recovered = float("-inf")
        self._stopping = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        with registry.writing() as db:
            self.id = insert(db, "worker", **Process.current()._asdict(), lease_ends=time.time() + lease_seconds)

    def __enter__(self) -> "LeaseHolder":
        self._heart.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._stopping.set()
        # On a full disk this cannot be written either; the next worker here recovers the claims.
        with suppress(ForgeError), self.registry.writing() as db:
            db.execute(f"UPDATE job SET state = 'pending', {UNHELD} WHERE worker_id = ?", (self.id,))
            db.execute("DELETE FROM worker WHERE id = ?", (self.id,))
        self._heart.join()

    def accept(self, protocol: Protocol, provenance: Provenance) -> None:
        """Claim this protocol's jobs from now on."""
        with self.registry.writing() as db:
            key = protocol_id(db, protocol)
            record = find_or_insert(db, "provenance", {"record": json.dumps(asdict(provenance), sort_keys=True)})
        self._protocols[key], self._provenance[key] = protocol, record

    def exchange(self, results: Iterable[tuple[Claim, Outcome]] = (), limit: int = 0) -> list[Claim]:
        """Write `results` and claim up to `limit` more jobs, in one transaction."""
        results = list(results)
        self._register_changed_files(results)
        with self.registry.writing() as db:
            self.renew(db)
            verdicts = [(claim, *self._write(db, claim, outcome)) for claim, outcome in results]
            claims: list[Claim] = []
            while not claims and (rows := self.next_jobs(db, limit, self._protocols, len(results))):
                claims = self._claims(db, rows)
        self.settle(verdicts, claims)
        return claims

    def heartbeat(self) -> None:
        with self.registry.writing() as db:
            self.renew(db)

    def release(self, claims: Iterable[Claim] | None = None) -> None:
        """Hand back some claims, or all, and blame none."""
        claims = list(self.held.values() if claims is None else claims)
        with self.registry.writing() as db:
            query = f"UPDATE job SET state = 'pending', {UNHELD} WHERE id = ? AND token = ?"
            db.executemany(query, [(claim.job_id, claim.token) for claim in claims])
        for claim in claims:
            self.held.pop(claim.token, None)

    def crashed(self, cause: str = "its worker died") -> None:
        """The process that ran this worker's jobs has died. The worker itself may go on."""
        with self.registry.writing() as db:
            self.renew(db)
            failures = recovery.count_death(db, self.id, cause)
        self.settle([(held, "failed", failures[held.job_id]) for held in self.held.values() if held.job_id in failures])
        self.held.clear()

    def renew(self, db: Db) -> None:
        update(db, "worker", self.id, lease_ends=time.time() + self.lease_seconds)
        # Jobs whose lease ran out but which nobody took are ours again, and our silence was no death.
        db.execute(
            """UPDATE job SET state = 'running', cause = NULL, solo_deaths = max(0, solo_deaths - 1)
               WHERE worker_id = ? AND +state != 'running'""",
            (self.id,),
        )

    def next_jobs(
        self, db: Db, limit: int, protocols: Iterable[int | None], n_written: int = 0, cell_id: int | None = None
    ) -> list[JobRow]:
        """The head of the queue. Survivors of a crash come last, each to a worker that holds nothing else."""
        holding = len(self.held) > n_written
        if limit <= 0 or (holding and any(claim.alone for claim in self.held.values())):
            return []

        def head(suspect: bool, count: int) -> list[JobRow]:
            query = """SELECT object_id, id, cell_id, protocol_id, suspect FROM job INDEXED BY ix_job_queue
                       WHERE state = 'pending' AND protocol_id IS ? AND suspect = ? AND coalesce(cell_id = ?, 1)
                       ORDER BY object_id LIMIT ?"""
            rows = [row for key in protocols for row in db.execute(query, (key, suspect, cell_id, count))]
            return [JobRow(*row) for row in sorted(rows)[:count]]

        rows = head(False, limit)
        if len(rows) < limit or time.monotonic() - self._recovered > _RECOVERY_SECONDS:
            recovery.recover(db, self.id)
            self._recovered = time.monotonic()
            rows = head(False, limit)
        return rows if rows or holding else head(True, 1)

    def lease(self, db: Db, job_id: int, **values: str) -> str:
        token = f"{time.time_ns():x}{secrets.token_hex(8)}"  # in time order, to keep the attempts' index compact
        update(db, "job", job_id, state="running", token=token, worker_id=self.id, claimed=time.time(), **values)
        return token

    def finish(
        self, db: Db, claim: Claim, verdict: str, cause: str | None = None, provenance: int | None = None
    ) -> int:
        """Close a job, and return the id of its attempt."""
        attempt_id = record_attempt(db, claim.job_id, verdict, cause, provenance)
        state = {"failed": "failed", "changed": "pending"}.get(verdict, "done")
        if verdict == "placed":
            db.execute(f"UPDATE job SET step = 'score', {AFRESH} WHERE id = ?", (claim.job_id,))
        else:
            db.execute(f"UPDATE job SET state = ?, cause = ?, {UNHELD} WHERE id = ?", (state, cause, claim.job_id))
        return attempt_id

    def settle(self, verdicts: Iterable[tuple[Claim, str, str | None]], claims: Iterable[Claim] = ()) -> None:
        """Call once the transaction has committed, so that an interrupted one can be repeated."""
        for claim, verdict, cause in verdicts:
            claim.verdict, claim.cause = verdict, cause
            self.tally[verdict] += 1
            self.held.pop(claim.token, None)
        self.held |= {claim.token: claim for claim in claims}

    def _beat(self) -> None:
        while not self._stopping.wait(self.lease_seconds / 4):
            # The worker's own next write reports whatever is wrong with the disk.
            with suppress(ForgeError):
                self.heartbeat()

    def _register_changed_files(self, results: Sequence[tuple[Claim, Outcome]]) -> None:
        """Hashing happens outside the transaction. A file that did change requeues the job and revokes its token."""
        for claim, outcome in results:
            if isinstance(outcome, Failed) and outcome.changed:
                with self.registry.reading() as db:
                    ours = holds(db, claim)
                if ours:
                    reexamine(self.registry, claim.cell, claim.object_id)

    def _write(self, db: Db, claim: Claim, outcome: Outcome) -> tuple[str, str | None]:
        changed = isinstance(outcome, Failed) and outcome.changed is not None
        query = "SELECT protocol_id, cause FROM job WHERE id = ? AND token = ?"
        if (job := db.execute(query, (claim.job_id, claim.token)).fetchone()) is None:
            return "changed" if changed else "lost", None
        provenance, changed_before = self._provenance[job[0]], job[1] is not None
        if isinstance(outcome, Failed):
            # The hashes still match, so the file was caught while being rewritten with the same bytes. Once is chance.
            verdict = "changed" if changed and not changed_before else "failed"
            self.finish(db, claim, verdict, outcome.cause, provenance)
            return verdict, outcome.cause
        if fault := fault_in(claim.job, outcome):
            self.finish(db, claim, "failed", fault, provenance)
            return "failed", fault
        if isinstance(outcome, Scores):
            store_scores(db, claim, outcome, self.finish(db, claim, "scored", None, provenance))
            return "scored", None
        store_placement(db, claim, outcome, self.finish(db, claim, "placed", None, provenance))
        return "placed", None

    def _claims(self, db: Db, rows: list[JobRow]) -> list[Claim]:
        """The gate says afresh what each job needs, so views that another variant has scored are not drawn again."""
        cells = {cell.id: cell for cell in read_cells(db, {row.cell_id for row in rows})}
        groups: dict[tuple[int, int], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            groups[cells[row.cell_id].dataset.id, row.protocol_id][row.cell_id].append(row.object_id)
        states: dict[tuple[int, int], dict[int, ObjectState]] = {}
        view_ids: set[int] = set()
        for (_, key), by_cell in groups.items():
            object_ids = {object_id for ids in by_cell.values() for object_id in ids}
            gate = Gate(db, cells[next(iter(by_cell))], self._protocols[key], object_ids)
            states |= {(cell_id, key): gate.assess(cells[cell_id], ids) for cell_id, ids in by_cell.items()}
            view_ids |= {view.id for each in gate.objects.values() for view in (*each.inputs.values(), *each.novel)}
        views, claims = job_views(db, view_ids), []
        for row in rows:
            cell, protocol = cells[row.cell_id], self._protocols[row.protocol_id]
            state = states[row.cell_id, row.protocol_id][row.object_id]
            if state.step is None:
                db.execute("DELETE FROM job WHERE id = ?", (row.id,))
                continue
            job = (
                place_job(cell, protocol, state, views)
                if state.step == "place"
                else score_job(cell, protocol, state, state.lacking, state.lacks_geometry, views)
            )
            token = self.lease(db, row.id, step=state.step, inputs=state.inputs)
            claims.append(Claim(job, cell, state.row.name, token, bool(row.suspect), row.id, row.object_id, state))
        return claims


def holds(db: Db, claim: Claim) -> bool:
    return bool(db.execute("SELECT 1 FROM job WHERE id = ? AND token = ?", (claim.job_id, claim.token)).fetchone())
