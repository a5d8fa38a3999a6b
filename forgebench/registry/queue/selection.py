"""The part of the queue that one `forge claim` works on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import Cell
from forgebench.registry.db.connection import IN_LIST, Db, as_list
from forgebench.registry.protocol_rows import known_protocol_id
from forgebench.registry.queue.states import JobState


class JobSelection(NamedTuple):
    """A condition on the `job` table, with the values of its parameters."""

    condition: str = "1"
    values: tuple[str, ...] = ()


EVERY_JOB = JobSelection()


def select_jobs(db: Db, cells: Sequence[Cell], protocols: Iterable[Protocol], limit: int | None) -> JobSelection:
    """Select the cells' jobs: all, or those of each cell's next `limit` objects. Excluded objects come last."""
    if limit is None:
        return JobSelection(f"+cell_id {IN_LIST}", (as_list(cell.id for cell in cells),))
    waiting = f"cell_id = ? AND +state = '{JobState.PENDING}' AND protocol_id {IN_LIST}"
    query = f"""SELECT id FROM job WHERE {waiting} AND object_id IN (
                    SELECT id FROM object WHERE id IN (SELECT object_id FROM job WHERE {waiting})
                    ORDER BY exclusion IS NOT NULL, name LIMIT ?)"""
    keys = as_list(known_protocol_id(db, protocol) for protocol in protocols)
    # A job keeps its id from placing to scoring, so the selection covers both.
    ids = [key for cell in cells for (key,) in db.execute(query, (cell.id, keys, cell.id, keys, limit))]
    return JobSelection(f"+id {IN_LIST}", (as_list(ids),))
