"""Turning the signals that end a process into an exception, so that `finally` hands claims back."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Shells and schedulers often signal both a process and its group; the echo must not cut the clean-up short.
_ECHO_SECONDS = 2.0


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, SIGTERM or a closed terminal."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.exit_code = 128 + number


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise `Interrupted` on SIGINT, SIGTERM or SIGHUP. Does nothing outside the main thread, which alone gets them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    raised_at = -_ECHO_SECONDS

    def interrupt(number: int, _frame: object) -> None:
        nonlocal raised_at
        if time.monotonic() - raised_at >= _ECHO_SECONDS:
            raised_at = time.monotonic()
            raise Interrupted(number)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
