"""The words that the queue stores: where a job stands, what it does next, and what came of an attempt."""

from enum import StrEnum


class JobState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    FAILED = "failed"
    DONE = "done"


class Step(StrEnum):
    GENERATE = "generate"
    PLACE = "place"
    SCORE = "score"


class Verdict(StrEnum):
    """What came of one attempt at a job."""

    GENERATED = "generated"
    PLACED = "placed"
    SCORED = "scored"
    FAILED = "failed"
    CHANGED = "changed"  # A file changed under the worker, so the job runs again.
    DIED = "died"  # The worker's process ended.
    EXPIRED = "expired"  # A worker on another host stopped renewing its lease.
    LOST = "lost"  # The job had been taken from the worker. This one is reported, and never stored.
