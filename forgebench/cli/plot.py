"""`forge plot`."""

from pathlib import Path
from typing import Annotated

import typer

from forgebench.cli.cells import Dataset, Setting, fail_if_unfinished
from forgebench.cli.common import Db, Force, Methods, Metrics, Overrides, app, open_db, say


@app.command()
def plot(
    dataset: Dataset,
    setting: Setting,
    x: Annotated[str, typer.Option("--x", metavar="TAG|setting", help="What the horizontal axis shows, such as step.")],
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="The .pdf, .svg or .png file to write.")],
    metrics: Metrics = None,
    methods: Methods = None,
    over: Annotated[
        str | None, typer.Option("--over", metavar="TAG", help="Average each point over this tag.  [default: seed]")
    ] = None,
    std: Annotated[bool, typer.Option("--std", help="Draw ± the standard deviation over seeds as the bands.")] = False,
    no_caption: Annotated[bool, typer.Option("--no-caption", help="Print the caption, and do not draw it.")] = False,
    force: Force = False,
    overrides: Overrides = None,
    db: Db = None,
) -> None:
    """Draw metrics against a tag or the setting, with 95% intervals. An unfinished point is left out, with exit code 1.

    \b
    Example: forge plot gso 1v --x step --metrics nv_lpips,cd_l1 --out curves.pdf
    """
    from forgebench.report.output.grids import print_lines
    from forgebench.report.output.pages import figure_format
    from forgebench.report.plot.build import build_plot
    from forgebench.report.plot.draw import write_plot

    figure_format(out)
    with open_db(db) as registry:
        result = build_plot(
            registry, dataset, setting, overrides or (), x=x, metrics=metrics, methods=methods, over=over, std=std
        )
    if any(entry.final for table in result.tables for entry in table.entries):
        write_plot(result, out, with_caption=not no_caption, force=force)
        print_lines(result.caption)
        say(f"wrote {out}")
    else:
        say(f"no point is final yet, so {out} is not written")
    fail_if_unfinished(result.states, overrides)
