"""Child processes that run this package's code. multiprocessing would run the caller's script again in each."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from itertools import accumulate
from typing import Any, TypeVar

T = TypeVar("T")
HAS_HELPERS = os.name == "posix"  # elsewhere a socket cannot be a child's stdin
_ALIGNMENT = 64
# glibc would hand each large array back to the system, and fault its pages in again for the next.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}


def start_child(main: Callable[[], None], environment: Mapping[str, str], **streams: Any) -> subprocess.Popen[bytes]:
    """Run `main`, a function at the top of a module. The parent alone decides when the child ends."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, main.__module__, main.__name__],
        env={**_KEEP_FREED_MEMORY, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
        start_new_session=True,
        **streams,
    )


class Helper:
    """A child that runs functions for one thread. It starts on first use, and ends with this object or its process.

    Work in a thread takes the GIL thousands of times, and each time the main thread waits. A process pool would do the
    same to read its pipe, and shared memory is tiny in containers. Here one blocking call receives all of a result's
    arrays.
    """

    def __init__(self) -> None:
        self._link: socket.socket | None = None

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        self._link = self._link or self._start()
        with suppress(ConnectionError):  # a dead child shows below
            _send(self._link, (os.getcwd(), function, arguments))  # noqa: PTH109
        try:
            result = _receive(self._link)
        except (EOFError, ConnectionError):
            self._link.close()
            self._link = None
            raise RuntimeError(f"the process that was reading it died (exit {self._child.wait()})") from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None
            self._child.kill()
            self._child.wait()

    __del__ = close

    def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = start_child(_serve, {"OPENBLAS_NUM_THREADS": "1"}, stdin=theirs.fileno())
        ours.settimeout(None)
        return ours


def _serve() -> None:
    with socket.socket(fileno=0) as link, suppress(EOFError, ConnectionError):
        while True:
            folder, function, arguments = _receive(link)
            try:
                os.chdir(folder)
                _send(link, function(*arguments))
            except Exception as error:
                _send(link, error)


def _send(link: socket.socket, value: object) -> None:
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
    arrays = [buffer.raw() for buffer in buffers]
    head = pickle.dumps((pickled, list(map(len, arrays))))
    link.sendall(len(head).to_bytes(8) + head)
    for array in arrays:
        link.sendall(array)
        if padding := -len(array) % _ALIGNMENT:
            link.sendall(bytes(padding))


def _receive(link: socket.socket) -> Any:
    length = int.from_bytes(_fill(link, bytearray(8)))
    pickled, sizes = pickle.loads(_fill(link, bytearray(length)))
    if not sizes:
        return pickle.loads(pickled)
    import numpy as np  # unlike a bytearray, its memory is not cleared first

    *starts, total = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
    message = _fill(link, np.empty(total, np.uint8).data)
    return pickle.loads(pickled, buffers=[message[at : at + size] for at, size in zip(starts, sizes, strict=True)])


def _fill(link: socket.socket, buffer: bytearray | memoryview) -> memoryview:
    whole = rest = memoryview(buffer)
    while rest:
        if not (count := link.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[count:]
    return whole


if __name__ == "__main__":
    # A scheduler signals every process of a job, and dying of that would look like the fault of the file in hand.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    getattr(import_module(sys.argv[1]), sys.argv[2])()
