"""Tables as they are read, before any format's markup: one alone, or several side by side."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from forgebench.report.output.grids import Field, Grid
from forgebench.report.table.build import Table
from forgebench.report.table.columns import Column
from forgebench.report.table.entries import joined_sources, pick_methods
from forgebench.report.table.rows import Row

_NOTHING = "–"


def table_grid(*tables: Table) -> Grid:
    """Lay out a line for each method. Each table adds its own counts and numbers to the line."""
    leading = [tables[0].group_by, "method"] if tables[0].group_by else ["method"]
    headings, spans = list(leading), []
    for table in tables:
        own = ["n", *_repeats_heading(table), *(column.headed(table.convention) for column in table.columns)]
        spans.append((table.title, range(len(headings), len(headings) + len(own))))
        headings += own
    lines = []
    for rows in _lines(tables):
        present = [row for row in rows if row]
        first = present[0]
        fields = [Field(text) for text in (first.group, first.entry.label) if text is not None]
        for table, row, (_, span) in zip(tables, rows, spans, strict=True):
            fields += _fields(table, row) if row else [Field(_NOTHING)] * len(span)
        fields.append(Field(joined_sources(row.entry.source for row in present)))
        lines.append(((first.group, first.entry.is_ceiling and not tables[0].group_by), fields))
    sections = [[fields for _, fields in section] for _, section in groupby(lines, key=lambda line: line[0])]
    numeric, alone = range(len(leading), len(headings)), len(tables) == 1
    return Grid([*headings, "placement / source"], numeric, sections, len(leading) + alone, () if alone else spans)


def table_notes(*tables: Table, legend: bool = True) -> list[str]:
    """Join the tables' notes. One that does not hold for all says which it is about. `legend` explains the marks."""
    notes = {table.title: (table.notes if legend else table.notes_on_numbers)[1:] for table in tables}
    counts = Counter(note for own in notes.values() for note in set(own))
    further = [
        note if counts[note] == len(tables) else f"{title}: {note}" for title, own in notes.items() for note in own
    ]
    return [*(table.notes[0] for table in tables), *dict.fromkeys(further)]


def _lines(tables: Sequence[Table]) -> list[list[Row | None]]:
    """Match the tables' rows by group and method."""
    ceilings = {entry.method: entry.is_ceiling for table in tables for entry in table.entries}
    picked = tables[0].options.methods
    methods = pick_methods(picked, ceilings) if picked else sorted(ceilings, key=ceilings.__getitem__)
    groups = dict.fromkeys(row.group for table in tables for row in table.rows)
    found = [{(row.group, row.entry.method): row for row in table.rows} for table in tables]
    lines = [[rows.get((group, method)) for rows in found] for group in groups for method in methods]
    return list(filter(any, lines))


def _repeats_heading(table: Table) -> list[str]:
    return [f"{table.over[0]}s" if len(table.over) == 1 else "runs"] if table.over else []


def _fields(table: Table, row: Row) -> list[Field]:
    counts = [row.count]
    if table.over:
        done, declared = sum(state.final for state in row.entry.states), len(row.entry.states)
        counts.append(str(done) if done == declared else f"{done}/{declared}")
    return [*map(Field, counts), *(_number(row, column) for column in table.columns)]


def _number(row: Row, column: Column) -> Field:
    if column.key not in row.values:
        return Field("n/a" if row.objects else _NOTHING)
    bounds, std = row.intervals.get(column.key), row.std.get(column.key)
    spread = "" if std is None else f" ± {column.spell(std)}"
    return Field(
        column.spell(row.values[column.key]) + "†" * (row.status == "partial"),
        row.ranks.get(column.key),
        spread + (f" [{', '.join(map(column.spell, bounds))}]" if bounds else ""),
    )
