"""Objects that a method is declared to have failed on. Each counts as an empty prediction."""

from collections.abc import Mapping
from typing import NamedTuple

from forgebench.registry.catalog import Run
from forgebench.registry.db.connection import Db

EMPTY = "empty"  # the kind of such a prediction, and what its scores have in place of a file's hash
FAILED_MEANING = "failed: the method made nothing usable for the object, which is scored as an empty prediction."


class Failure(NamedTuple):
    reason: str
    unusable_sha256: str | None


def read_failures(db: Db, run: Run) -> dict[int, Failure]:
    query = "SELECT object_id, reason, unusable_sha256 FROM failure WHERE run_id = ?"
    return {object_id: Failure(*failure) for object_id, *failure in db.execute(query, (run.id,))}


def standing_failures(failures: Mapping[int, Failure], hashes: Mapping[int, str | None]) -> dict[int, str]:
    """Give the reason for each failure that no later prediction supersedes. `hashes` are the run's, by object id."""
    return {
        key: failure.reason
        for key, failure in failures.items()
        if hashes.get(key, failure.unusable_sha256) == failure.unusable_sha256
    }


def failed_note(count: int) -> str:
    """Write what follows a number of objects."""
    return f" ({count} failed)" if count else ""
