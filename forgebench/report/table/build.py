"""The report table of each dataset and setting, with the completeness gate applied. formats.py writes it out."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from forgebench.metrics.sets import sample_note
from forgebench.registry.catalog import tagged_labels
from forgebench.registry.costs import Costs
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.failures import FAILED_MEANING
from forgebench.registry.state.means import Means
from forgebench.registry.state.results import object_means
from forgebench.registry.wording import counted
from forgebench.report.footnotes import footnotes
from forgebench.report.table.columns import (
    COST_PART,
    Column,
    cell_columns,
    choose_columns,
    convention_label,
    headline_columns,
)
from forgebench.report.table.costs import add_costs, cell_costs, cost_columns, cost_notes, measured_alike
from forgebench.report.table.entries import Entry, Shown, entries_of, pick_methods, read_over
from forgebench.report.table.groups import read_groups
from forgebench.report.table.not_applicable import not_applicable_notes
from forgebench.report.table.rows import Row, add_intervals, make_row, rank
from forgebench.report.table.scope import including_excluded, read_scope, table_states

_FEW_OBJECTS = 20


@dataclass(frozen=True)
class TableOptions:
    """The options of `forge table` that have these names."""

    metrics: str | None = None
    methods: str | None = None
    over: str | None = None
    partial: bool = False
    common: bool = False
    ci: bool = False
    by: str | Path | None = None
    include_excluded: bool = False


@dataclass(frozen=True)
class Table:
    """The rows of one dataset and setting."""

    entries: list[Entry]
    columns: list[Column]
    rows: list[Row]
    options: TableOptions
    group_by: str | None = None
    over: tuple[str, ...] = ()  # the tags that rows average over
    costs: Mapping[str, Mapping[str, Costs]] = field(default_factory=dict)  # a cell's method → object → costs

    @cached_property
    def states(self) -> list[CellState]:
        return [state for entry in self.entries for state in entry.states]

    @property
    def final(self) -> bool:
        return all(state.final for state in self.states)

    @property
    def title(self) -> str:
        return f"{self.states[0].cell.dataset.name} {self.states[0].cell.setting}"

    @cached_property
    def convention(self) -> str:
        return convention_label(self.states[0].protocol)

    @cached_property
    def unlike_costs(self) -> list[Column]:
        costs = [column for column in self.columns if column.part == COST_PART]
        return [column for column in costs if not measured_alike(self.costs.values(), column)]

    @cached_property
    def notes(self) -> list[str]:
        """List what a reader needs to trust the numbers. Every format carries all of it."""
        return self.notes_on_numbers + self._notes_on_marks()

    @cached_property
    def notes_on_numbers(self) -> list[str]:
        first = self.states[0]
        notes = [signature_line(first), *(f"Note: {text}" for text in first.dataset_summary.departures)]
        if any(row.n_kept_in for row in self.rows):
            notes.append("These means include the excluded objects, so they are not the benchmark's numbers.")
        if failing := [row.entry for row in self.rows if row.n_declared_failures]:
            summed = any(len(entry.states) > 1 for entry in failing)
            notes.append(FAILED_MEANING + f" The count is summed over {' and '.join(self.over)}." * summed)
        notes += self._gap_notes()
        for row in self.rows:
            if counts := {
                column: row.n_infinite[column.key] for column in self.columns if column.key in row.n_infinite
            }:
                notes.append(infinite_note(row.entry.label + f" ({row.group})" * bool(row.group), counts))
        notes += self._sample_notes()
        return notes + footnotes(self.states, [column.declaration for column in _scored_columns(self.columns)])

    def _notes_on_marks(self) -> list[str]:
        notes = []
        if any(row.status == "partial" for row in self.rows):
            basis = "that all these methods have" if self.options.common else "scored so far"
            notes.append(f"† partial: means over the objects {basis}; not final, and not ranked.")
        if any(row.std for row in self.rows):
            notes.append(f"±: sample standard deviation over {' and '.join(self.over)}, of the means over objects.")
        if len(self.entries) > 1 and any(entry.is_ceiling for entry in self.entries):
            notes.append("The GT ceiling is not ranked.")
        notes += [f"{column.title()} is not ranked: it was measured in several ways." for column in self.unlike_costs]
        if any(row.intervals for row in self.rows):
            notes.append(interval_note(row.n for row in self.rows if row.intervals))
        return notes

    def _sample_notes(self) -> Iterator[str]:
        """State the sample behind each set metric. Rows are named only where their samples differ."""
        for column in self.columns:
            rows = [row for row in self.rows if column.key in row.sample_sizes]
            sizes = list(dict.fromkeys(row.sample_sizes[column.key] for row in rows))
            for size in sizes:
                alike = [row for row in rows if row.sample_sizes[column.key] == size]
                names = ", ".join(row.entry.label + f" ({row.group})" * bool(row.group) for row in alike)
                whose = f" of {names}" * (len(sizes) > 1)
                yield f"{column.title()}{whose} {sample_note(column.declaration, size)}."

    def _gap_notes(self) -> Iterator[str]:
        """Say which objects a mean leaves out, and why a field is n/a."""
        rows_of = {entry: [row for row in self.rows if row.entry is entry and row.objects] for entry in self.entries}
        without_nv = max(sum(row.n_without_nv for row in rows) for rows in rows_of.values())
        if without_nv and any(column.part == "nv" for column in self.columns):
            yield f"NV means leave out {counted(without_nv, 'object')} with no eligible novel view."
        for entry, rows in rows_of.items():
            names = [name for row in rows for name in row.objects]
            lacking = [
                each for each in _scored_columns(self.columns) if any(each.key not in row.values for row in rows)
            ]
            yield from not_applicable_notes(entry, names, lacking)
            if rows and self.costs:
                cells = [self.costs[state.cell.method] for state in entry.states]
                costs = [cell[name] for cell in cells for name in names if name in cell]
                yield from cost_notes(entry.label, costs, [each for each in self.columns if each.part == COST_PART])
        if self.states[0].cell.dataset.has_scenes:
            yield "Geometry: not applicable (n/a), since these scenes have no GT mesh."


def signature_line(state: CellState) -> str:
    cell = state.cell
    return (
        f"Protocol: {state.signature}; "
        f"dataset {cell.dataset.name} {cell.setting}, fingerprint {state.dataset_summary.fingerprint}"
    )


def infinite_note(label: str, counts: Mapping[Column, int]) -> str:
    parts = [f"{column.title()} leaves out {counted(count, 'infinite value')}" for column, count in counts.items()]
    return f"{label}: mean {', and mean '.join(parts)}."


def interval_note(counts: Iterable[int], mark: str = "Brackets") -> str:
    caveat = f"; they are too narrow for fewer than {_FEW_OBJECTS}" if any(n < _FEW_OBJECTS for n in counts) else ""
    return f"{mark}: 95% bootstrap intervals over objects{caveat}."


def build_table(registry: Registry, dataset: str, setting: str, overrides: Sequence[str] = (), **options: Any) -> Table:
    """Build the table of one dataset and setting. `options` are the fields of `TableOptions`."""
    states = table_states(registry, dataset, setting, overrides)
    return tables_of(registry, [states], overrides, TableOptions(**options))[0]


def build_tables(
    registry: Registry, datasets: str, setting_names: str, overrides: Sequence[str], options: TableOptions
) -> list[Table]:
    """Build a table for each pair from two lists of names, to be set side by side."""
    scope = read_scope(registry, datasets, setting_names)
    return tables_of(registry, [table_states(registry, *pair, overrides) for pair in scope], overrides, options)


def tables_of(
    registry: Registry, panels: Sequence[list[CellState]], overrides: Sequence[str], options: TableOptions
) -> list[Table]:
    """Build a table from each list of cells. A method or a metric that is asked for need not be in all of them."""
    over, labels = read_over(options.over, (state for states in panels for state in states)), tagged_labels(registry)
    chosen = [entries_of(states, over, labels) for states in panels]
    if options.methods is None:
        chosen = [sorted(entries, key=lambda entry: entry.is_ceiling) for entries in chosen]
    else:
        # The rows are picked once the seeds are joined, so that no choice can drop an unfinished seed.
        picked = pick_methods(options.methods, (entry.method for entries in chosen for entry in entries))
        chosen = [[entry for name in picked for entry in entries if entry.method == name] for entries in chosen]
    chosen = list(filter(None, chosen))
    if options.metrics is None:
        columns = [headline_columns(entries[0].states[0], overrides) for entries in chosen]
    else:
        offered = [_offered_columns(registry, entries) for entries in chosen]
        wanted = choose_columns(dict.fromkeys(column for each in offered for column in each), options.metrics)
        columns = [[column for column in wanted if column in each] for each in offered]
    return [_table(registry, *pair, over, options) for pair in zip(chosen, columns, strict=True)]


def _offered_columns(registry: Registry, entries: Sequence[Entry]) -> list[Column]:
    states = [state for entry in entries for state in entry.states]
    return cell_columns(states[0]) + cost_columns(registry, states)


def _table(
    registry: Registry, entries: list[Entry], columns: list[Column], over: tuple[str, ...], options: TableOptions
) -> Table:
    kept_in = list(entries[0].states[0].excluded) if options.include_excluded else []
    entries = [
        replace(
            entry, states=(*judged_on(map(including_excluded, entry.states) if kept_in else entry.states, columns),)
        )
        for entry in entries
    ]
    partial = options.partial or options.common
    states = [state for entry in entries if entry.final or (partial and entry.scored) for state in entry.states]
    shown, costs = shown_means(registry, states, partial), {}
    if len(_scored_columns(columns)) < len(columns):
        costs = {state.cell.method: cell_costs(registry, state) for state in states}
        for method, per_object in shown.items():
            add_costs(per_object, costs[method])
    table = replace(_tabulate(entries, shown, columns, options, kept_in), over=over, costs=costs)
    for column, row in product(table.unlike_costs, table.rows):
        row.ranks.pop(column.key, None)
    return table


def _scored_columns(columns: Iterable[Column]) -> list[Column]:
    return [column for column in columns if column.part != COST_PART]


def judged_on(states: Iterable[CellState], columns: Sequence[Column]) -> list[CellState]:
    """Judge each cell on the metrics of these columns alone."""
    return [state.showing(column.metric for column in _scored_columns(columns)) for state in states]


def shown_means(registry: Registry, states: Sequence[CellState], partial: bool) -> dict[str, Mapping[str, Means]]:
    """Read method → object → means, for the cells whose numbers may be shown. The others are not even read."""
    return {
        state.cell.method: object_means(registry, state)
        for state in states
        if state.final or (partial and state.scored)
    }


def _tabulate(
    entries: list[Entry], shown: Shown, columns: list[Column], options: TableOptions, kept_in: Collection[str] = ()
) -> Table:
    everything = list(entries[0].states[0].objects)
    group_by, groups = read_groups(str(options.by), everything) if options.by else (None, {"": everything})
    usable = set(everything)
    if options.common:
        usable = usable.intersection(*(entry.scored for entry in entries if entry.states[0].cell.method in shown))
    rows = []
    for group, members in groups.items():
        peers = [make_row(entry, shown, columns, group or None, set(members), usable, kept_in) for entry in entries]
        rank([row for row in peers if row.status == "final" and not row.entry.is_ceiling], columns)
        rows += peers
    if options.ci:
        add_intervals(rows, shown, columns)
    return Table(entries, columns, rows, options, group_by)
