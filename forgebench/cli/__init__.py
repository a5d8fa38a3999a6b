"""The `forge` command: parse, call one function, print."""

import atexit
import errno
import gc
import os
import sys
from importlib import import_module
from io import TextIOWrapper

from forgebench.cli.common import app, say
from forgebench.errors import ForgeError, LibraryMissing

# Each module registers its commands on `app`. `overview.TASKS` lists them for `forge --help`.
_COMMAND_MODULES = (
    "demo",
    "doctor",
    "eval",
    "add",
    "status",
    "claim",
    "fail",
    "table",
    "figure",
    "export",
    "show",
    "compare",
    "plot",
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
    # torch's import makes a million objects that last. Searching them for garbage, then and at exit, takes a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, TextIOWrapper):  # a pipe's default encoding may lack the tables' arrows
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        try:
            app(prog_name="forge")
        except ImportError as error:
            raise LibraryMissing.of(error) or error from None
        finally:
            sys.stdout.flush()  # at exit, a failure could no longer be reported
    except ForgeError as error:
        say(f"error: {error}")
        sys.exit(error.exit_code)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try to write the rest again at exit
        if error.errno == errno.EPIPE:  # the reader has seen enough, as with `| head`
            sys.exit(1)
        say(f"error: cannot write {error.filename or 'the output'}: {error.strerror}")
        sys.exit(ForgeError.exit_code)
