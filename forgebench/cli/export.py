"""`forge export`."""

from typing import Annotated

import typer

from forgebench.cli.cells import Dataset, Method, Setting, Tags, fail_if_unfinished
from forgebench.cli.common import Db, Force, Out, Settings, app, open_db, say


@app.command()
def export(
    dataset: Dataset,
    setting: Setting,
    method: Method,
    out: Out,
    partial: Annotated[bool, typer.Option("--partial", help="Write an unfinished cell's means, marked.")] = False,
    tags: Tags = None,
    force: Force = False,
    settings: Settings = None,
    db: Db = None,
) -> None:
    """Write a cell's summary.json, results.json and results.csv. An unfinished cell has no means, and exits 1.

    Example: forge export fb150 4v pixal3d --out results/pixal3d
    """
    from forgebench.registry.state.cells import cell_state
    from forgebench.registry.tags import with_tags
    from forgebench.report.export import export_cell

    with open_db(db) as registry:
        state = cell_state(registry, dataset, setting, with_tags(method, tags), settings or ())
        export_cell(registry, state, out, partial=partial, force=force)
    say(f"wrote summary.json, results.json and results.csv in {out}")
    fail_if_unfinished([state], settings)
