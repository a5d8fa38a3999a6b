"""`forge todo`: the meshes that each cell lacks, as a matrix and as files."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.table import Table

from forgebench.errors import InputError
from forgebench.formats.dataset.lists import read_object_list
from forgebench.formats.files import read_json, read_text
from forgebench.formats.outputs import OutputFile, write_together
from forgebench.generators.command import require_defined
from forgebench.generators.definitions import definition_of
from forgebench.generators.origin import recipe
from forgebench.generators.staging import object_list, selection
from forgebench.registry.catalog import Cell
from forgebench.registry.db.connection import Registry
from forgebench.registry.queue.generation import generation_states
from forgebench.registry.queue.states import JobState
from forgebench.registry.state.cells import CellState, cell_states
from forgebench.report.output.text import plain
from forgebench.workflows.generate.destination import file_word, generate_command, refusal, require_inputs


@dataclass(frozen=True)
class Todo:
    cell: Cell
    missing: list[str]
    n_expected: int
    n_unscored: int  # of the objects that have a mesh
    running: list[str]
    failed: dict[str, str | None]  # missing objects whose generation failed, with the cause
    placement: str
    command: str | None  # None when nothing is missing
    obstacle: str | None  # what the command would be refused for

    @property
    def stem(self) -> str:
        return "_".join(["missing", *map(file_word, (self.cell.method, self.cell.dataset.name, self.cell.setting))])

    def as_json(self) -> dict[str, Any]:
        return {
            "dataset": self.cell.dataset.name,
            "setting": self.cell.setting,
            "method": self.cell.method,
            "n_expected": self.n_expected,
            "n_existing": self.n_expected - len(self.missing),
            "n_missing": len(self.missing),
            "missing": self.missing,
            "running": self.running,
            "failed": self.failed,
            "placement": self.placement,
            "command": self.command,
            "obstacle": self.obstacle,
        }


def find_todo(
    registry: Registry,
    dataset: str | None = None,
    setting: str | None = None,
    method: str | None = None,
    anew: bool = False,
) -> list[Todo]:
    """Give an entry for each cell, complete or not, in row order. With `anew`, plan for runs that start empty."""
    states = cell_states(registry, dataset, setting, method)
    return [_todo(registry, state, anew) for state in states if not state.cell.is_ceiling]


def _todo(registry: Registry, state: CellState, anew: bool) -> Todo:
    cell = replace(state.cell, run=None) if anew else state.cell
    missing, n_expected = state.expected if anew else state.missing, len(state.expected)
    definition = definition_of(cell)
    jobs = generation_states(registry, cell) if missing and cell.run else {}
    command = obstacle = None
    if missing:
        command = generate_command(cell, *["--all"] * anew, "--db", registry.path)
        try:
            require_inputs(cell)
            require_defined(definition)
        except InputError as error:
            obstacle = str(error)
        if not obstacle and cell.run and len(missing) < n_expected:
            refused = refusal(cell, cell.run, definition, recipe(definition, hash_checkpoints=False))
            obstacle = refused and f"{cell.words}: {refused}"
    return Todo(
        cell,
        missing,
        n_expected,
        n_unscored=0 if anew else n_expected - len(missing) - len(state.scored),
        running=[name for name, job in jobs.items() if job.state is JobState.RUNNING],
        failed={name: job.cause for name, job in jobs.items() if job.state is JobState.FAILED},
        placement=cell.run.placement if cell.run else definition.placement,
        command=command,
        obstacle=obstacle,
    )


def summary(todos: list[Todo]) -> dict[str, Any]:
    return {"n_missing": sum(len(todo.missing) for todo in todos), "cells": [todo.as_json() for todo in todos]}


def matrix(todos: list[Todo]) -> Table:
    """A row for each method, and a column for each dataset and setting."""
    entries = {(todo.cell.method, todo.cell.dataset.name, todo.cell.setting): _entry(todo) for todo in todos}
    order = sorted(todos, key=lambda todo: (todo.cell.dataset.id, todo.cell.dataset.setting_order(todo.cell.setting)))
    columns = dict.fromkeys((todo.cell.dataset.name, todo.cell.setting) for todo in order)
    table = Table(box=None, pad_edge=False)
    for heading in ["method", *map(" ".join, columns)]:
        table.add_column(plain(heading), overflow="fold")
    for method in dict.fromkeys(todo.cell.method for todo in todos):
        table.add_row(plain(method), *(plain(entries.get((method, *column), "-")) for column in columns))
    return table


def _entry(todo: Todo) -> str:
    if not todo.missing:
        return f"{todo.n_unscored} to score" if todo.n_unscored else "done"
    counts = {"running": len(todo.running), "failed": len(todo.failed)}
    details = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    return f"{len(todo.missing)}/{todo.n_expected} missing" + (f" ({details})" if details else "")


def write_todo(todos: list[Todo], out: Path, force: bool = False) -> None:
    """Write three files for each cell that lacks meshes, and remove those of a cell that no longer does."""
    owners: dict[str, Cell] = {}
    for todo in todos:
        if (other := owners.setdefault(todo.stem, todo.cell)) is not todo.cell:
            raise InputError(f"{other.words} and {todo.cell.words} would share {todo.stem}.txt; name one dataset")
    contents = {OutputFile(out / "SUMMARY.json", force, _is_summary): _json(summary(todos))}
    outdated = []
    for todo in todos:
        listing, chosen, record = files = _cell_files(out, todo.stem, force)
        if todo.missing:
            folder = definition_of(todo.cell).inputs or todo.cell.dataset.sources.get("exp")
            exp = Path(folder) if folder else None
            contents[listing], contents[chosen] = object_list(todo.missing), selection(exp, todo.missing)
            contents[record] = _json(todo.as_json())
        else:
            outdated += files
    write_together(contents)
    for file in outdated:
        file.remove()


def _cell_files(out: Path, stem: str, force: bool) -> list[OutputFile]:
    """Name a cell's two lists and, last, its record. An earlier list is ours if it holds what the record says."""
    record = out / f"{stem}.json"

    def missing() -> list[str]:
        return read_json(record)["missing"]

    return [
        OutputFile(out / f"{stem}.txt", force, lambda path: read_text(path) == object_list(missing())),
        OutputFile(out / f"{stem}.selection.json", force, lambda path: {*read_object_list(path)} == {*missing()}),
        OutputFile(record, force, lambda path: {"missing", "n_existing", "obstacle"} <= read_json(path).keys()),
    ]


def _is_summary(path: Path) -> bool:
    return read_json(path).keys() >= {"n_missing", "cells"}


def _json(data: dict[str, Any]) -> str:
    return json.dumps(data, indent=1) + "\n"
