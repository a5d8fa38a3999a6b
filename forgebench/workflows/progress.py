"""Telling how far a long loop has come."""

import time
from collections.abc import Callable

_SECONDS_BETWEEN_NOTES = 5


def now_and_then(say: Callable[[str], None]) -> Callable[[str], None]:
    """Pass on a note only every few seconds, so that quick work says nothing."""
    said = time.monotonic()

    def tell(note: str) -> None:
        nonlocal said
        if time.monotonic() - said >= _SECONDS_BETWEEN_NOTES:
            said = time.monotonic()
            say(note)

    return tell
