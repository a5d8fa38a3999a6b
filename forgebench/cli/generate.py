"""`forge todo` and `forge generate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from forgebench.cli.cells import AnyDataset, AnyMethod, AnySetting
from forgebench.cli.common import Cpu, Db, Force, Gpus, Json, app, open_db, print_json, say

if TYPE_CHECKING:
    from forgebench.workflows.generate.run import CellReport


@app.command()
def todo(
    dataset: AnyDataset = None,
    setting: AnySetting = None,
    method: AnyMethod = None,
    anew: Annotated[bool, typer.Option("--all", help="Plan to regenerate every object, not just the missing.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the missing_* files and SUMMARY.json here.")
    ] = None,
    force: Force = False,
    json: Json = False,
    db: Db = None,
) -> None:
    """Show how many meshes each cell lacks.

    \b
    Example: forge todo --out todo
    """
    from forgebench.report.output.text import console
    from forgebench.workflows.generate.todo import find_todo, matrix, summary, write_todo

    with open_db(db) as registry:
        todos = find_todo(registry, dataset, setting, method, anew)
    if out:
        write_todo(todos, out, force)
        lacking = sum(bool(each.missing) for each in todos)
        say(f"wrote {out / 'SUMMARY.json'}, and missing_* files for {lacking} cell(s)")
    if json:
        print_json(summary(todos))
    elif todos:
        console().print(matrix(todos))
    else:
        say("no cells yet; declare some with `forge add study`, or run: forge generate DATASET 4v visual-hull")
    for obstacle in dict.fromkeys(each.obstacle for each in todos if each.obstacle):
        say(obstacle)
    commands = [each.command for each in todos if each.command and not each.obstacle]
    for command in commands if anew else ():
        say(f"next: {command}")
    if commands and not anew:
        say("next: forge generate (with --gpu all to use every GPU)")


@app.command()
def generate(
    dataset: AnyDataset = None,
    setting: AnySetting = None,
    method: AnyMethod = None,
    gpu: Gpus = None,
    cpu: Cpu = False,
    anew: Annotated[bool, typer.Option("--all", help="Start a new run, in which every object is missing.")] = False,
    top_up: Annotated[bool, typer.Option("--top-up", help="Add to meshes that something else made.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the commands and change nothing.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder for new runs.  [default: generated, beside the registry]"),
    ] = None,
    db: Db = None,
) -> None:
    """Run a method on the objects that its cell lacks, and queue the meshes for `forge claim`.

    With no METHOD, it takes every cell that lacks meshes.

    \b
    Example: forge generate toys300 4v visual-hull
    """
    from forgebench.workers.signals import Interrupted, interruptible
    from forgebench.workflows.generate import run as workflow

    options = workflow.GenerateOptions(workflow.pick_gpus(gpu, cpu), anew, top_up, dry_run, out, say)
    try:
        with interruptible(), open_db(db, "read" if dry_run else "write") as registry:
            reports = workflow.generate(registry, dataset, setting, method, options)
    except Interrupted as interruption:
        say("stopped; finished meshes are kept, and `forge generate` without --all goes on from here")
        raise typer.Exit(interruption.exit_code) from None
    for report in reports:
        _print_report(report, dry_run)
    if not reports:
        say("no cell lacks meshes")
    if any(report.generated for report in reports):
        say("next: forge claim")
    if any(report.problem or (report.missing and not dry_run) for report in reports):
        raise typer.Exit(1)


def _print_report(report: "CellReport", dry_run: bool) -> None:
    words = report.cell.words
    if dry_run:
        say(f"{words}: {len(report.missing)} to generate")
        for command in report.commands:
            print(command)
    else:
        print(f"{words}: {report.generated} generated, {len(report.missing)} missing")
    for name, cause in report.failed.items():
        say(f"  {name}: {cause}")
    if report.failed:
        say(f"  to try these again: forge retry {words} && forge generate {words}")
        say(f"  to count them against the method: forge fail {words} OBJECT... --reason TEXT")
    if report.problem:
        say(f"  {report.problem}")
