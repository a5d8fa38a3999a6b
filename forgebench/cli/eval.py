"""`forge eval`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from forgebench.cli.common import Cpu, Db, Gpus, Json, Overrides, app, db_suffix, registry_path, say


@app.command("eval")
def evaluate(
    methods: Annotated[
        list[str], typer.Argument(metavar="METHOD=PATTERN", help="A name for each method, and where its meshes are.")
    ],
    gt: Annotated[str, typer.Option(metavar="PATTERN|DIR", help="The GT meshes, with {obj} for each one's name.")],
    protocol: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="A protocol's name or .toml file.  [default: general]")
    ] = None,
    objects: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A list of the objects to use.  [default: all]")
    ] = None,
    place: Annotated[
        str | None,
        typer.Option(
            metavar="none|fit|align", help="How to move each mesh onto its GT.  [default: the protocol's, or fit]"
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The dataset's name.  [default: the GT folder's]")
    ] = None,
    json: Json = False,
    overrides: Overrides = None,
    gpu: Gpus = None,
    cpu: Cpu = False,
    db: Db = None,
) -> None:
    """Register, place and score each method's meshes, and print the table. Running it again does only what is new.

    In a pattern, {obj} stands for each object's name. The scores are kept in the registry, where other commands find
    them under the dataset's name and the setting `default`.

    \b
    Example: forge eval --gt 'gso/{obj}/meshes/model.obj' ours='out/{obj}/mesh.obj' base='b/{obj}_textured.glb'
    """
    from forgebench.cli.progress import scoring_display, summary
    from forgebench.cli.table import table
    from forgebench.protocols.loading import DEFAULT
    from forgebench.protocols.protocol import Protocol
    from forgebench.report.output.text import command
    from forgebench.workflows.claim import claim
    from forgebench.workflows.eval.methods import read_methods
    from forgebench.workflows.eval.naming import SETTING
    from forgebench.workflows.eval.run import register

    path, chosen = registry_path(db), Protocol.named(protocol or DEFAULT, overrides or ())
    dataset = register(path, gt, read_methods(methods), chosen, objects, place, name, say, overrides or ())
    with scoring_display("the same command") as display:
        done = claim(
            path, dataset=dataset, setting=SETTING, gpu=gpu, cpu=cpu, on_progress=display.show, say=display.say
        )
    say(summary(done) if done.seconds else "nothing new to score")
    over = ["--over", "seed"] * any(re.match(r"[^=]+:([^/]*,)?seed=", each) for each in methods)
    say(f"for a paper: {command('table', dataset, SETTING, *over, '--latex')}{db_suffix()}\n")
    table(dataset, SETTING, json=json, db=db)
