"""`forge report`."""

import math
from typing import Annotated

import typer

from forgebench.cli.cells import AnyDataset
from forgebench.cli.common import Cpu, Db, Force, Gpu, Out, Overrides, Partial, app, open_db, say
from forgebench.errors import InputError


@app.command()
def report(
    out: Out,
    dataset: AnyDataset = None,
    pictures: Annotated[
        str | None,
        typer.Option(metavar="N|all", help="Draw each table's N worst objects.  [default: all that 3 minutes allow]"),
    ] = None,
    partial: Partial = False,
    show_paths: Annotated[
        bool, typer.Option("--show-paths", help="Show file paths and host names, which are hidden from reviewers.")
    ] = False,
    force: Force = False,
    gpu: Gpu = None,
    cpu: Cpu = False,
    overrides: Overrides = None,
    db: Db = None,
) -> None:
    """Write a static site: status, tables, charts, and a page for each object with its renders and error maps.

    \b
    Example: forge report --out site --pictures all
    """
    from forgebench.workflows.gallery.run import write_report

    if pictures is not None and pictures != "all" and not pictures.isdecimal():
        raise InputError(f"--pictures {pictures}: expected a number of objects, or all")
    count = None if pictures is None else math.inf if pictures == "all" else int(pictures)
    with open_db(db) as registry:
        states = write_report(
            registry,
            out,
            dataset,
            overrides or (),
            partial=partial,
            show_paths=show_paths,
            pictures=count,
            gpu=gpu,
            cpu=cpu,
            force=force,
            say=say,
        )
    if unfinished := sum(not state.final for state in states):
        say(f"{unfinished} of {len(states)} cells are not final, and are shown as such")
    print(out / "index.html")
