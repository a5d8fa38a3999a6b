"""A child process that decodes files for one thread.

Decoding in threads takes the GIL a thousand times an object, and each time the thread that feeds the GPU waits. A
process pool would do the same to read its pipe, and shared memory is tiny in containers. Here one blocking call
receives all of a result's arrays.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
_ALIGNMENT = 64


class ReaderProcess:
    """The child starts on first use, and ends when this object or its process does."""

    def __init__(self) -> None:
        self._link: socket.socket | None = None

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        link = self._link = self._link or self._start()
        try:
            _send(link, (os.getcwd(), function, arguments))  # noqa: PTH109
            result = _receive(link)
        except (EOFError, ConnectionError):
            self._link = None
            link.close()
            raise RuntimeError(f"the process that was decoding it died (exit {self._child.wait()})") from None
        if isinstance(result, Exception):
            raise result
        return result

    def __del__(self) -> None:
        if self._link:
            self._link.close()
            self._child.kill()
            self._child.wait()

    def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
                stdin=theirs.fileno(),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is the parent's business
            )
        ours.settimeout(None)
        return ours


def serve() -> None:
    # A scheduler signals every process of a job, and dying of that would look like a file's fault.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with socket.socket(fileno=0) as link, suppress(EOFError, ConnectionError):
        while True:
            folder, function, arguments = _receive(link)
            try:
                os.chdir(folder)
                result = function(*arguments)
            except Exception as error:
                result = error
            _send(link, result)


def _send(link: socket.socket, value: object) -> None:
    buffers: list[pickle.PickleBuffer] = []
    parts = [memoryview(pickle.dumps(value, 5, buffer_callback=buffers.append)), *(each.raw() for each in buffers)]
    link.sendall(np.array([len(parts), *map(len, parts)], np.int64).tobytes())
    for part in parts:
        link.sendall(part)
        if padding := -len(part) % _ALIGNMENT:
            link.sendall(bytes(padding))


def _receive(link: socket.socket) -> Any:
    sizes = _read(link, 8 * int(_read(link, 8).view(np.int64)[0])).view(np.int64)
    starts = np.cumsum([0, *(sizes + -sizes % _ALIGNMENT)])
    message = _read(link, starts[-1])
    head, *buffers = (message[start : start + size].data for start, size in zip(starts, sizes, strict=False))
    return pickle.loads(head, buffers=buffers)


def _read(link: socket.socket, size: int) -> NDArray[np.uint8]:
    data, filled = np.empty(size, np.uint8), 0
    while filled < size:
        if not (count := link.recv_into(data[filled:].data, 0, socket.MSG_WAITALL)):
            raise EOFError
        filled += count
    return data
