"""Noticing that a method's definition is no longer the one that made its meshes, which must not take its label."""

import json
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.generators.command import locate_checkpoints
from forgebench.generators.definitions import definition_of
from forgebench.generators.origin import differences, recipe
from forgebench.registry.catalog import Cell, Run, list_cells, read_cells, save_run
from forgebench.registry.db.connection import Registry
from forgebench.registry.files.stamps import stamp_of, written_at
from forgebench.registry.state.holds import HoldCause, set_hold, stored_hold
from forgebench.workflows.generate.destination import in_words


def notice_recipe(
    registry: Registry, cell: Cell, read_checkpoints: bool = True, renamed: bool = False, record: bool = True
) -> str | None:
    """Hold a generated cell whose definition has changed, or release it. Return how its meshes differ, if they do.

    Checkpoints that this machine lacks count as unchanged, unless they were `renamed` or the cell is held already.
    """
    run, definition = cell.run, definition_of(cell)
    if run is None or run.driver is None or not (definition.driver or definition.command):
        return None
    with registry.reading() as db:
        held = stored_hold(db, run.id, HoldCause.OTHER_RECIPE)
    try:
        parts = _differing_parts(run, recipe(definition, read_checkpoints or renamed or bool(held)))
    except InputError:
        if held:
            return held
        parts = _differing_parts(run, recipe(definition, hash_checkpoints=False)) + ["checkpoints"] * renamed
    detail = f"its meshes were made with {in_words(parts)} than the study now names" if parts else None
    if record and detail != held:
        with registry.writing() as db:
            set_hold(db, run.id, HoldCause.OTHER_RECIPE, detail)
    return detail


def notice_recipes(registry: Registry, earlier: list[Cell]) -> dict[str, str]:
    """Look at every generated cell once a study is added. `earlier` are the cells as they were before it."""
    before, found = {cell.id: cell for cell in earlier}, {}
    for cell in list_cells(registry):
        if cell.run and cell.run.driver and cell.id in before:
            now = definition_of(cell)
            # Checkpoints run to gigabytes, so they are read only on some sign of a change.
            renamed = list(definition_of(before[cell.id]).checkpoints) != list(now.checkpoints)
            stamps = [stamp_of(each) for each in locate_checkpoints(now) if isinstance(each, Path)]
            written = any(stamp and written_at(stamp) > cell.run.created for stamp in stamps)
            if detail := notice_recipe(registry, cell, written, renamed):
                found[cell.words] = detail
    return found


def accept_recipe(registry: Registry, cell: Cell, accepted: dict[str, Any]) -> None:
    """Let a run's meshes stand under another recipe than the one that made them."""
    with registry.writing() as db:
        if (run := read_cells(db, [cell.id])[0].run) and run.driver:
            save_run(db, run.but(accepted_recipe=json.dumps(accepted)))
            set_hold(db, run.id, HoldCause.OTHER_RECIPE, None)


def _differing_parts(run: Run, wanted: dict[str, Any]) -> list[str]:
    """A checkout that has merely moved makes the same meshes, so its folder is not compared."""
    known = [made_by for made_by in (run.driver, run.accepted_recipe) if made_by]
    return min(([part for part in differences(made_by, wanted) if part != "workdir"] for made_by in known), key=len)
