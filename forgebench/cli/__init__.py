"""The `forge` command: parse, call one function, print."""

import sys
from importlib import import_module
from io import TextIOWrapper

from forgebench.cli.common import app, say
from forgebench.errors import ForgeError

# In the order of `forge --help`, which puts groups such as `add` last. Each module registers its commands on `app`.
_COMMAND_MODULES = (
    "demo",
    "add",
    "status",
    "claim",
    "table",
    "export",
    "show",
    "compare",
    "report",
    "import_",
    "score",
    "check",
    "generate",
    "prepare",
    "audit",
    "upkeep",
)
for _module in _COMMAND_MODULES:
    import_module(f"{__name__}.{_module}")


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # a pipe's default encoding may lack the tables' arrows
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="forge")
    except ForgeError as error:
        say(f"error: {error}")
        sys.exit(error.exit_code)
