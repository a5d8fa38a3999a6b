"""Declaring that a method failed on some objects, and taking that back."""

from collections.abc import Sequence

from forgebench.errors import InputError
from forgebench.registry.catalog import object_ids
from forgebench.registry.db.connection import IN_LIST, Registry, as_list, put
from forgebench.registry.ingest.artifacts import artifact_hashes
from forgebench.registry.queue.planning import plan
from forgebench.registry.state.cells import CellState, cell_state
from forgebench.registry.wording import listing


def declare_failures(
    registry: Registry, dataset: str, setting: str, method: str, names: Sequence[str], reason: str
) -> CellState:
    """Queue the objects to be scored as empty predictions. One that has a score is refused, and then none is."""
    if not reason.strip():
        raise InputError("say why the method failed, with --reason TEXT")
    state = cell_state(registry, dataset, setting, method)
    cell, run = state.cell, state.cell.run
    if run is None or run.pred_is_gt:
        raise InputError(f"{cell.words} has no folder of predictions; register one with `forge add meshes`")
    with registry.writing() as db:
        ids, hashes = object_ids(db, cell.dataset, names), artifact_hashes(db, run)
        if scored := [name for name in ids if state.objects[name].result_ids and not state.objects[name].failure]:
            raise InputError(f"{cell.words} has a scored prediction of {listing(scored)}, so the method did not fail")
        rows = [{"object_id": key, "unusable_sha256": hashes.get(key)} for key in ids.values()]
        put(db, "failure", [row | {"run_id": run.id, "reason": reason.strip()} for row in rows])
        plan(db, [cell], object_ids=list(ids.values()))
    return cell_state(registry, dataset, setting, cell.method)


def undo_failures(registry: Registry, dataset: str, setting: str, method: str, names: Sequence[str]) -> CellState:
    state = cell_state(registry, dataset, setting, method)
    cell = state.cell
    with registry.writing() as db:
        ids = object_ids(db, cell.dataset, names)
        if others := [name for name in ids if not state.objects[name].failure]:
            raise InputError(f"{cell.words} has no declared failure on {listing(others)}")
        assert cell.run
        db.execute(
            f"DELETE FROM failure WHERE run_id = ? AND object_id {IN_LIST}", (cell.run.id, as_list(ids.values()))
        )
        plan(db, [cell], object_ids=list(ids.values()))
    return cell_state(registry, dataset, setting, cell.method)
