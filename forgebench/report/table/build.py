"""The report table of one dataset and setting, with the completeness gate applied. formats.py writes it out."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from forgebench.errors import InputError
from forgebench.registry.catalog import counted, excluded_note
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState, cell_states
from forgebench.registry.state.failures import FAILED_MEANING, failed_note
from forgebench.registry.state.means import Means, means
from forgebench.registry.state.results import object_means
from forgebench.report.footnotes import footnotes
from forgebench.report.output.text import command
from forgebench.report.table.columns import (
    Column,
    cell_columns,
    choose_columns,
    column_values,
    convention_label,
    headline_columns,
)
from forgebench.report.table.groups import read_groups
from forgebench.report.table.not_applicable import not_applicable_notes

_FEW_OBJECTS = 20


@dataclass
class Row:
    """A pending row holds no number at all, so no format can leak one."""

    state: CellState
    status: Literal["final", "partial", "pending"]
    group: str | None
    n: int  # the objects behind the numbers; in a pending row, those scored so far
    n_expected: int
    n_excluded: int
    n_failed: int  # declared failures, which are scored as empty predictions
    n_without_nv: int = 0
    objects: Sequence[str] = ()  # those behind the numbers
    values: dict[str, float] = field(default_factory=dict)  # by column key, like the next three
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)  # 1 and 2 only
    n_infinite: dict[str, int] = field(default_factory=dict)  # the values that a mean leaves out, if any

    @property
    def count(self) -> str:
        done = str(self.n) if self.status == "final" else f"{self.status} {self.n}/{self.n_expected}"
        return done + failed_note(self.n_failed) + excluded_note(self.n_excluded)


@dataclass(frozen=True)
class Table:
    states: list[CellState]
    columns: list[Column]
    rows: list[Row]
    group_by: str | None = None
    common: bool = False
    ci: bool = False

    @property
    def final(self) -> bool:
        return all(state.final for state in self.states)

    @property
    def convention(self) -> str:
        return convention_label(self.states[0].protocol)

    @cached_property
    def notes(self) -> list[str]:
        """What a reader needs to trust the numbers; every format carries all of it."""
        first = self.states[0]
        notes = [signature_line(first), *(f"Note: {text}" for text in first.dataset_summary.departures)]
        if any(row.status == "partial" for row in self.rows):
            basis = "that all these methods have" if self.common else "scored so far"
            notes.append(f"† partial: means over the objects {basis}; not final, and not ranked.")
        if len(self.states) > 1 and any(state.cell.is_ceiling for state in self.states):
            notes.append("The GT ceiling is not ranked.")
        if any(row.n_failed for row in self.rows):
            notes.append(FAILED_MEANING)
        nv_shown = any(column.part == "nv" for column in self.columns)
        if nv_shown and (lacking := self._objects_without_nv()):
            notes.append(f"NV means leave out {counted(lacking, 'object')} with no eligible novel view.")
        for state in self.states:
            rows = [row for row in self.rows if row.state is state and row.objects]
            lacking_columns = [column for column in self.columns if any(column.key not in row.values for row in rows)]
            notes += not_applicable_notes(state, [name for row in rows for name in row.objects], lacking_columns)
        if first.cell.dataset.has_scenes:
            notes.append("Geometry: not applicable (n/a), since these scenes have no GT mesh.")
        for row in self.rows:
            if counts := {
                column: row.n_infinite[column.key] for column in self.columns if column.key in row.n_infinite
            }:
                notes.append(infinite_note(row.state.cell.label + f" ({row.group})" * bool(row.group), counts))
        if any(row.intervals for row in self.rows):
            notes.append(interval_note(row.n for row in self.rows if row.intervals))
        return notes + footnotes(self.states, [column.declaration for column in self.columns])

    def _objects_without_nv(self) -> int:
        return max(sum(row.n_without_nv for row in self.rows if row.state is state) for state in self.states)


def signature_line(state: CellState) -> str:
    cell = state.cell
    return (
        f"Protocol: {state.signature}; "
        f"dataset {cell.dataset.name} {cell.setting}, fingerprint {state.dataset_summary.fingerprint}"
    )


def infinite_note(label: str, counts: Mapping[Column, int]) -> str:
    parts = [f"{column.title()} leaves out {counted(count, 'infinite value')}" for column, count in counts.items()]
    return f"{label}: mean {', and mean '.join(parts)}."


def interval_note(counts: Iterable[int]) -> str:
    caveat = f"; they are too narrow for fewer than {_FEW_OBJECTS}" if any(n < _FEW_OBJECTS for n in counts) else ""
    return f"Brackets: 95% bootstrap intervals over objects{caveat}."


def table_states(registry: Registry, dataset: str, setting: str, settings: Sequence[str] = ()) -> list[CellState]:
    states = cell_states(registry, dataset, setting, settings=settings)
    if not states:
        add = command("add", "meshes", dataset, setting, "METHOD", "DIR")
        raise InputError(f"{dataset} {setting} has no method yet; add one with: {add}")
    return states


def build_table(
    registry: Registry,
    dataset: str,
    setting: str,
    settings: Sequence[str] = (),
    *,
    metrics: str | None = None,
    partial: bool = False,
    common: bool = False,
    ci: bool = False,
    by: str | Path | None = None,
) -> Table:
    states = table_states(registry, dataset, setting, settings)
    columns = (
        headline_columns(states[0], settings) if metrics is None else choose_columns(cell_columns(states[0]), metrics)
    )
    states = judged_on(states, columns)
    shown = shown_means(registry, states, partial or common)
    return tabulate(states, shown, columns, common=common, ci=ci, by=by)


def judged_on(states: Iterable[CellState], columns: Sequence[Column]) -> list[CellState]:
    """Judge each cell on the metrics of these columns alone."""
    return [state.showing(column.metric for column in columns) for state in states]


def shown_means(registry: Registry, states: Sequence[CellState], partial: bool) -> dict[str, Mapping[str, Means]]:
    """Method → object → means, for the cells whose numbers may be shown. The others are not even read."""
    return {
        state.cell.method: object_means(registry, state)
        for state in states
        if state.final or (partial and state.scored)
    }


def tabulate(
    states: list[CellState],
    shown: Mapping[str, Mapping[str, Means]],
    columns: list[Column],
    *,
    common: bool = False,
    ci: bool = False,
    by: str | Path | None = None,
) -> Table:
    everything = list(states[0].objects)
    group_by, groups = read_groups(str(by), everything) if by else (None, {"": everything})
    usable = set(everything)
    if common:
        usable = usable.intersection(*(state.scored for state in states if state.cell.method in shown))
    rows = []
    for group, members in groups.items():
        peers = [
            _row(state, shown.get(state.cell.method), columns, group or None, set(members), usable)
            for state in sorted(states, key=lambda state: state.cell.is_ceiling)
        ]
        _rank([row for row in peers if row.status == "final" and not row.state.cell.is_ceiling], columns)
        rows += peers
    if ci:
        _add_intervals(rows, shown, columns)
    return Table(states, columns, rows, group_by, common, ci)


def _row(
    state: CellState,
    per_object: Mapping[str, Means] | None,
    columns: Sequence[Column],
    group: str | None,
    members: set[str],
    usable: set[str],
) -> Row:
    scored = [name for name in state.scored if name in members]
    totals = [len(members.intersection(names)) for names in (state.expected, state.excluded, state.failures)]
    names = [name for name in scored if name in usable]
    if per_object is None or (not names and not state.final):
        return Row(state, "pending", group, len(scored), *totals)
    final = state.final and usable.issuperset(state.expected)
    row = Row(state, "final" if final else "partial", group, len(names), *totals, objects=names)
    row.n_without_nv = sum(not state.objects[name].row.novel for name in names)
    averages = means(per_object, names)
    row.values = {column.key: value for column in columns if (value := column.of(averages)) is not None}
    row.n_infinite = {
        column.key: n for column in columns if (n := averages.part(column.part).n_left_out(column.metric))
    }
    return row


def _add_intervals(rows: Sequence[Row], shown: Mapping[str, Mapping[str, Means]], columns: Sequence[Column]) -> None:
    """In one call, since rows with equally many objects share their resamples."""
    from forgebench.report.compare.statistics import bootstrap_intervals  # scipy takes a second to load

    samples = {
        (index, column.key): list(
            filter(math.isfinite, column_values(shown[row.state.cell.method], row.objects, column).values())
        )
        for index, row in enumerate(rows)
        for column in columns
        if column.key in row.values
    }
    intervals = bootstrap_intervals(samples)
    for index, key in filter(intervals.__contains__, samples):
        rows[index].intervals[key] = intervals[index, key]


def _rank(rows: Sequence[Row], columns: Sequence[Column]) -> None:
    """After rounding, so that rows which print the same are marked the same."""
    for column in columns:
        printed = [(row, float(column.spell(row.values[column.key]))) for row in rows if column.key in row.values]
        if len(printed) < 2 or not column.declaration.is_ranked:
            continue
        podium = sorted({value for _, value in printed}, reverse=not column.lower_is_better)[:2]
        for row, value in printed:
            if value in podium:
                row.ranks[column.key] = podium.index(value) + 1
