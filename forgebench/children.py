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
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}


class Message:
    """A pickled value. Its arrays are not copied into the pickle, but follow it."""

    def __init__(self, value: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
        arrays = [buffer.raw() for buffer in buffers]
        head = pickle.dumps((pickled, list(map(len, arrays))))
        self.pieces: list[bytes | memoryview] = [len(head).to_bytes(8) + head]
        for array in arrays:
            self.pieces += [array, bytes(-len(array) % _ALIGNMENT)]


class Channel:
    """One end of the socket between a parent and its child. One thread may send while another receives."""

    def __init__(self, link: socket.socket) -> None:
        link.settimeout(None)
        self._link = link

    def send(self, message: Message) -> None:
        with suppress(ConnectionError):  # that the other end has gone shows at the next `receive`
            for piece in filter(len, message.pieces):
                self._link.sendall(piece)

    def receive(self) -> Any:
        """Wait for the next value. Raise EOFError if the other end has gone."""
        length = int.from_bytes(self._fill(bytearray(8)))
        pickled, sizes = pickle.loads(self._fill(bytearray(length)))
        if not sizes:
            return pickle.loads(pickled)
        import numpy as np  # unlike a bytearray, its memory is not cleared first

        *starts, total = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
        arrays = self._fill(np.empty(total, np.uint8).data)
        return pickle.loads(pickled, buffers=[arrays[at : at + size] for at, size in zip(starts, sizes, strict=True)])

    def close(self) -> None:
        self._link.close()

    def _fill(self, buffer: bytearray | memoryview) -> memoryview:
        whole = rest = memoryview(buffer)
        with suppress(ConnectionError):
            while rest and (count := self._link.recv_into(rest, 0, socket.MSG_WAITALL)):
                rest = rest[count:]
        if rest:
            raise EOFError
        return whole


def start_child(
    main: Callable[[Channel], None], environment: Mapping[str, str]
) -> tuple[subprocess.Popen[bytes], Channel]:
    """Run `main`, a function at the top of a module. The parent alone decides when the child ends."""
    ours, theirs = socket.socketpair()
    with theirs:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, main.__module__, main.__name__],
            env={**KEEP_FREED_MEMORY, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
            start_new_session=True,
            stdin=theirs.fileno(),
            stdout=2,  # whatever a library prints must not land among the results
        )
    return child, Channel(ours)


class Helper:
    """A child that runs functions for one thread. It starts on first use, and ends with this object or its process.

    Work in a thread takes the GIL thousands of times, and each time the main thread waits. A process pool would do the
    same to read its pipe, and shared memory is tiny in containers. Here one blocking call receives all of a result's
    arrays.
    """

    def __init__(self) -> None:
        self._channel: Channel | None = None

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        if self._channel is None:
            self._child, self._channel = start_child(_serve, {"OPENBLAS_NUM_THREADS": "1"})
        self._channel.send(Message((os.getcwd(), function, arguments)))  # noqa: PTH109
        try:
            result = self._channel.receive()
        except EOFError:
            code = self._child.wait()
            self.close()
            raise RuntimeError(f"the process that was reading it died (exit {code})") from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None
            self._child.kill()
            self._child.wait()

    __del__ = close


def _serve(channel: Channel) -> None:
    with suppress(EOFError):
        while True:
            folder, function, arguments = channel.receive()
            try:
                os.chdir(folder)
                channel.send(Message(function(*arguments)))
            except Exception as error:
                channel.send(Message(error))


if __name__ == "__main__":
    # A scheduler signals every process of a job, and dying of that would look like the fault of the file in hand.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    to_parent = Channel(socket.socket(fileno=os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a program that this child starts must not keep the socket open
    getattr(import_module(sys.argv[1]), sys.argv[2])(to_parent)
