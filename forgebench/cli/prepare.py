"""`forge prepare`."""

from pathlib import Path
from typing import Annotated

import typer

from forgebench.cli.common import Cpu, Force, Gpu, app, say


@app.command()
def prepare(
    source: Annotated[Path, typer.Argument(help="A folder or {obj} pattern: of GT meshes, or of folders of frames.")],
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The dataset's folder: new, or prepared before.")],
    front: Annotated[
        str | None,
        typer.Option(
            metavar="CAMERA", help="Frames: the front camera.  [default: the one named front, or the least hidden]"
        ),
    ] = None,
    res: Annotated[
        int | None, typer.Option(min=32, max=4096, help="Meshes: the frame's side in pixels.  [default: 768]")
    ] = None,
    up: Annotated[str | None, typer.Option(metavar="y|z", help="Meshes: the axis that is up.  [default: z]")] = None,
    turns: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Meshes: JSON with each one's turn about Z, in degrees.")
    ] = None,
    force: Force = False,
    gpu: Gpu = None,
    cpu: Cpu = False,
) -> None:
    """Make a dataset from GT meshes, or from full frames with masks and cameras.

    \b
    SOURCE/<obj>.glb                   renders eight views of each
    'gso/{obj}/meshes/model.obj'       likewise, from a pattern
    SOURCE/<obj>/<any name>.glb        with the next three, crops input and held-out views
    SOURCE/<obj>/frames/<camera>.png
    SOURCE/<obj>/masks/<camera>.png    the visible mask; without masks/, the frame's alpha
    SOURCE/<obj>/cameras/<camera>.npz  fx, fy, cx, cy, c2w_cv

    Prints the command that registers the result. Exits 1 if an object was skipped.

    \b
    Example: forge prepare scans --out my-benchmark
    """
    from forgebench.evaluator.device import pick_device
    from forgebench.report.output.text import command
    from forgebench.workflows.prepare.run import prepare

    prepared = prepare(
        source, out, pick_device(gpu, cpu, say), res=res, up=up, turns=turns, front=front, force=force, say=say
    )
    for name, cause in prepared.skipped.items():
        say(f"skipped {name}: {cause}")
    say(f"prepared {len(prepared.objects)} of {len(prepared.objects) + len(prepared.skipped)} objects")
    if prepared.objects:
        say("to register the dataset, run:")
        print(command("add", "dataset", out.resolve().name, *prepared.add_flags))
    if prepared.skipped:
        raise typer.Exit(1)
