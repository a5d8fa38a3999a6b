"""Terminal output in which users' names stay text."""

import re
import shlex
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_UNBOUNDED_WIDTH = 10_000


def console(stderr: bool = False) -> Console:
    """A console that reads no markup, and never wraps or crops what is piped to a file."""
    terminal = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not terminal.is_terminal:
        terminal.width = _UNBOUNDED_WIDTH
    return terminal


def plain(text: str, style: str = "") -> Text:
    """`text` on one line, with control characters spelled out so that they cannot drive the terminal."""
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], text), style=style)


def command(*words: object) -> str:
    """A `forge` command that can be pasted into a shell."""
    return shlex.join(["forge", *map(str, words)])


def set_options(overrides: Iterable[str]) -> list[str]:
    return [word for override in overrides for word in ("--set", override)]
