"""`forge figure`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from forgebench.cli.cells import Dataset, Setting, fail_if_unfinished
from forgebench.cli.common import Cpu, Db, Force, Gpu, Overrides, app, open_db, say


@app.command()
def figure(
    dataset: Dataset,
    setting: Setting,
    out: Annotated[Path, Option("--out", metavar="FILE", help="A .png, .pdf or .svg file.")],
    methods: Annotated[
        list[str] | None, typer.Argument(metavar="METHOD", help="The columns, in order. With none, all methods.")
    ] = None,
    objects: Annotated[list[str] | None, Option(metavar="LIST", help="Show these objects, in this order.")] = None,
    pick: Annotated[
        str | None, Option(metavar="random|best|median|worst", help="The rule that picks objects.  [default: random]")
    ] = None,
    count: Annotated[int | None, Option("--count", "-n", metavar="N", help="How many to pick.  [default: 4]")] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of --pick random.")] = 0,
    metric: Annotated[
        str | None, Option("--metric", metavar="NAME", help="Rank by this column, and print it under the panels.")
    ] = None,
    of: Annotated[str | None, Option(metavar="METHOD", help="Rank by this method.  [default: the mean of all]")] = None,
    style: Annotated[
        list[str] | None,
        Option(metavar="LIST", help="A row for each of colour, shaded, clay, normals, error, missing and overlay."),
    ] = None,
    view: Annotated[
        list[str] | None,
        Option(metavar="TAG|ELEVATION,AZIMUTH", help="A row for each camera. Repeatable.  [default: 25,315]"),
    ] = None,
    up: Annotated[str | None, Option(metavar="x|y|z", help="The GT's up axis.  [default: the protocol's]")] = None,
    error_max: Annotated[
        float | None,
        Option(metavar="PERCENT", help="The colour bar's end, as a percentage of the GT's size.  [default: 5]"),
    ] = None,
    width: Annotated[float, Option(metavar="INCHES", help="The figure's width on the page.")] = 6.875,
    dpi: Annotated[int, Option(metavar="N", help="The pictures' pixels to the inch.")] = 300,
    no_caption: Annotated[bool, Option("--no-caption", help="Print the caption, but do not draw it.")] = False,
    force: Force = False,
    gpu: Gpu = None,
    cpu: Cpu = False,
    overrides: Overrides = None,
    db: Db = None,
) -> None:
    """Draw a grid of objects and methods beside the input and the GT, and print its caption.

    \b
    Example: forge figure fb150 4v pixal3d cupid --pick median --style colour,error --out grid.pdf
    """
    from forgebench.report.output.text import plain
    from forgebench.workflows.figure.options import FigureOptions
    from forgebench.workflows.figure.run import write_figure

    options = FigureOptions(
        objects=objects or (), pick=pick, count=count, seed=seed, metric=metric, of=of, styles=style or (),
        views=view or (), up=up, error_max=error_max, width=width, dpi=dpi, caption=not no_caption,
    )  # fmt: skip
    with open_db(db) as registry:
        written = write_figure(
            registry, dataset, setting, methods or (), out, options, overrides or (),
            gpu=gpu, cpu=cpu, force=force, say=say,
        )  # fmt: skip
    print(plain(written.caption))
    say(f"wrote {out}")
    fail_if_unfinished(written.unfinished, overrides)
