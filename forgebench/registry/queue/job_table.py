"""Every change to the `job` table. Other modules read the table, and call these functions to change it.

    add ──▶ pending ──lease──▶ running ──finish──▶ done, failed, or pending with its next step
               ▲                  │
               └──────────────────┘ release, expire, count_death

A worker holds a job for as long as the job carries its token. A `+` before a column stops SQLite from choosing that
column's index, where another is far narrower.
"""

import secrets
import time
from collections.abc import Iterable
from typing import NamedTuple

from forgebench.registry.db.connection import IN_LIST, Db, as_list
from forgebench.registry.queue.states import JobState, Step, Verdict

DEATHS_TO_FAIL = 3

_UNHELD = "token = NULL, worker_id = NULL, claimed = NULL"
_AFRESH = f"state = '{JobState.PENDING}', cause = NULL, suspect = 0, solo_deaths = 0, {_UNHELD}"
_STATE_AFTER = {
    Verdict.GENERATED: JobState.DONE,
    Verdict.SCORED: JobState.DONE,
    Verdict.FAILED: JobState.FAILED,
    Verdict.CHANGED: JobState.PENDING,
}


class NewJob(NamedTuple):
    cell_id: int
    object_id: int
    protocol_id: int | None  # None for generation
    step: Step
    inputs: str = ""


def add(db: Db, jobs: Iterable[NewJob]) -> None:
    columns = ", ".join(NewJob._fields)
    query = f"INSERT INTO job ({columns}, state, suspect, solo_deaths) VALUES (?, ?, ?, ?, ?, ?, 0, 0)"
    db.executemany(query, [(*job, JobState.PENDING) for job in jobs])


def restart(db: Db, job_id: int, step: Step, inputs: str) -> None:
    """Queue a job for other inputs, taking it from any worker and forgetting its failures."""
    db.execute(f"UPDATE job SET step = ?, inputs = ?, {_AFRESH} WHERE id = ?", (step, inputs, job_id))


def retry(db: Db, cell_id: int, object_ids: Iterable[int], protocol_ids: Iterable[int]) -> int:
    """Queue the failed jobs of these protocols, and of generation, again. Return how many."""
    query = f"""UPDATE job SET {_AFRESH} WHERE cell_id = ? AND +state = ? AND object_id {IN_LIST}
                AND (protocol_id IS NULL OR protocol_id {IN_LIST})"""
    return db.execute(query, (cell_id, JobState.FAILED, as_list(object_ids), as_list(protocol_ids))).rowcount


def lease(db: Db, job_id: int, worker_id: int, step: Step, inputs: str = "") -> str:
    """Give a job to a worker, and return the token that its result must come with."""
    token = f"{time.time_ns():x}{secrets.token_hex(8)}"  # Tokens in time order keep the attempts' index compact.
    db.execute(
        "UPDATE job SET state = ?, token = ?, worker_id = ?, claimed = ?, step = ?, inputs = ? WHERE id = ?",
        (JobState.RUNNING, token, worker_id, time.time(), step, inputs, job_id),
    )
    return token


def finish(db: Db, job_id: int, verdict: Verdict, cause: str | None, provenance_id: int | None) -> int:
    """Close a held job, and return the id of its attempt."""
    attempt_id = _record_attempt(db, job_id, verdict, cause, provenance_id)
    if verdict is Verdict.PLACED:
        db.execute(f"UPDATE job SET step = ?, {_AFRESH} WHERE id = ?", (Step.SCORE, job_id))
    else:
        query = f"UPDATE job SET state = ?, cause = ?, {_UNHELD} WHERE id = ?"
        db.execute(query, (_STATE_AFTER[verdict], cause, job_id))
    return attempt_id


def release(db: Db, worker_id: int, tokens: Iterable[str] | None = None) -> None:
    """Hand back some of a worker's jobs, or all, and blame none."""
    query = f"UPDATE job SET state = ?, {_UNHELD} WHERE worker_id = ?"
    if tokens is None:
        db.execute(query, (JobState.PENDING, worker_id))
    else:
        db.execute(f"{query} AND token {IN_LIST}", (JobState.PENDING, worker_id, as_list(tokens)))


def expire(db: Db, worker_id: int) -> None:
    """Let others claim a worker's jobs. The tokens stay, so it may still finish a job until another takes it."""
    query = "UPDATE job SET state = ? WHERE worker_id = ? AND +state = ?"
    db.execute(query, (JobState.PENDING, worker_id, JobState.RUNNING))


def resume(db: Db, worker_id: int) -> None:
    """Give a worker back the expired jobs that nobody took. Its silence turned out not to be a death."""
    db.execute(
        """UPDATE job SET state = :running, cause = NULL, solo_deaths = max(0, solo_deaths - 1)
           WHERE worker_id = :worker AND +state != :running""",
        {"running": JobState.RUNNING, "worker": worker_id},
    )


def count_death(db: Db, worker_id: int, cause: str, verdict: Verdict = Verdict.DIED) -> dict[int, str]:
    """Make each job that the worker held run alone from now on. Return the cause of any that has now failed, by id.

    With `Verdict.EXPIRED` the death is only presumed, so the tokens stay.
    """
    revoke = f", {_UNHELD}" if verdict is Verdict.DIED else ""
    # A generator runs its model in a child process, and tells one object's crash from another's by itself.
    query = f"UPDATE job SET state = ? {revoke} WHERE worker_id = ? AND step = ?"
    db.execute(query, (JobState.PENDING, worker_id, Step.GENERATE))
    query = "SELECT id, solo_deaths FROM job WHERE worker_id = ? AND +state = ?"
    held, failures = db.execute(query, (worker_id, JobState.RUNNING)).fetchall(), {}
    for job_id, deaths in held:
        _record_attempt(db, job_id, verdict, cause)
        deaths += len(held) == 1
        if deaths >= DEATHS_TO_FAIL:
            failures[job_id] = f"killed its worker {deaths} times while running alone (last time: {cause})"
        db.execute(
            f"UPDATE job SET state = ?, cause = ?, suspect = 1, solo_deaths = ? {revoke} WHERE id = ?",
            (JobState.FAILED if job_id in failures else JobState.PENDING, failures.get(job_id), deaths, job_id),
        )
    return failures


def drop(db: Db, job_ids: Iterable[int]) -> None:
    db.executemany("DELETE FROM job WHERE id = ?", [(job_id,) for job_id in job_ids])


def drop_cell(db: Db, cell_id: int) -> None:
    db.execute("DELETE FROM job WHERE cell_id = ?", (cell_id,))


def drop_scoring(
    db: Db, cell_id: int, protocol_id: int | None, object_ids: Iterable[int] | None = None, keep_done: bool = False
) -> int:
    """Delete a cell's jobs under one protocol, and return how many. A protocol that has no id has no jobs."""
    query, values = "DELETE FROM job WHERE cell_id = ? AND protocol_id = ?", list[object]((cell_id, protocol_id))
    if object_ids is not None:
        query, values = f"{query} AND object_id {IN_LIST}", [*values, as_list(object_ids)]
    if keep_done:
        query, values = f"{query} AND +state != ?", [*values, JobState.DONE]
    return db.execute(query, values).rowcount


def drop_generation(db: Db, cell_id: int) -> None:
    db.execute("DELETE FROM job WHERE cell_id = ? AND protocol_id IS NULL", (cell_id,))


def _record_attempt(db: Db, job_id: int, verdict: Verdict, cause: str | None, provenance_id: int | None = None) -> int:
    cursor = db.execute(
        """INSERT INTO attempt (token, cell_id, object_id, protocol_id, step, host, pid, started,
                                provenance_id, outcome, cause, finished, signature)
           SELECT token, cell_id, object_id, protocol_id, step, host, pid, claimed, ?, ?, ?, ?, signature
           FROM job JOIN worker ON worker.id = worker_id LEFT JOIN protocol ON protocol.id = protocol_id
           WHERE job.id = ?""",
        (provenance_id, verdict, cause, time.time(), job_id),
    )
    return cursor.lastrowid or 0
