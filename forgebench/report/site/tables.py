"""The site's tables as they are shown, and as the LaTeX and CSV files that they save as."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from forgebench.registry.state.cells import CellState
from forgebench.registry.state.statuses import ObjectStatus
from forgebench.report.compare.build import Comparison
from forgebench.report.compare.formats import comparison_grid, comparison_notes, comparison_records
from forgebench.report.output.grids import Field, Grid, text_grid
from forgebench.report.output.markup import csv_text
from forgebench.report.site.data import Section, file_name, saved_name
from forgebench.report.site.standings import Standings
from forgebench.report.table.build import Table
from forgebench.report.table.formats import latex_tabular, table_records
from forgebench.report.table.layout import table_grid


@dataclass(frozen=True)
class Mark:
    """What the site adds to a field of a table."""

    style: str = ""
    hint: str = ""
    link: str = ""


@dataclass(frozen=True)
class ShownTable:
    name: str  # of its files
    grid: Grid
    notes: Sequence[str]
    records: Sequence[Mapping[str, Any]]  # the lines of its CSV file
    marks: Mapping[tuple[int, int], Mark] = field(default_factory=dict)  # by row and column
    bare: "ShownTable | None" = None  # the same without its intervals


@dataclass(frozen=True)
class Download:
    label: str
    file: str
    content: str


def results_table(table: Table, kind: str, standings: Standings | None = None) -> ShownTable:
    """Show a table of means. With `standings`, it marks which leads are clear."""
    grid, marks = table_grid(table), {}
    first = len(grid.headings) - 1 - len(table.columns)
    for index, column in enumerate(table.columns, first):
        if standings and (lead := standings.lead(table, column)):
            for line, row in enumerate(table.rows):
                if standing := lead.standing(row):
                    marks[line, index] = Mark(standing, str(lead))
    for line, row in enumerate(table.rows):
        if unfinished := [state for state in row.entry.states if not state.final]:
            marks[line, 1] = Mark("unfinished", "See what is left to do", f"#{unfinished_anchor(unfinished[0])}")
    name, plain = saved_name(table.title, kind), replace(table, rows=[replace(row, intervals={}) for row in table.rows])
    bare = ShownTable(name, table_grid(plain), plain.notes, ()) if any(row.intervals for row in table.rows) else None
    return ShownTable(name, grid, table.notes, table_records(table, "n/a"), marks, bare)


def comparison_table(result: Comparison, standings: Standings) -> ShownTable:
    grid, a, b = comparison_grid(result), standings.labels[result.a.name], standings.labels[result.b.name]
    marks = {
        (line, len(grid.headings) - 1): Mark("won")
        for line, column in enumerate(result.differences)
        if result.better(column)
    }
    notes = [f"A = {a}, B = {b}.", *comparison_notes(result)]
    name = saved_name(standings.table.title, result.a.name, "against", result.b.name)
    return ShownTable(name, grid, notes, comparison_records(result), marks)


def excluded_table(section: Section) -> ShownTable:
    marks = {(line, 0): Mark(link=f"{file_name(name)}.html") for line, name in enumerate(section.excluded)}
    table = _text_table(saved_name(section.table.title, "excluded"), ["object", "reason"], [*section.excluded.items()])
    return replace(table, marks=marks)


def status_table(sections: Sequence[Section]) -> ShownTable:
    """Show a line for each method, with its count in each dataset and setting."""
    labels = {state.cell.method: state.cell.label for section in sections for state in section.states}
    cells = [{state.cell.method: state for state in section.states} for section in sections]
    rows, marks = [], {}
    for line, (method, label) in enumerate(labels.items()):
        rows.append([label, *(_status(own[method]) if method in own else "–" for own in cells)])
        for index, state in enumerate((own.get(method) for own in cells), 1):
            if state and state.final:
                marks[line, index] = Mark("final")
            elif state:
                style = "failed" if state.failed else "unfinished"
                marks[line, index] = Mark(style, "See what is left to do", f"#{unfinished_anchor(state)}")
    return replace(_text_table("status", ["method", *(each.table.title for each in sections)], rows), marks=marks)


def split_field(field: Field, is_numeric: bool) -> tuple[str, list[str]]:
    """Part a number from what goes under it in small type: its spread, its interval, or a remark on a count."""
    text, *asides = re.split(r"(?= [(\[±])", field.text + field.interval) if is_numeric else [field.text]
    return text, asides


def unfinished_anchor(state: CellState) -> str:
    return file_name(state.cell.dataset.name, state.cell.setting, state.cell.method)


def downloads(table: ShownTable, redact: Callable[[Any], Any]) -> list[Download]:
    """Texts are redacted before they are escaped and wrapped, which would hide a path from the search."""

    def latex(shown: ShownTable) -> str:
        rows = [[[replace(each, text=redact(each.text)) for each in row] for row in own] for own in shown.grid.sections]
        return latex_tabular(replace(shown.grid, sections=rows), redact(shown.notes))

    files = [Download("LaTeX", f"{table.name}.tex", latex(table))]
    if table.bare:
        files.append(Download("LaTeX without intervals", f"{table.name}-means.tex", latex(table.bare)))
    return [*files, Download("CSV", f"{table.name}.csv", csv_text(redact(table.records)))]


def _status(state: CellState) -> str:
    counts = (
        f"{len(names):,} {word}" for word, names in state.by_state.items() if names and word is not ObjectStatus.SCORED
    )
    return f"final {state.count}" if state.final else f"{state.count}: {', '.join(counts)}".rstrip(": ")


def _text_table(name: str, headings: list[str], rows: Sequence[Sequence[str]]) -> ShownTable:
    return ShownTable(name, text_grid(headings, rows, ()), [], [dict(zip(headings, row, strict=True)) for row in rows])
