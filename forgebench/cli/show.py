"""`forge show`."""

from pathlib import Path
from typing import Annotated

import typer

from forgebench.cli.cells import Dataset, Setting
from forgebench.cli.common import Cpu, Db, Force, Gpu, Json, Overrides, app, open_db, print_json, say
from forgebench.errors import InputError


@app.command()
def show(
    dataset: Dataset,
    setting: Setting,
    names: Annotated[
        list[str], typer.Argument(metavar="METHOD|OBJECT", help="Any methods, and then the object's name.")
    ],
    json: Json = False,
    png: Annotated[
        Path | None, typer.Option("--png", metavar="FILE", help="Write the photo, renders and error maps of a view.")
    ] = None,
    view: Annotated[
        str | None, typer.Option("--view", metavar="TAG", help="The view for --png.  [default: the first novel one]")
    ] = None,
    force: Force = False,
    gpu: Gpu = None,
    cpu: Cpu = False,
    overrides: Overrides = None,
    db: Db = None,
) -> None:
    """Show one object: every view's numbers, its provenance and its attempts. With no METHOD, under every method.

    \b
    Example: forge show fb150 4v pixal3d insole_001 --png insole.png
    """
    from forgebench.registry.state.statuses import ObjectStatus
    from forgebench.report.show import describe_object, object_states, print_object

    if view and not png:
        raise InputError("--view chooses the view for --png FILE")
    if png and png.suffix.lower() != ".png":
        raise InputError(f"--png {png}: give a name that ends in .png")
    *methods, name = names
    with open_db(db) as registry:
        states = object_states(registry, dataset, setting, methods, name, overrides or ())
        records = [describe_object(registry, state, name) for state in states]
        if png:
            from forgebench.workflows.gallery.run import write_strip

            write_strip(registry, states, name, view, png, gpu, cpu, force, say)
            absent = ", ".join(record["method"] for record in records if record["state"] is not ObjectStatus.SCORED)
            say(f"wrote {png}" + (f", without {absent}: not scored" if absent else ""))
    if json:
        print_json(records[0] if len(methods) == 1 else records)
        return
    for state, record in zip(states, records, strict=True):
        print_object(state, record)
