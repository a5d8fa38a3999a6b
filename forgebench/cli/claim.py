"""`forge claim`."""

from typing import Annotated

import typer

from forgebench.cli.common import Cpu, Db, Gpus, Settings, app, registry_path, say


@app.command()
def claim(
    gpu: Gpus = None,
    cpu: Cpu = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep running, and score meshes as they appear.")] = False,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the workers on this Ray cluster.")] = None,
    time_limit: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Fail a job that takes longer.  [default: scales with the job]"),
    ] = None,
    settings: Settings = None,
    db: Db = None,
) -> None:
    """Place and score whatever is pending. Stop it at any time: nothing is lost.

    Example: forge claim --gpu all
    """
    from forgebench.cli.progress import ClaimDisplay
    from forgebench.workers.signals import Interrupted
    from forgebench.workflows import claim as workflow

    try:
        with ClaimDisplay() as display:
            done = workflow.claim(
                registry_path(db), settings or (), gpu=gpu, cpu=cpu, ray=ray, watch=watch, time_limit=time_limit,
                on_progress=display.show, say=display.say,
            )  # fmt: skip
    except Interrupted as interruption:
        say("stopped; finished scores are kept, and `forge claim` goes on from here")
        raise typer.Exit(interruption.exit_code) from None
    if done.seconds:
        print(f"{done.scored} scored, {done.placed} placed, {done.failed} failed in {done.seconds:.1f} s")
    else:
        print("nothing to claim")
    if done.failed:
        raise typer.Exit(1)
