"""The queue as commands see it: filling it, counting it, and sending jobs round again."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from forgebench.errors import InputError
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import Cell, get_dataset, list_cells, object_ids
from forgebench.registry.db.connection import IN_LIST, Db, Registry, as_list
from forgebench.registry.files.refresh import notice_side_files
from forgebench.registry.protocol_rows import known_protocol_id, read_protocols
from forgebench.registry.queue import job_table
from forgebench.registry.queue.planning import plan
from forgebench.registry.queue.selection import EVERY_JOB, JobSelection
from forgebench.registry.queue.states import JobState
from forgebench.registry.state.cells import by_dataset, current_cells
from forgebench.registry.state.values import ProtocolKeys, retire_metrics


class QueueCounts(NamedTuple):
    pending: int
    running: int
    failed: int
    done: int
    workers: int  # that are running jobs


def queue_work(registry: Registry, overrides: Sequence[str] = (), dataset: str | None = None) -> list[Protocol]:
    """Queue all that is not scored, and return the protocols with work left: with `overrides`, that variant's alone."""
    cells = current_cells(registry, dataset, overrides=overrides)
    for group in by_dataset(cells):
        notice_side_files(registry, group[0].dataset)
        with registry.writing() as db:
            # A variant that this machine turns out unable to run must not stop the next plain `forge claim`.
            plan(db, list_cells(registry, group[0].dataset.name), overrides, standing=not overrides)
    if not overrides and dataset is None:
        return pending_protocols(registry)
    asked = {cell.dataset.variant(overrides) for cell in cells}
    return [protocol for protocol in _with_work(registry, standing=False) if protocol in asked]


def pending_protocols(registry: Registry) -> list[Protocol]:
    """The standing protocols of this revision that have jobs pending or running."""
    return _with_work(registry, standing=True)


def _with_work(registry: Registry, standing: bool) -> list[Protocol]:
    query = f"""SELECT 1 FROM protocol JOIN job ON protocol_id = protocol.id
                WHERE protocol.id = ? AND standing >= ?
                AND state IN ('{JobState.PENDING}', '{JobState.RUNNING}') LIMIT 1"""
    with registry.reading() as db:
        return [
            protocol for key, protocol in read_protocols(db).items() if db.execute(query, (key, standing)).fetchone()
        ]


def queue_counts(
    registry: Registry, protocols: Iterable[Protocol] | None = None, selection: JobSelection = EVERY_JOB
) -> QueueCounts:
    with registry.reading() as db:
        ids = as_list(read_protocols(db) if protocols is None else [known_protocol_id(db, each) for each in protocols])
        scope = f"FROM job WHERE state = ? AND protocol_id {IN_LIST} AND {selection.condition}"
        values = (ids, *selection.values)
        counts = {
            state.value: db.execute(f"SELECT count(*) {scope}", (state, *values)).fetchone()[0] for state in JobState
        }
        (workers,) = db.execute(f"SELECT count(DISTINCT worker_id) {scope}", (JobState.RUNNING, *values)).fetchone()
        return QueueCounts(**counts, workers=workers)


def retry(
    registry: Registry,
    dataset: str | None = None,
    setting: str | None = None,
    method: str | None = None,
    objects: Sequence[str] = (),
) -> int:
    """Queue failed jobs again, of every variant and of generation too. Returns how many."""
    cells = current_cells(registry, dataset, setting, method)
    with registry.writing() as db:
        protocols = read_protocols(db)
        return sum(job_table.retry(db, cell.id, _chosen(db, cell, objects), protocols) for cell in cells)


def rescore(
    registry: Registry,
    dataset: str | None = None,
    setting: str | None = None,
    method: str | None = None,
    objects: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> int:
    """Set the scores aside as history and queue the objects again. Returns how many are now queued.

    A variant sets aside no value that it shares with the dataset's own protocol. It queues what it lacks.
    """
    cells, queued = current_cells(registry, dataset, setting, method, overrides), 0
    with registry.writing() as db:
        for cell in cells:
            protocol, chosen = cell.dataset.variant(overrides), _chosen(db, cell, objects)
            metric_ids = set(ProtocolKeys(db, protocol).ids.values())
            if protocol != cell.dataset.protocol:
                metric_ids -= set(ProtocolKeys(db, cell.dataset.protocol).ids.values())
            retire_metrics(db, cell.id, chosen, metric_ids)
            job_table.drop_scoring(db, cell.id, known_protocol_id(db, protocol), chosen)
            plan(db, [cell], overrides, chosen if objects else None)
            query = f"SELECT count(*) FROM job WHERE cell_id = ? AND protocol_id = ? AND object_id {IN_LIST}"
            queued += db.execute(query, (cell.id, known_protocol_id(db, protocol), as_list(chosen))).fetchone()[0]
    return queued


def cancel(
    registry: Registry,
    dataset: str,
    setting: str | None,
    method: str | None,
    objects: Sequence[str],
    overrides: Sequence[str],
) -> int:
    """Take a variant's waiting jobs off the queue, and return how many. What it has scored is kept."""
    with registry.writing() as db:
        chosen = get_dataset(registry, dataset)
        if (protocol := chosen.variant(overrides)) == chosen.protocol:
            raise InputError("--cancel needs the --set flags of a variant; a dataset's own protocol is always due")
        key, cells = known_protocol_id(db, protocol), list_cells(registry, dataset, setting, method)
        return sum(
            job_table.drop_scoring(db, cell.id, key, _chosen(db, cell, objects), keep_done=True) for cell in cells
        )


def _chosen(db: Db, cell: Cell, objects: Sequence[str]) -> list[int]:
    return list(object_ids(db, cell.dataset, objects or None).values())
