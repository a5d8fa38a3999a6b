"""`forge claim`."""

from typing import Annotated

import typer

from forgebench.cli.cells import AnyDataset, AnyMethod, AnySetting
from forgebench.cli.common import Cpu, Db, Gpus, Overrides, app, registry_path


@app.command()
def claim(
    dataset: AnyDataset = None,
    setting: AnySetting = None,
    method: AnyMethod = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="Take only the next N objects of each cell, as a smoke test.")
    ] = None,
    gpu: Gpus = None,
    cpu: Cpu = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep running, and score meshes as they appear.")] = False,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the workers on this Ray cluster.")] = None,
    time_limit: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Fail a job that takes longer.  [default: scales with the job]"),
    ] = None,
    overrides: Overrides = None,
    db: Db = None,
) -> None:
    """Place and score whatever is pending, in all cells or in those named. Stop it at any time: nothing is lost.

    \b
    Example: forge claim --gpu all
    """
    from forgebench.cli.progress import scoring_display, summary
    from forgebench.workflows import claim as workflow

    with scoring_display("`forge claim`") as display:
        done = workflow.claim(
            registry_path(db), overrides or (), dataset=dataset, setting=setting, method=method, limit=limit,
            gpu=gpu, cpu=cpu, ray=ray, watch=watch, time_limit=time_limit, on_progress=display.show, say=display.say,
        )  # fmt: skip
    print(summary(done))
    if done.failed:
        raise typer.Exit(1)
