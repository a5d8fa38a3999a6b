"""What becomes of the jobs of a worker that died or fell silent."""

import time

from forgebench.registry.db.connection import Db
from forgebench.registry.db.hosts import Process
from forgebench.registry.queue.outcomes import record_attempt
from forgebench.registry.queue.planning import UNHELD

DEATHS_TO_FAIL = 3


def _holders(db: Db) -> list[tuple[int, bool | None, bool]]:
    """Each worker that is running jobs: its id, whether it is alive (None if unknown), and whether its lease holds."""
    rows = db.execute(
        """SELECT id, lease_ends, host, pid_space, pid, started FROM worker
           WHERE id IN (SELECT worker_id FROM job WHERE state = 'running')"""
    )
    return [(key, Process(*process).is_alive(), ends > time.time()) for key, ends, *process in rows.fetchall()]


def live_workers(db: Db) -> set[int]:
    return {key for key, alive, leased in _holders(db) if leased and alive is not False}


def recover(db: Db, own_id: int) -> None:
    """Expiry only makes a job claimable: its token stays, so the holder may still write until another claims it."""
    for key, alive, leased in _holders(db):
        if key == own_id:
            continue
        if alive is False:
            count_death(db, key, "its worker died")
        elif not leased and alive is None:
            count_death(db, key, "its worker fell silent", revoke=False)
        elif not leased:
            # Stopped or starved, but alive, so no mesh is to blame.
            db.execute("UPDATE job SET state = 'pending' WHERE worker_id = ? AND +state = 'running'", (key,))


def count_death(db: Db, worker_id: int, cause: str, revoke: bool = True) -> dict[int, str]:
    """Every job that it held runs alone from now on. Returns the cause for one that has now failed."""
    # A generator runs its model in a child process, and tells one object's crash from another's by itself.
    generating = f"UPDATE job SET state = 'pending' {f', {UNHELD}' * revoke} WHERE worker_id = ? AND step = 'generate'"
    db.execute(generating, (worker_id,))
    held = db.execute("SELECT id, solo_deaths FROM job WHERE worker_id = ? AND +state = 'running'", (worker_id,))
    jobs, failures = held.fetchall(), {}
    for job_id, deaths in jobs:
        record_attempt(db, job_id, "died" if revoke else "expired", cause)
        deaths += len(jobs) == 1
        if deaths >= DEATHS_TO_FAIL:
            failures[job_id] = f"killed its worker {deaths} times while running alone (last time: {cause})"
        db.execute(
            f"UPDATE job SET state = ?, cause = ?, suspect = 1, solo_deaths = ? {f', {UNHELD}' * revoke} WHERE id = ?",
            ("failed" if job_id in failures else "pending", failures.get(job_id), deaths, job_id),
        )
    return failures
