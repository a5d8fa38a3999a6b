"""The Typer app, and the options and output that commands share."""

import gc
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from forgebench.cli.overview import GroupedByTask
from forgebench.registry.db.location import DEFAULT_PATH, usual_path

if TYPE_CHECKING:
    from forgebench.registry.db.connection import Mode, Registry

app = typer.Typer(cls=GroupedByTask, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Db = Annotated[Path | None, typer.Option("--db", help="The registry file.  [default: $FORGE_DB, or ./forge.db]")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change an option of the protocol, as in metrics=-clip. Repeatable."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Gpu = Annotated[int | None, typer.Option("--gpu", metavar="N", help="Use this GPU.  [default: the first, or the CPU]")]
Gpus = Annotated[
    str | None, typer.Option("--gpu", metavar="N|N,M|all", help="Use these GPUs.  [default: the first, or the CPU]")
]
Cpu = Annotated[bool, typer.Option("--cpu", help="Use the CPU even if there is a GPU.")]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write to.")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that forgebench did not write; never a registry.")]
Partial = Annotated[bool, typer.Option("--partial", help="Show unfinished cells' numbers, marked and never ranked.")]
Metrics = Annotated[
    str | None, typer.Option("--metrics", metavar="LIST", help="The columns, such as nv_lpips,psnr,geometry or all.")
]
Methods = Annotated[
    str | None, typer.Option("--methods", metavar="LIST", help="The methods to show, in this order, such as ours,base.")
]

_chosen = {"db": DEFAULT_PATH}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"forgebench {version('forgebench')}")
        raise typer.Exit


@app.callback()
def choose_registry(
    db: Annotated[Path, typer.Option("--db", envvar="FORGE_DB", help="The registry file.")] = DEFAULT_PATH,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Score image-to-3D generators. A number is final only when every object is scored under one protocol.

    A cell is one method's results on one dataset, in one setting, such as 1v for one input view. `forge COMMAND --help`
    explains a command.

    \b
    Example: forge demo
    """
    _chosen["db"] = db


def registry_path(db: Path | None) -> Path:
    """`--db` is taken before or after the command's name."""
    _chosen["db"] = db or _chosen["db"]
    return _chosen["db"]


def db_suffix() -> str:
    """Give what an advised command must end with, to reach the registry that this command has used."""
    return "" if _chosen["db"].resolve() == usual_path().resolve() else f" --db {shlex.quote(str(_chosen['db']))}"


def open_db(db: Path | None, mode: "Mode" = "read") -> "Registry":
    from forgebench.registry.db.connection import open_registry

    return open_registry(registry_path(db), mode)


def put_off_collection() -> None:
    """Turn the garbage collector off for a brief command. It would search every row read, and free none."""
    gc.set_threshold(5_000_000)


def print_json(data: object) -> None:
    from forgebench.report.output.markup import json_text

    sys.stdout.write(json_text(data))


def say(note: str) -> None:
    """Progress and notes go to stderr, so that stdout holds results alone."""
    from forgebench.report.output.text import plain

    print(*(plain(line) for line in note.split("\n")), sep="\n", file=sys.stderr, flush=True)
