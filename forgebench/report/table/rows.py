"""A table's rows: their means, spreads, intervals and ranks."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import stdev
from typing import Literal

from forgebench.registry.state.cells import CellState
from forgebench.registry.state.failures import failed_note
from forgebench.registry.state.means import means
from forgebench.registry.wording import excluded_note
from forgebench.report.table.columns import Column, column_values, mean
from forgebench.report.table.entries import Entry, Shown


@dataclass
class Row:
    """A pending row holds no number at all, so no format can leak one."""

    entry: Entry
    status: Literal["final", "partial", "pending"]
    group: str | None
    n: int  # the objects behind the numbers; in a pending row, those scored so far
    n_expected: int
    n_excluded: int
    n_declared_failures: int  # declared failures, which are scored as empty predictions
    n_kept_in: int  # excluded objects that were asked to count
    n_without_nv: int = 0
    objects: Sequence[str] = ()  # those behind the numbers
    values: dict[str, float] = field(default_factory=dict)  # by column key, like the next five
    std: dict[str, float] = field(default_factory=dict)  # among the means of the entry's cells
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)  # 1 and 2 only
    n_infinite: dict[str, int] = field(default_factory=dict)  # the values that a mean leaves out, if any
    sample_sizes: dict[str, int] = field(default_factory=dict)  # the views behind a set metric, in each cell

    @property
    def state(self) -> CellState:
        """Give the row's cell, or the first of those that it averages."""
        return self.entry.states[0]

    @property
    def count(self) -> str:
        done = str(self.n) if self.status == "final" else f"{self.status} {self.n}/{self.n_expected}"
        kept_in = f" (including {self.n_kept_in} excluded)" if self.n_kept_in else ""
        return done + failed_note(self.n_declared_failures) + excluded_note(self.n_excluded) + kept_in


def make_row(
    entry: Entry,
    shown: Shown,
    columns: Sequence[Column],
    group: str | None,
    members: set[str],
    usable: set[str],
    kept_in: Collection[str],
) -> Row:
    """Average over the objects that are `members` of the group and `usable`, if the gate shows all of the cells."""
    first, scored = entry.states[0], [name for name in entry.scored if name in members]
    n_expected, n_excluded, n_declared_failures, n_kept_in = (
        sum(name in members for name in names) for names in (first.expected, first.excluded, entry.failures, kept_in)
    )
    totals = n_expected, n_excluded, n_declared_failures, n_kept_in
    names = [name for name in scored if name in usable]
    if any(state.cell.method not in shown for state in entry.states) or (not names and not entry.final):
        return Row(entry, "pending", group, len(scored), *totals)
    final = entry.final and usable.issuperset(first.expected)
    row = Row(entry, "final" if final else "partial", group, len(names), *totals, objects=names)
    row.n_without_nv = sum(not first.objects[name].row.novel for name in names)
    cells = [means(shown[state.cell.method], names) for state in entry.states]
    for column in columns:
        values = [value for cell in cells if (value := column.of(cell)) is not None]
        if len(values) < len(cells):
            continue
        row.values[column.key] = average = mean(values)
        if len(finite := list(filter(math.isfinite, values))) > 1:
            row.std[column.key] = stdev(finite)
        infinite = sum(cell.part(column.part).n_infinite.get(column.metric, 0) for cell in cells)
        if infinite and math.isfinite(average):
            row.n_infinite[column.key] = infinite
        if column.declaration.over_set:
            row.sample_sizes[column.key] = cells[0].part(column.part).sample_sizes[column.declaration]
    return row


def add_intervals(rows: Sequence[Row], shown: Shown, columns: Sequence[Column]) -> None:
    """Bootstrap all rows in one call, since those with equally many objects share their resamples."""
    from forgebench.report.compare.statistics import bootstrap_intervals  # scipy takes a second to load

    per_object = {entry: entry.object_means(shown) for entry in {row.entry for row in rows if row.values}}
    samples = {
        (index, column.key): list(
            filter(math.isfinite, column_values(per_object[row.entry], row.objects, column).values())
        )
        for index, row in enumerate(rows)
        for column in columns
        if column.key in row.values
    }
    intervals = bootstrap_intervals(samples)
    for index, key in filter(intervals.__contains__, samples):
        rows[index].intervals[key] = intervals[index, key]


def rank(rows: Sequence[Row], columns: Sequence[Column]) -> None:
    """Mark the best two in each column. It goes by the printed digits, so that equal prints share a mark."""
    for column in columns:
        printed = [(row, float(column.spell(row.values[column.key]))) for row in rows if column.key in row.values]
        if len(printed) < 2 or not column.declaration.is_ranked:
            continue
        podium = sorted({value for _, value in printed}, reverse=not column.lower_is_better)[:2]
        for row, value in printed:
            if value in podium:
                row.ranks[column.key] = podium.index(value) + 1
