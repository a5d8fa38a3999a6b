"""Where an object stands in a cell. It is worked out from today's hashes, and never stored."""

from enum import StrEnum


class ObjectStatus(StrEnum):
    SCORED = "scored"  # It has every value that the protocol asks for.
    MISSING = "missing"  # The run has no prediction for it.
    PENDING = "pending"  # It waits to be placed or scored.
    RUNNING = "running"  # A live worker holds its job.
    FAILED = "failed"  # Its files cannot be scored.
    STALE = "stale"  # It had a score, and an input or a metric has changed since.
    HELD = "held"  # It is scored, but a doubt about its run keeps the numbers back.
