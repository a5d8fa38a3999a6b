"""Keeping the job table in step with what the gate says is due."""

from collections.abc import Collection, Iterable, Sequence

from forgebench.registry.catalog import Cell
from forgebench.registry.db.connection import IN_LIST, Db, as_list
from forgebench.registry.protocol_rows import protocol_id, read_protocols
from forgebench.registry.queue import job_table
from forgebench.registry.queue.states import JobState
from forgebench.registry.state.gate import Gate, ObjectState


def plan(
    db: Db,
    cells: Iterable[Cell],
    overrides: Sequence[str] = (),
    object_ids: Collection[int] | None = None,
    standing: bool = True,
) -> None:
    """Queue what the variant lacks. Jobs already queued under other variants follow their changed inputs too."""
    known = read_protocols(db)
    gates: dict[tuple[int, int], Gate] = {}
    for cell in cells:
        asked = cell.dataset.variant(overrides)
        query = "SELECT DISTINCT protocol_id FROM job WHERE cell_id = ? AND +state != ?"
        protocols = {key: known[key] for (key,) in db.execute(query, (cell.id, JobState.DONE)) if key in known}
        for key, protocol in (protocols | {protocol_id(db, asked, standing): asked}).items():
            if (cell.dataset.id, key) not in gates:
                gates[cell.dataset.id, key] = Gate(db, cell, protocol, object_ids)
            gates[cell.dataset.id, key].keys.register_variant(db, cell.id)
            states = gates[cell.dataset.id, key].assess(cell)
            _update_jobs(db, cell, key, states, add=protocol == asked)


def _update_jobs(db: Db, cell: Cell, protocol: int, states: dict[int, ObjectState], add: bool) -> None:
    query = (
        f"SELECT object_id, id, state, inputs FROM job WHERE cell_id = ? AND protocol_id = ? AND object_id {IN_LIST}"
    )
    jobs = {key: job for key, *job in db.execute(query, (cell.id, protocol, as_list(states)))}
    new, needless = [], []
    for object_id, state in states.items():
        job_id, job_state, inputs = jobs.get(object_id, (None, JobState.DONE, ""))
        if state.step is None:
            if job_state != JobState.DONE:
                needless.append(job_id)
        elif job_id is None:
            if add:
                new.append(job_table.NewJob(cell.id, object_id, protocol, state.step, state.inputs))
        elif add if job_state == JobState.DONE else inputs != state.inputs:
            job_table.restart(db, job_id, state.step, state.inputs)
    job_table.drop(db, needless)
    job_table.add(db, new)
