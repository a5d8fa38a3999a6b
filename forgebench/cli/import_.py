"""`forge import`."""

from pathlib import Path
from typing import Annotated

import typer

from forgebench.cli.cells import Dataset, Method, Setting
from forgebench.cli.common import Db, app, open_db


@app.command("import")
def import_(
    dataset: Dataset,
    setting: Setting,
    method: Method,
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="CSV or JSON files. Give all shards at once.")],
    evaluator: Annotated[str, typer.Option(metavar="NAME", help="What computed these results.")] = "imported",
    mapping: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="THEIRS=OURS", help="Name a column, such as lp=nv_lpips. Repeatable."),
    ] = None,
    db: Db = None,
) -> None:
    """Read another evaluator's per-object results.csv or results.json files, for `forge compare`.

    \b
    Example: forge import fb150 4v pixal3d shard0/results.csv shard1/results.csv --evaluator original
    """
    from forgebench.report.imports.run import import_results
    from forgebench.report.output.grids import print_lines

    with open_db(db, "write") as registry:
        print_lines(*import_results(registry, dataset, setting, method, files, evaluator, mapping or ()))
