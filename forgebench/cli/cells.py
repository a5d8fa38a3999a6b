"""What the commands that name cells share: arguments that the shell completes, and the exit of an unfinished cell."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from forgebench.cli.common import db_suffix, open_db, say
from forgebench.errors import ForgeError

if TYPE_CHECKING:
    from forgebench.registry.state.cells import CellState


def complete_cell(context: typer.Context, incomplete: str) -> list[str]:
    """The next word of DATASET SETTING METHOD, from the registry."""
    from forgebench.registry.catalog import list_cells

    given = [word for key in ("dataset", "setting") if (word := context.params.get(key))]
    # No callback runs during completion, so a --db before the command's name is still in the root's parameters.
    db = context.params.get("db") or context.find_root().params.get("db")
    try:
        with open_db(Path(db) if db else None) as registry:
            cells = list_cells(registry, *given)
    except ForgeError:
        return []
    words = {(cell.dataset.name, cell.setting, cell.method)[len(given)] for cell in cells}
    return sorted(word for word in words if word.startswith(incomplete))


Dataset = Annotated[str, typer.Argument(metavar="DATASET", help="The dataset's name.", autocompletion=complete_cell)]
Setting = Annotated[
    str,
    typer.Argument(
        metavar="SETTING",
        help="Such as 1v or 4v, or `default` after `forge eval`. `forge status` lists them.",
        autocompletion=complete_cell,
    ),
]
Method = Annotated[
    str,
    typer.Argument(
        metavar="METHOD", help="The method's name, with any tags, as in ours:seed=0.", autocompletion=complete_cell
    ),
]
AnyDataset = Annotated[
    str | None, typer.Argument(metavar="DATASET", help="Only this dataset.", autocompletion=complete_cell)
]
AnySetting = Annotated[
    str | None, typer.Argument(metavar="SETTING", help="Only this setting, such as 1v.", autocompletion=complete_cell)
]
AnyMethod = Annotated[
    str | None, typer.Argument(metavar="METHOD", help="Only this method.", autocompletion=complete_cell)
]
Tags = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="KEY=VALUE", help="A tag of the cell, the same as METHOD:KEY=VALUE. Repeatable."),
]


def fail_if_unfinished(states: Sequence["CellState"], overrides: Sequence[str] | None) -> None:
    from forgebench.report.advice import obstacles
    from forgebench.report.output.text import plain

    unfinished = [state for state in states if not state.final]
    for state in unfinished:
        say(f"{state.cell.words} is not final: {state.count}")
        for advice in obstacles(state, overrides or ()):
            say(f"  {advice.text}")
            for line in filter(None, [*advice.details, advice.remedy and advice.remedy + db_suffix()]):
                say(f"    {plain(line)}")
    if unfinished:
        raise typer.Exit(1)
