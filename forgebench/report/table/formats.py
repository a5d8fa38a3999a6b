"""Report tables as Markdown, LaTeX, CSV and JSON. Each writer takes one table, or several to set side by side."""

import textwrap
from collections.abc import Callable, Iterable
from typing import Any

from forgebench.report.output.grids import Field, Grid
from forgebench.report.output.markup import csv_text, json_text, latex_text, markdown_text
from forgebench.report.table.build import Table
from forgebench.report.table.columns import by_part
from forgebench.report.table.layout import table_grid, table_notes
from forgebench.report.table.rows import Row

_LATEX_NOTE_WIDTH = 110  # a note is a row of the tabular, which would otherwise grow to fit it
_LATEX_PM = r"$\pm$"


def as_markdown(*tables: Table) -> str:
    grid = table_grid(*tables)
    marks = {None: "{}", 1: "**{}**", 2: "_{}_"}
    rows = [
        [markdown_text(heading) for heading in grid.full_headings(": ")],
        ["---:" if index in grid.numeric else "---" for index in range(len(grid.headings))],
        *([marks[field.rank].format(markdown_text(field.text)) + field.interval for field in row] for row in grid.rows),
    ]
    notes = "\\\n".join(map(markdown_text, table_notes(*tables)))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{notes}\n"


def as_latex(*tables: Table) -> str:
    return latex_tabular(table_grid(*tables), table_notes(*tables))


def latex_tabular(grid: Grid, notes: Iterable[str]) -> str:
    """Write a tabular that needs only booktabs. The float and the caption are the paper's."""
    alignment = "".join("r" if index in grid.numeric else "l" for index in range(len(grid.headings)))
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *_latex_spans(grid)]
    lines.append(" & ".join(map(latex_text, grid.headings)) + r" \\")
    for section in grid.sections:
        lines += [r"\midrule", *(" & ".join(map(_latex_field, row)) + r" \\" for row in section)]
    lines.append(r"\bottomrule")
    for note in notes:
        for line in textwrap.wrap(note, _LATEX_NOTE_WIDTH, break_long_words=False, break_on_hyphens=False):
            lines.append(rf"\multicolumn{{{len(alignment)}}}{{l}}{{\footnotesize {latex_text(line)}}} \\")
    return "\n".join([*lines, r"\end{tabular}", ""])


def _latex_spans(grid: Grid) -> list[str]:
    if not grid.spans:
        return []
    titles = [rf"\multicolumn{{{len(span)}}}{{c}}{{{latex_text(title)}}}" for title, span in grid.spans]
    rules = [rf"\cmidrule(lr){{{span.start + 1}-{span.stop}}}" for _, span in grid.spans]
    return [" & ".join([*[""] * grid.n_leading, *titles, r"\\"]), " ".join(rules)]


def _latex_field(field: Field) -> str:
    marks = {None: "{}", 1: r"\textbf{{{}}}", 2: r"\underline{{{}}}"}
    text = marks[field.rank].format(latex_text(field.text))
    return text + (rf"{{\scriptsize{{}}{field.interval.replace('±', _LATEX_PM)}}}" if field.interval else "")


def table_records(table: Table, not_applicable: str | None = None) -> list[dict[str, Any]]:
    """Give flat rows at full precision, each of which stands alone: it carries its status and signature."""
    about = _about(table) | {"notes": " ".join(table.notes[1:])}
    records = []
    for row in table.rows:
        numbers: dict[str, Any] = {}
        for column in table.columns:
            key = column.key + (f"[{table.convention}]" if table.convention and column.declaration.per_view else "")
            numbers[key] = row.values.get(column.key, not_applicable if row.objects else None)
            if table.over:
                numbers[f"{key}_std"] = row.std.get(column.key)
            if table.options.ci:
                numbers[f"{key}_low"], numbers[f"{key}_high"] = row.intervals.get(column.key, (None, None))
        records.append(_row_facts(table, row) | numbers | about)
    return records


def as_csv(*tables: Table) -> str:
    """Write a line for each row of each table. Its `dataset` and `setting` tell the tables apart."""
    records = [record for table in tables for record in table_records(table, "n/a")]
    keys = dict.fromkeys(key for record in records for key in record)
    return csv_text([{key: record.get(key) for key in keys} for record in records])


def as_json(*tables: Table) -> str:
    data = list(map(_table_data, tables))
    return json_text(data[0] if len(data) == 1 else {"final": all(table.final for table in tables), "tables": data})


def _table_data(table: Table) -> dict[str, Any]:
    rows = []
    for row in table.rows:
        numbers: dict[str, Any] = {"means": row.values} | ({"std": row.std} if table.over else {})
        numbers["ranks"] = row.ranks
        if row.n_infinite:
            numbers["n_infinite"] = row.n_infinite
        if row.sample_sizes:
            numbers["sample_sizes"] = row.sample_sizes
        if table.options.ci:
            numbers["intervals"] = row.intervals
        shown = row.status != "pending"
        nested = {name: by_part(values, table.columns) if shown else None for name, values in numbers.items()}
        cells = {"cells": [state.cell.method for state in row.entry.states]} if table.over else {}
        rows.append(_row_facts(table, row) | cells | {"ceiling": row.entry.is_ceiling} | nested)
    columns = [
        {
            "key": column.key,
            "title": column.title(table.convention),
            "lower_is_better": column.lower_is_better if column.declaration.is_ranked else None,
        }
        for column in table.columns
    ]
    facts = {"final": table.final, "group_by": table.group_by, "over": table.over, "notes": table.notes}
    return _about(table) | facts | {"columns": columns, "rows": rows}


def _row_facts(table: Table, row: Row) -> dict[str, Any]:
    facts: dict[str, Any] = {} if row.group is None else {"group": row.group}
    facts |= {
        "method": row.entry.method,
        "label": row.entry.label,
        "status": row.status,
        "count": row.count,
        "n": row.n,
        "n_expected": row.n_expected,
        "n_excluded": row.n_excluded,
        "n_declared_failures": row.n_declared_failures,
    }
    if table.over:
        facts["n_cells"] = len(row.entry.states)
    if table.options.include_excluded:
        facts["n_excluded_included"] = row.n_kept_in
    return facts | {"source": row.entry.source}


def _about(table: Table) -> dict[str, Any]:
    state = table.states[0]
    return {
        "dataset": state.cell.dataset.name,
        "setting": state.cell.setting,
        "fingerprint": state.dataset_summary.fingerprint,
        "signature": state.signature,
    }


WRITERS: dict[str, Callable[..., str]] = {"md": as_markdown, "latex": as_latex, "csv": as_csv, "json": as_json}
