"""`forge table`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from forgebench.cli.cells import Dataset, Setting, fail_if_unfinished
from forgebench.cli.common import Db, Json, Methods, Metrics, Overrides, Partial, app, open_db, put_off_collection, say
from forgebench.errors import InputError


@app.command()
def table(
    dataset: Dataset,
    setting: Setting,
    md: Annotated[bool, typer.Option("--md", help="Print Markdown.")] = False,
    latex: Annotated[bool, typer.Option("--latex", help="Print a booktabs tabular.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    json: Json = False,
    metrics: Metrics = None,
    methods: Methods = None,
    over: Annotated[
        str | None,
        typer.Option("--over", metavar="TAG", help="Print mean ± standard deviation over a tag, such as seed."),
    ] = None,
    partial: Partial = False,
    common: Annotated[bool, typer.Option("--common", help="Average over only the objects that all rows have.")] = False,
    ci: Annotated[bool, typer.Option("--ci", help="Add 95% bootstrap intervals over objects.")] = False,
    by: Annotated[
        str | None, typer.Option("--by", metavar="CSV[:COLUMN]", help="Group the objects by a column of this CSV file.")
    ] = None,
    include_excluded: Annotated[
        bool, typer.Option("--include-excluded", help="Average over the excluded objects too.")
    ] = False,
    into: Annotated[
        Path | None, typer.Option("--into", metavar="FILE", help="Rewrite the marked block in a .md or .tex file.")
    ] = None,
    block: Annotated[
        str | None, typer.Option("--block", metavar="NAME", help="The block's name.  [default: DATASET SETTING]")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="With --into: write nothing, and fail if out of date.")
    ] = False,
    overrides: Overrides = None,
    db: Db = None,
) -> None:
    """Print a table with a row for each method. An unfinished cell shows no numbers, and the exit code is then 1.

    DATASET and SETTING may be lists, such as 1v,4v or all, which are set side by side.

    \b
    Example: forge table fb150 4v --latex --ci
    """
    put_off_collection()
    from forgebench.report.output.grids import print_grid, print_lines
    from forgebench.report.table.blocks import style_of, update_block
    from forgebench.report.table.build import TableOptions, build_tables
    from forgebench.report.table.formats import WRITERS
    from forgebench.report.table.layout import table_grid, table_notes

    styles = {style for style, chosen in {"md": md, "latex": latex, "csv": csv, "json": json}.items() if chosen}
    if len(styles) > 1:
        raise InputError("choose one of --md, --latex, --csv and --json")
    if into and not styles <= {style_of(into)}:
        raise InputError(f"--into {into} takes --{style_of(into)}; a .tex file gets LaTeX, and any other Markdown")
    if not into and (check or block):
        raise InputError("--check and --block need --into FILE")
    options = TableOptions(
        metrics=metrics or ("all" if csv or json else None), methods=methods, over=over,
        partial=partial, common=common, ci=ci, by=by, include_excluded=include_excluded,
    )  # fmt: skip
    with open_db(db) as registry:
        tables = build_tables(registry, dataset, setting, overrides or (), options)
    if into:
        current = update_block(into, block or f"{dataset} {setting}", WRITERS[style_of(into)](*tables), check=check)
        if check and not current:
            say(f"{into} is out of date; run this command again without --check")
            raise typer.Exit(1)
        say(f"{into} is up to date" if current else f"updated {into}")
    elif styles:
        sys.stdout.write(WRITERS[styles.pop()](*tables))
    else:
        print_grid(table_grid(*tables))
        print_lines("", *table_notes(*tables))
    fail_if_unfinished([state for each in tables for state in each.states], overrides)
