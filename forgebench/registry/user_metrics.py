"""The metrics that study files have defined. The registry hashes their files, and never runs them."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sqlmodel import col, select

from forgebench.errors import InputError
from forgebench.formats.hashing import sha256_file
from forgebench.metrics.declaration import Better, Input
from forgebench.metrics.user import UserMetric
from forgebench.registry.db import orm
from forgebench.registry.db.connection import Db
from forgebench.registry.db.schema.catalogue import StoredUserMetric

_ROWS = select(StoredUserMetric).order_by(col(StoredUserMetric.name))


def read_user_metrics(db: Db) -> tuple[UserMetric, ...]:
    return tuple(map(_metric, _rows(db)))


def save_user_metric(db: Db, metric: UserMetric, updated: float | None = None) -> None:
    orm.save(
        db, StoredUserMetric, {"name": metric.name}, computed_on=metric.on, better=metric.better,
        function=metric.function, sha256=metric.sha256, path=metric.path, updated=updated or time.time(),
    )  # fmt: skip


def edited_metrics(db: Db) -> list[UserMetric]:
    """List the metrics whose files have new contents, as they now are. With its file gone, a metric stays as it was."""
    edited = []
    for metric in read_user_metrics(db):
        with suppress(InputError, OSError):
            path = Path(metric.path) if metric.path else None
            if path and path.is_file() and (sha256 := sha256_file(path)) != metric.sha256:
                edited.append(replace(metric, sha256=sha256))
    return edited


def merge_user_metrics(db: Db, source: Db, source_name: str) -> list[str]:
    """Take in another registry's definitions without their paths, and return a note for each that differs from ours."""
    ours, notes = {row.name: row for row in _rows(db)}, []
    for row in _rows(source):
        own, theirs = ours.get(row.name), replace(_metric(row), path=None)
        take = own is None or (own.path is None and own.updated < row.updated)
        if take:
            save_user_metric(db, theirs, row.updated)
        if own and replace(_metric(own), path=None) != theirs:
            notes.append(
                f"the metric {row.name} is another function in {source_name}; the values are kept apart, and those of "
                f"{source_name if take else 'this registry'}'s function are shown"
            )
    return notes


def _rows(db: Db) -> list[StoredUserMetric]:
    with orm.session(db) as session:
        return list(session.exec(_ROWS))


def _metric(row: StoredUserMetric) -> UserMetric:
    return UserMetric(row.name, Input(row.computed_on), Better(row.better), row.function, row.sha256, row.path)
