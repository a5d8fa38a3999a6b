"""`forge demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from forgebench.cli.common import Cpu, Gpu, app, open_db, say


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder for its files.")] = Path("forge-demo"),
    gpu: Gpu = None,
    cpu: Cpu = False,
) -> None:
    """Make a small benchmark, score four methods on it, and print the status grid and the table.

    It keeps a registry of its own in DIR, and touches no other.

    \b
    Example: forge demo
    """
    from forgebench.cli.progress import ClaimDisplay
    from forgebench.registry.state.cells import cell_states
    from forgebench.report.output.grids import print_grid, print_lines
    from forgebench.report.output.text import command
    from forgebench.report.status import print_status
    from forgebench.report.table.build import build_table
    from forgebench.report.table.layout import table_grid
    from forgebench.workflows.demo.run import DATASET, SETTING, UNFINISHED, run_demo

    with ClaimDisplay() as display:
        made = run_demo(folder, gpu, cpu, display.show, display.say)
    with open_db(made.db) as registry:
        states, table = cell_states(registry, DATASET), build_table(registry, DATASET, SETTING)
    print_status(states)
    print()
    print_grid(table_grid(table))
    print_lines("", *table.notes)
    print_lines(*(f"left out {each.metric}, which has no weights: {each.reason}" for each in made.left_out))
    say(f"\nto go on with this registry:\n  export FORGE_DB={shlex.quote(str(made.db.resolve()))}")
    if any(state.missing for state in states if state.cell.method == UNFINISHED):
        say(f"'{UNFINISHED}' lacks a mesh on purpose, so the table withholds its numbers. To complete it:")
        say(f"  {command('add', 'meshes', DATASET, SETTING, UNFINISHED, made.held_back.parent, '--top-up')}")
        say(f"  forge claim && {command('table', DATASET, SETTING)}")
    for problem in made.problems:
        say(f"error: {problem}")
    if made.problems:
        raise typer.Exit(1)
