"""`forge fail`."""

from typing import Annotated

import typer

from forgebench.cli.cells import Dataset, Method, Setting, Tags
from forgebench.cli.common import Db, app, db_suffix, open_db, say
from forgebench.errors import InputError


@app.command()
def fail(
    dataset: Dataset,
    setting: Setting,
    method: Method,
    objects: Annotated[
        list[str] | None, typer.Argument(metavar="OBJECT", help="The objects. With none, only list the failures.")
    ] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="What went wrong. Exports list it.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Expect predictions of these objects again.")] = False,
    tags: Tags = None,
    db: Db = None,
) -> None:
    """Declare that a method made nothing usable for these objects, then list its failures.

    Each is scored as an empty prediction, so the cell can be final and the failure counts against the method.

    \b
    Example: forge fail gso 1v ours mug --reason "out of memory"
    """
    from forgebench.registry.queue.failures import declare_failures, undo_failures
    from forgebench.registry.state.cells import cell_state
    from forgebench.registry.tags import with_tags
    from forgebench.registry.wording import counted
    from forgebench.report.advice import next_steps
    from forgebench.report.output.text import plain

    if not objects and (reason or undo):
        raise InputError("name the objects that the method failed on")
    cell = dataset, setting, with_tags(method, tags)
    with open_db(db, "write" if objects else "read") as registry:
        if not objects:
            state = cell_state(registry, *cell)
        elif undo:
            state = undo_failures(registry, *cell, objects)
        else:
            state = declare_failures(registry, *cell, objects, reason)
    for name, why in state.failures.items():
        print(f"{plain(name)}\t{plain(why)}")
    say(f"{state.cell.words} has {counted(len(state.failures), 'declared failure')}")
    for step in next_steps(state):
        say(f"next: {step}{db_suffix()}")
