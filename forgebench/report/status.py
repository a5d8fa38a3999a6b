"""The method × (dataset, setting) grid, and for each unfinished cell the command that moves it forward."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from forgebench.registry.catalog import Dataset
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.failures import failed_note
from forgebench.registry.state.statuses import ObjectStatus
from forgebench.registry.wording import counted, excluded_note
from forgebench.report.advice import RESCORE, doubts, next_steps, obstacles
from forgebench.report.holds import hold_reason
from forgebench.report.output.text import command, console, plain

_STYLES: dict[str, str] = {
    ObjectStatus.MISSING: "magenta",
    ObjectStatus.PENDING: "yellow",
    ObjectStatus.RUNNING: "cyan",
    ObjectStatus.FAILED: "red",
    ObjectStatus.STALE: "yellow",
    ObjectStatus.HELD: "red",
}


def print_status(
    states: Sequence[CellState], overrides: Sequence[str] = (), datasets: Sequence[Dataset] = (), suffix: str = ""
) -> None:
    """Any of `datasets` that has no cell yet is named too. `suffix` ends each advised command, as `--db PATH` may."""
    terminal = console()
    if states:
        terminal.print(_grid(states))
    lines = [plain(line, "dim") for line in _dataset_lines(states)]
    for state in states:
        if findings := [*obstacles(state, overrides), *doubts(state, overrides)]:
            lines += [Text(), plain(f"{state.cell.dataset.name} {state.cell.setting} {state.cell.method}", "bold")]
        for finding in findings:
            lines += [plain(f"  {finding.text}"), *[plain(f"    {detail}") for detail in finding.details]]
            lines += [plain(f"    {finding.remedy}{suffix}", "cyan")] if finding.remedy else []
    with_cells = {state.cell.dataset.name for state in states}
    for dataset in (dataset for dataset in datasets if dataset.name not in with_cells):
        setting = "test" if dataset.has_scenes else (*dataset.settings, "SETTING")[0]
        adding = command("add", "meshes", dataset.name, setting, "METHOD", "DIR")
        lines.append(plain(f"{dataset.name} has no cells yet: {adding}{suffix}"))
    if not states and not datasets:
        lines.append(plain("nothing is registered yet: forge eval, or forge add dataset NAME --gt DIR, or --exp DIR"))
    # Unwrapped, so that a command can be copied whole.
    terminal.print(Text("\n").join(lines), soft_wrap=True)


def status_json(states: Sequence[CellState], overrides: Sequence[str] = (), suffix: str = "") -> dict[str, Any]:
    datasets = {
        state.cell.dataset.name: {"signature": state.protocol.signature, **vars(state.dataset_summary)}
        for state in states
    }
    final = bool(states) and all(state.final for state in states)
    return {"final": final, "datasets": datasets, "cells": [_cell_json(state, overrides, suffix) for state in states]}


def _cell_json(state: CellState, overrides: Sequence[str], suffix: str) -> dict[str, Any]:
    cell = state.cell
    return {
        "dataset": cell.dataset.name,
        "setting": cell.setting,
        "method": cell.method,
        "label": cell.label,
        "placement": cell.source,
        "final": state.final,
        "n_expected": len(state.expected),
        **{f"n_{name}": len(state.by_state[name]) for name in ObjectStatus},
        **{f"{name}_objects": state.by_state[name] for name in ObjectStatus if name is not ObjectStatus.SCORED},
        "count": state.count,
        "declared_failures": state.failures,
        "excluded_objects": state.excluded,
        "causes": {name: each.detail for name, each in state.objects.items() if each.detail},
        "holds": {hold.cause: hold_reason(hold) for hold in state.holds},
        "absent_folders": cell.absent_folders,
        "flags": state.flags,
        "next": [step + suffix for step in next_steps(state, overrides)],
    }


def _grid(states: Sequence[CellState]) -> Table:
    in_order = sorted(
        states, key=lambda state: (state.cell.dataset.id, state.cell.dataset.setting_order(state.cell.setting))
    )
    columns = dict.fromkeys((state.cell.dataset.name, state.cell.setting) for state in in_order)
    rows: dict[tuple[str, str], dict[tuple[str, str], CellState]] = defaultdict(dict)
    for state in states:
        rows[state.cell.method, state.cell.label][state.cell.dataset.name, state.cell.setting] = state
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in ["method", *map(" ".join, columns)]:
        grid.add_column(plain(heading), overflow="fold")
    for (_, label), row in rows.items():
        grid.add_row(plain(label), *[_entry(row[column]) if column in row else Text("-", "dim") for column in columns])
    return grid


def _entry(state: CellState) -> Text:
    entry = Text()
    entry.append(f"{len(state.scored)}/{len(state.expected)}" + " final" * state.final, "green" * state.final)
    entry.append(failed_note(len(state.failures)))
    counts: dict[str, int] = {name: len(names) for name, names in state.by_state.items()}
    counts[RESCORE] = sum((state.objects[name].detail or "").startswith(RESCORE) for name in state.stale)
    counts[ObjectStatus.STALE] -= counts[RESCORE]
    for name, style in (_STYLES | {RESCORE: "yellow"}).items():
        if count := counts[name]:
            entry.append(f", {count} {name}", style)
    if count := len(state.flags.get("other_frame", ())):
        entry.append(f", {count} in another frame", "red")
    return entry


def _dataset_lines(states: Sequence[CellState]) -> Iterator[str]:
    examples = {state.cell.dataset.id: state for state in states}
    for _, state in sorted(examples.items()):
        summary = state.dataset_summary
        yield ""
        objects = counted(len(state.expected), "object") + excluded_note(summary.n_excluded)
        yield f"{state.cell.dataset.name}: {objects}; {state.protocol.signature}; fingerprint {summary.fingerprint}"
        yield from (f"  {departure}" for departure in summary.departures)
