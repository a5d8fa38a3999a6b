"""`forge export`."""

from typing import Annotated

import typer

from forgebench.cli.cells import AnyDataset, AnyMethod, AnySetting, Tags, fail_if_unfinished
from forgebench.cli.common import Cpu, Db, Force, Gpu, Out, Overrides, app, open_db, say
from forgebench.errors import InputError


@app.command()
def export(
    out: Out,
    dataset: AnyDataset = None,
    setting: AnySetting = None,
    method: AnyMethod = None,
    partial: Annotated[bool, typer.Option("--partial", help="Write an unfinished cell's means, marked.")] = False,
    meshes: Annotated[bool, typer.Option("--meshes", help="Also write each prediction as it was placed.")] = False,
    renders: Annotated[bool, typer.Option("--renders", help="Also write each scored view's raw render.")] = False,
    tags: Tags = None,
    force: Force = False,
    gpu: Gpu = None,
    cpu: Cpu = False,
    overrides: Overrides = None,
    db: Db = None,
) -> None:
    """Write each cell's numbers as JSON and CSV.

    Unless you name one cell, it adds a lock file for each dataset, and MANIFEST.sha256. An unfinished cell has no
    means, and the exit code is then 1.

    \b
    Example: forge export --out results
    """
    from forgebench.registry.tags import with_tags
    from forgebench.registry.wording import counted
    from forgebench.workflows.export import run

    if tags and not method:
        raise InputError("--tag names one cell of a METHOD; give DATASET SETTING METHOD too")
    options = run.ExportOptions(partial=partial, meshes=meshes, renders=renders, force=force, gpu=gpu, cpu=cpu)
    with open_db(db) as registry:
        name = method and with_tags(method, tags)
        done = run.export(registry, dataset, setting, name, out, options, overrides or (), say)
    if done.n_files is None:
        say(f"wrote summary.json, results.json and results.csv in {out}")
    else:
        say(
            f"wrote {counted(len(done.states), 'cell')} in {out}; MANIFEST.sha256 lists {counted(done.n_files, 'file')}"
        )
    fail_if_unfinished(done.states, overrides)
