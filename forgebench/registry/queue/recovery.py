"""What becomes of the jobs of a worker that died or fell silent."""

import time
from typing import NamedTuple

from forgebench.registry.db.connection import Db
from forgebench.registry.db.hosts import Process
from forgebench.registry.queue import job_table
from forgebench.registry.queue.states import JobState, Verdict


class _BusyWorker(NamedTuple):
    id: int
    alive: bool | None  # None where this machine cannot tell
    leased: bool


def live_workers(db: Db) -> set[int]:
    return {worker.id for worker in _busy_workers(db) if worker.leased and worker.alive is not False}


def recover(db: Db, own_id: int) -> None:
    """Make the jobs of dead and silent workers claimable again."""
    for worker in _busy_workers(db):
        if worker.id == own_id:
            continue
        if worker.alive is False:
            job_table.count_death(db, worker.id, "its worker died")
        elif not worker.leased and worker.alive is None:
            job_table.count_death(db, worker.id, "its worker fell silent", Verdict.EXPIRED)
        elif not worker.leased:
            # It is stopped or starved, but alive, so no mesh is to blame.
            job_table.expire(db, worker.id)


def _busy_workers(db: Db) -> list[_BusyWorker]:
    rows = db.execute(
        """SELECT id, lease_ends, host, pid_space, pid, started FROM worker
           WHERE id IN (SELECT worker_id FROM job WHERE state = ?)""",
        (JobState.RUNNING,),
    ).fetchall()
    return [_BusyWorker(key, Process(*process).is_alive(), ends > time.time()) for key, ends, *process in rows]
