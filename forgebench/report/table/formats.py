"""A report table as terminal text, Markdown, LaTeX, CSV and JSON."""

import textwrap
from collections.abc import Callable
from typing import Any

from forgebench.report.output.grids import Field, Grid
from forgebench.report.output.markup import csv_text, json_text, latex_text, markdown_text
from forgebench.report.table.build import Row, Table
from forgebench.report.table.columns import Column, by_part

_LATEX_NOTE_WIDTH = 110  # a note is a row of the tabular, which would otherwise grow to fit it


def table_grid(table: Table) -> Grid:
    """The table as it is read, before any format's markup."""
    leading = [table.group_by, "method", "n"] if table.group_by else ["method", "n"]
    titles = [column.headed(table.convention) for column in table.columns]
    sections: dict[tuple[str | None, bool], list[list[Field]]] = {}
    for row in table.rows:
        cell = row.state.cell
        names = [Field(text) for text in (row.group, cell.label, row.count) if text is not None]
        fields = [*names, *(_number(row, column) for column in table.columns), Field(cell.source)]
        sections.setdefault((row.group, cell.is_ceiling and not table.group_by), []).append(fields)
    numeric = range(len(leading) - 1, len(leading) + len(titles))
    return Grid([*leading, *titles, "placement / source"], numeric, list(sections.values()), len(leading))


def _number(row: Row, column: Column) -> Field:
    if column.key not in row.values:
        return Field("n/a" if row.objects else "–")
    bounds = row.intervals.get(column.key)
    return Field(
        column.spell(row.values[column.key]) + "†" * (row.status == "partial"),
        row.ranks.get(column.key),
        f" [{', '.join(map(column.spell, bounds))}]" if bounds else "",
    )


def as_markdown(table: Table) -> str:
    grid = table_grid(table)
    marks = {None: "{}", 1: "**{}**", 2: "_{}_"}
    rows = [
        [markdown_text(heading) for heading in grid.headings],
        ["---:" if index in grid.numeric else "---" for index in range(len(grid.headings))],
        *([marks[field.rank].format(markdown_text(field.text)) + field.interval for field in row] for row in grid.rows),
    ]
    notes = "\\\n".join(map(markdown_text, table.notes))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{notes}\n"


def as_latex(table: Table) -> str:
    """A tabular that needs only booktabs; the float and the caption are the paper's."""
    grid = table_grid(table)
    alignment = "".join("r" if index in grid.numeric else "l" for index in range(len(grid.headings)))
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", " & ".join(map(latex_text, grid.headings)) + r" \\"]
    for section in grid.sections:
        lines += [r"\midrule", *(" & ".join(map(_latex_field, row)) + r" \\" for row in section)]
    lines.append(r"\bottomrule")
    for note in table.notes:
        for line in textwrap.wrap(note, _LATEX_NOTE_WIDTH, break_long_words=False, break_on_hyphens=False):
            lines.append(rf"\multicolumn{{{len(alignment)}}}{{l}}{{\footnotesize {latex_text(line)}}} \\")
    return "\n".join([*lines, r"\end{tabular}", ""])


def _latex_field(field: Field) -> str:
    marks = {None: "{}", 1: r"\textbf{{{}}}", 2: r"\underline{{{}}}"}
    text = marks[field.rank].format(latex_text(field.text))
    return text + (rf"{{\scriptsize{{}}{field.interval}}}" if field.interval else "")


def table_records(table: Table, not_applicable: str | None = None) -> list[dict[str, Any]]:
    """Flat rows at full precision, each of which stands alone: it carries its status and signature."""
    about = _about(table) | {"notes": " ".join(table.notes[1:])}
    records = []
    for row in table.rows:
        numbers: dict[str, Any] = {}
        for column in table.columns:
            key = column.key + (f"[{table.convention}]" if table.convention and column.part != "geometry" else "")
            numbers[key] = row.values.get(column.key, not_applicable if row.objects else None)
            if table.ci:
                numbers[f"{key}_low"], numbers[f"{key}_high"] = row.intervals.get(column.key, (None, None))
        records.append(_row_facts(row) | numbers | about)
    return records


def as_csv(table: Table) -> str:
    return csv_text(table_records(table, "n/a"))


def as_json(table: Table) -> str:
    rows = []
    for row in table.rows:
        numbers: dict[str, Any] = {"means": row.values, "ranks": row.ranks}
        if row.n_infinite:
            numbers["n_infinite"] = row.n_infinite
        if table.ci:
            numbers["intervals"] = row.intervals
        shown = row.status != "pending"
        nested = {name: by_part(values, table.columns) if shown else None for name, values in numbers.items()}
        rows.append(_row_facts(row) | {"ceiling": row.state.cell.is_ceiling} | nested)
    columns = [
        {
            "key": column.key,
            "title": column.title(table.convention),
            "lower_is_better": column.lower_is_better if column.declaration.is_ranked else None,
        }
        for column in table.columns
    ]
    facts = {"final": table.final, "group_by": table.group_by, "notes": table.notes}
    return json_text(_about(table) | facts | {"columns": columns, "rows": rows})


def _row_facts(row: Row) -> dict[str, Any]:
    cell = row.state.cell
    return ({} if row.group is None else {"group": row.group}) | {
        "method": cell.method,
        "label": cell.label,
        "status": row.status,
        "count": row.count,
        "n": row.n,
        "n_expected": row.n_expected,
        "n_excluded": row.n_excluded,
        "n_failed": row.n_failed,
        "source": cell.source,
    }


def _about(table: Table) -> dict[str, Any]:
    state = table.states[0]
    return {
        "dataset": state.cell.dataset.name,
        "setting": state.cell.setting,
        "fingerprint": state.dataset_summary.fingerprint,
        "signature": state.signature,
    }


WRITERS: dict[str, Callable[[Table], str]] = {"md": as_markdown, "latex": as_latex, "csv": as_csv, "json": as_json}
