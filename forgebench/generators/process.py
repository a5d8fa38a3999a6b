"""A generator's process, which must never outlive its worker: it would keep its GPU memory."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from forgebench.errors import InputError
from forgebench.generators.command import Command

_GRACE_SECONDS = 5
# Its input closes when we end, even by SIGKILL, when no code of ours can run.
_WATCHDOG = "import os, signal, sys; sys.stdin.read(); os.killpg(int(sys.argv[1]), signal.SIGKILL)"


@contextmanager
def running(command: Command, log: Path, more_env: Mapping[str, str] = {}) -> Iterator[subprocess.Popen]:
    """On the way out, the process and all that it started are ended, and `returncode` is set."""
    log.write_text(f"$ {command}\n", encoding="utf-8")
    with log.open("ab") as output:
        try:
            process = subprocess.Popen(
                command.argv,
                cwd=command.cwd,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **more_env, **command.env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"{command.argv[0]}: cannot be started ({error.strerror}); check its #! line") from None
    watchdog = [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(process.pid)]
    with process, subprocess.Popen(watchdog, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True):
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGTERM)
            ended_within(process, _GRACE_SECONDS)


def ended_within(process: subprocess.Popen, seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None
