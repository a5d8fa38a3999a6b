"""The Typer app, and the options and output that commands share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Db = Annotated[Path | None, typer.Option("--db", help="The registry file.  [default: $FORGE_DB, or ./forge.db]")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="A protocol flag, such as min_vis=0.4 or metrics=-clip. Repeatable."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Gpu = Annotated[int | None, typer.Option("--gpu", metavar="N", help="Use this GPU.  [default: the first, or the CPU]")]
Cpu = Annotated[bool, typer.Option("--cpu", help="Use the CPU even if there is a GPU.")]

_DEFAULT_DB = Path("forge.db")
_chosen = {"db": _DEFAULT_DB}


@app.callback()
def choose_registry(
    db: Annotated[Path, typer.Option("--db", envvar="FORGE_DB", help="The registry file.")] = _DEFAULT_DB,
) -> None:
    """Score image-to-3D generators. A number is final only when every object is scored under one protocol.

    Example: forge demo
    """
    _chosen["db"] = db


def registry_path(db: Path | None) -> Path:
    """`--db` is taken before or after the command's name."""
    return db or _chosen["db"]


def say(note: str) -> None:
    """Progress and notes go to stderr, so that stdout holds results alone."""
    print(note, file=sys.stderr, flush=True)
