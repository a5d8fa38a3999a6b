"""`forge score`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from forgebench.cli.common import Cpu, Gpu, Json, Overrides, app, print_json, say
from forgebench.protocols.shipped import SHIPPED


@app.command()
def score(
    pred: Annotated[
        Path,
        typer.Argument(metavar="PRED", help="The predicted mesh or point cloud, a 3DGS .ply, or a folder of views."),
    ],
    gt: Annotated[Path, typer.Argument(metavar="GT", help="The GT mesh or point cloud, or a folder of its views.")],
    protocol: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help=f"A .toml file, or one of {', '.join(SHIPPED)}.  [default: general]"),
    ] = None,
    place: Annotated[
        str, typer.Option(metavar="none|fit|align", help="How to move PRED onto GT. fit finds its pose and scale.")
    ] = "none",
    mirror: Annotated[bool, typer.Option("--mirror", help="With --place fit: fit PRED's mirror image.")] = False,
    overrides: Overrides = None,
    gpu: Gpu = None,
    cpu: Cpu = False,
    json: Json = False,
) -> None:
    """Score one prediction against its GT, with no registry.

    \b
    Example: forge score pred.glb gt.glb --place fit --json
    """
    from forgebench.evaluator.device import pick_device
    from forgebench.metrics.remarks import remark_of
    from forgebench.protocols.loading import DEFAULT
    from forgebench.workflows.score import Scorer

    pick_device(gpu, cpu, say)
    scorer = Scorer(overrides or (), protocol=protocol or DEFAULT, gpu=gpu, cpu=cpu, preload=False)
    result = scorer.score(pred, gt, place, mirror)
    can_fit = place == "none" and not (pred.is_dir() or gt.is_dir())
    values = result.nv | result.geometry
    metrics = {name: scorer.protocol.metric(name) for name in values}
    for code, remark in result.flags.items():
        if not metrics or any(map(remark_of(code).bears_on, metrics.values())):
            say(f"note: {pred}: {remark}" + ("; try --place fit" if code == "other_frame" and can_fit else ""))
    if json:
        print_json(asdict(result))
    else:
        width = max([19, *map(len, [*values, *result.not_applicable])])
        for metric, value in values.items():
            is_count = not metrics[metric].is_ranked and float(value).is_integer()
            digits = 0 if is_count else max(4, metrics[metric].digits)
            print(f"{metric:<{width}} {value:.{digits}f}")
        for metric, reason in result.not_applicable.items():
            print(f"{metric:<{width}} n/a: {reason}")
        print(result.signature)
    for cause in dict.fromkeys(result.failures.values()):
        say(f"no {', '.join(metric for metric, its in result.failures.items() if its == cause)}: {cause}")
    if result.failures:
        raise typer.Exit(1)
