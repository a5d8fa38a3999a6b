"""`forge retry`, `rescore`, `exclude`, `remove`, `backup` and `merge`."""

from pathlib import Path
from typing import Annotated

import typer

from forgebench.cli.cells import AnyDataset, AnyMethod, AnySetting, Dataset, Method, Setting, Tags
from forgebench.cli.common import Db, Force, Overrides, app, open_db, say
from forgebench.errors import InputError

Objects = Annotated[list[str] | None, typer.Argument(metavar="OBJECT", help="The objects' names.")]


@app.command()
def retry(
    dataset: AnyDataset = None,
    setting: AnySetting = None,
    method: AnyMethod = None,
    objects: Objects = None,
    db: Db = None,
) -> None:
    """Queue failed jobs again: all of them, or those of the cells and objects named.

    \b
    Example: forge retry fb150 4v cupid
    """
    from forgebench.registry.queue import commands as queue
    from forgebench.registry.wording import counted

    with open_db(db, "write") as registry:
        count = queue.retry(registry, dataset, setting, method, objects or ())
    print(f"{counted(count, 'failed job')} queued again")
    if count:
        say("next: forge claim (or forge generate, for meshes that failed to be made)")


@app.command()
def rescore(
    dataset: Dataset,
    setting: AnySetting = None,
    method: AnyMethod = None,
    objects: Objects = None,
    overrides: Overrides = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Take the --set variant off the queue instead.")] = False,
    db: Db = None,
) -> None:
    """Queue the cells or objects named to be scored afresh. Their old scores are kept as history.

    A --set that only selects views keeps the scored views, and queues the rest.

    \b
    Example: forge rescore fb150 4v cupid --set antialias=off
    """
    from forgebench.registry.queue import commands as queue
    from forgebench.registry.wording import counted
    from forgebench.report.output.text import command, set_options

    with open_db(db, "write") as registry:
        count = (queue.cancel if cancel else queue.rescore)(
            registry, dataset, setting, method, objects or (), overrides or ()
        )
    print(f"{counted(count, 'object')} {'taken off the queue' if cancel else 'queued'}")
    if count and not cancel:
        say(f"next: {command('claim', *set_options(overrides or ()))}")


@app.command()
def exclude(
    dataset: Dataset,
    objects: Objects = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why they are left out. Exports list it.")] = "",
    file: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A list with a name and its reason on each line.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Expect these objects again.")] = False,
    db: Db = None,
) -> None:
    """Leave objects out of every method's means, then list the dataset's exclusions.

    \b
    Example: forge exclude omni300 insole_001 --reason "GT is not in the cameras' frame"
    """
    from forgebench.registry.ingest import exclusions
    from forgebench.registry.wording import counted
    from forgebench.report.output.text import plain

    if not objects and not file and (reason or undo):
        raise InputError("name the objects, or give a list of them with --file")
    with open_db(db, "write" if objects or file else "read") as registry:
        reasons = exclusions.reasons_for(registry, dataset, objects or (), reason, file)
        if undo:
            exclusions.include_objects(registry, dataset, reasons)
        elif reasons:
            exclusions.exclude_objects(registry, dataset, reasons)
        excluded = exclusions.list_exclusions(registry, dataset)
    for name, why in excluded.items():
        print(f"{plain(name)}\t{plain(why)}")
    say(f"{dataset} has {counted(len(excluded), 'exclusion')}")


@app.command()
def remove(
    dataset: Dataset,
    setting: Setting,
    method: Method,
    tags: Tags = None,
    db: Db = None,
) -> None:
    """Take a cell out of the tables and the queue. No file or score is deleted.

    \b
    Example: forge remove fb150 4v cupdi
    """
    from forgebench.registry.catalog import get_cell
    from forgebench.registry.ingest.runs import remove_cell
    from forgebench.registry.tags import with_tags

    with open_db(db, "write") as registry:
        cell = get_cell(registry, dataset, setting, with_tags(method, tags))
        remove_cell(registry, cell)
    print(f"removed {cell.words}; adding it again brings its scores back")


@app.command()
def backup(
    target: Annotated[Path | None, typer.Argument(metavar="FILE", help="The copy to write.")] = None,
    force: Force = False,
    db: Db = None,
) -> None:
    """Copy the registry, safely even while workers run. FILE defaults to a dated name beside it.

    \b
    Example: forge backup before-rebuttal.db
    """

    with open_db(db) as registry:
        print(registry.backup(target, force))


@app.command()
def merge(
    other: Annotated[Path, typer.Argument(metavar="OTHER.db", help="The registry to read. It is not changed.")],
    db: Db = None,
) -> None:
    """Take in another registry's cells and scores, matched by content hash, and list any conflicts.

    \b
    Example: forge merge server2.db
    """
    from forgebench.registry.db.connection import open_registry
    from forgebench.registry.merge.run import merge_registry
    from forgebench.registry.wording import counted
    from forgebench.report.output.text import plain

    if not other.expanduser().is_file():
        raise InputError(f"{other}: no such file; name the other registry's .db file")
    with open_registry(other, follows_moves=False) as theirs, open_db(db, "create") as ours:
        merged = merge_registry(ours, theirs)
    print(f"{counted(merged.n_scores, 'object score')} merged, {counted(len(merged.conflicts), 'conflict')}")
    for conflict in merged.conflicts:
        print(plain(f"conflict: {conflict}"))
    for note in merged.notes:
        say(f"note: {note}")
