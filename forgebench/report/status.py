"""The method × (dataset, setting) grid, and for each unfinished cell the command that moves it forward."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from forgebench.errors import InputError
from forgebench.generators.command import require_defined
from forgebench.generators.definitions import definition_of
from forgebench.metrics.remarks import REMARKS
from forgebench.protocols.placements import FITS
from forgebench.registry.catalog import Dataset, counted, excluded_note, listing
from forgebench.registry.state.cells import STATES, CellState
from forgebench.registry.state.failures import failed_note
from forgebench.report.output.text import command, console, plain, set_options

_STYLES = {"missing": "magenta", "pending": "yellow", "running": "cyan", "failed": "red", "stale": "yellow"}
_NAMES_SHOWN, _CAUSES_SHOWN = 5, 5
_ROUTINE_FLAGS = ("grey_factor_ignored",)  # most exporters cause it, so it is left to --json


class Advice(NamedTuple):
    text: str
    remedy: str = ""
    details: Sequence[str] = ()


def print_status(states: Sequence[CellState], settings: Sequence[str] = (), datasets: Sequence[Dataset] = ()) -> None:
    """Any of `datasets` that has no cell yet is named too."""
    terminal = console()
    if states:
        terminal.print(_grid(states))
    lines = [plain(line, "dim") for line in _dataset_lines(states)]
    for state in states:
        if findings := list(_findings(state, settings)):
            lines += [Text(), plain(f"{state.cell.dataset.name} {state.cell.setting} {state.cell.method}", "bold")]
        for finding in findings:
            lines += [plain(f"  {finding.text}"), *[plain(f"    {detail}") for detail in finding.details]]
            lines += [plain(f"    {finding.remedy}", "cyan")] if finding.remedy else []
    with_cells = {state.cell.dataset.name for state in states}
    for dataset in (dataset for dataset in datasets if dataset.name not in with_cells):
        setting = "test" if dataset.has_scenes else (*dataset.settings, "SETTING")[0]
        adding = command("add", "meshes", dataset.name, setting, "METHOD", "DIR")
        lines.append(plain(f"{dataset.name} has no cells yet: {adding}"))
    if not states and not datasets:
        lines.append(plain("nothing is registered yet: forge add dataset NAME --gt DIR, or --exp DIR"))
    # Unwrapped, so that a command can be copied whole.
    terminal.print(Text("\n").join(lines), soft_wrap=True)


def status_json(states: Sequence[CellState], settings: Sequence[str] = ()) -> dict[str, Any]:
    datasets = {
        state.cell.dataset.name: {"signature": state.protocol.signature, **vars(state.dataset_summary)}
        for state in states
    }
    final = bool(states) and all(state.final for state in states)
    return {"final": final, "datasets": datasets, "cells": [_cell_json(state, settings) for state in states]}


def next_steps(state: CellState, settings: Sequence[str] = ()) -> list[str]:
    """The commands that would make the cell final."""
    return list(dict.fromkeys(finding.remedy for finding in _unfinished(state, settings) if finding.remedy))


def _cell_json(state: CellState, settings: Sequence[str]) -> dict[str, Any]:
    cell = state.cell
    return {
        "dataset": cell.dataset.name,
        "setting": cell.setting,
        "method": cell.method,
        "label": cell.label,
        "placement": cell.source,
        "final": state.final,
        "n_expected": len(state.expected),
        **{f"n_{name}": len(state.by_state[name]) for name in STATES},
        **{f"{name}_objects": state.by_state[name] for name in STATES[1:]},
        "count": state.count,
        "declared_failures": state.failures,
        "excluded_objects": state.excluded,
        "causes": {name: each.detail for name, each in state.objects.items() if each.detail},
        "flags": state.flags,
        "next": next_steps(state, settings),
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
    for name, style in _STYLES.items():
        if count := len(state.by_state[name]):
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


def _findings(state: CellState, settings: Sequence[str]) -> Iterator[Advice]:
    yield from _unfinished(state, settings)
    run = state.cell.run
    placement = run.placement if run else None
    for code, names in state.flags.items():
        if code in _ROUTINE_FLAGS:
            continue
        meaning = f" ({REMARKS[code].meaning})" if code in REMARKS else ""
        remedy = ""
        if (code == "other_frame" and run and not run.pred_is_gt and placement not in ("align", *FITS)) or (
            code == "poor_fit" and placement == "align"
        ):
            remedy = f"{_adding(state)} --place fit"
        elif code == "mirrored":
            remedy = f"{_adding(state)} --place fit" + " --mirror" * (placement == "fit")
        elif code == "ambiguous_pose" and placement == "align" and state.protocol.align_tiebreak != "colour":
            remedy = command("claim", *set_options([*settings, "align_tiebreak=colour"]))
        yield Advice(f"{len(names)} flagged {code}{meaning}: {listing(names, _NAMES_SHOWN)}", remedy)


def _unfinished(state: CellState, settings: Sequence[str]) -> Iterator[Advice]:
    cell, claim = state.cell, command("claim", *set_options(settings))
    if not state.expected:
        yield Advice("every object is excluded", command("exclude", cell.dataset.name, "OBJECT", "--undo"))
    if state.missing:
        remedy = f"forge generate {cell.words}" if _is_generated(state) else _adding(state)
        yield Advice(_named(state.missing, "missing"), remedy, _details(state, state.missing))
    if state.pending:
        yield Advice(f"{len(state.pending)} pending", claim)
    if state.running:
        yield Advice(_named(state.running, "running"))
    reasons = defaultdict(list)
    for name in state.stale:
        reasons[state.objects[name].detail].append(name)
    for reason, names in reasons.items():
        yield Advice(_named(names, f"stale ({reason})"), claim)
    # With no step, the fault is in the dataset's own files, and no job was ever run.
    if tried := [name for name in state.failed if state.objects[name].step]:
        yield Advice(f"{len(tried)} failed", f"forge retry {cell.words}", _details(state, tried))
    if refused := [name for name in state.failed if not state.objects[name].step]:
        check = command("check", cell.dataset.name, *set_options(settings))
        yield Advice(f"{len(refused)} failed", check, _details(state, refused))


def _is_generated(state: CellState) -> bool:
    cell = state.cell
    if cell.run and (cell.run.driver or any(each.artifact for each in state.objects.values())):
        return cell.run.driver is not None
    try:
        require_defined(definition_of(cell))
    except InputError:
        return False
    return True


def _adding(state: CellState) -> str:
    cell = state.cell
    source = "DIR" if cell.run is None else "--pred-is-gt" if cell.run.pred_is_gt else cell.run.folders[0]
    return command("add", "meshes", cell.dataset.name, cell.setting, cell.method, source)


def _named(names: Sequence[str], what: str) -> str:
    return f"{len(names)} {what}: {listing(names, _NAMES_SHOWN)}"


def _details(state: CellState, names: Sequence[str]) -> list[str]:
    details = [f"{name}: {detail}" for name in names if (detail := state.objects[name].detail)]
    more = [f"and {len(details) - _CAUSES_SHOWN} more, listed by --json"] if len(details) > _CAUSES_SHOWN else []
    return details[:_CAUSES_SHOWN] + more
