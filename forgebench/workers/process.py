"""A worker in a child process, so that a mesh which kills it takes nothing else along."""

import os
import pickle
import signal
import subprocess
import threading
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

from forgebench.children import start_child
from forgebench.workers.worker import MakeEvaluator, Worker, WorkerDied, answer


class ProcessLink:
    """Calls go down the child's stdin, and answers come back up its stdout.

    A process pool can neither be killed nor say why a child died.
    """

    def __init__(self, device: int | str, make_evaluator: MakeEvaluator | None, gpu: str | None = None) -> None:
        environment = {} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}
        self._child = start_child(serve, environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        # A thread for each direction, so that a busy or stopped child never blocks the scheduler.
        self._sender, self._receiver = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._sender.submit(_send, self._child.stdin, pickle.dumps((device, make_evaluator)))

    def call(self, method: str, *args: Any) -> Future[Any]:
        self._sender.submit(_send, self._child.stdin, pickle.dumps((method, args)))
        return self._receiver.submit(self._receive)

    def close(self) -> None:
        self._child.kill()
        # The pipes are closed by the threads that use them. Nobody waits: a child stuck in the GPU driver dies slowly.
        for thread, pipe in ((self._sender, self._child.stdin), (self._receiver, self._child.stdout)):
            thread.submit(pipe.close)  # type: ignore[union-attr]
        self._receiver.submit(self._child.wait)
        self._sender.shutdown(wait=False)
        self._receiver.shutdown(wait=False)

    def _receive(self) -> Any:
        assert self._child.stdout is not None
        try:
            return pickle.load(self._child.stdout)
        except (EOFError, pickle.UnpicklingError):
            code = self._child.wait()
            if code == -signal.SIGKILL:
                raise WorkerDied("killed by SIGKILL, as when the host runs out of memory", memory=True) from None
            raise WorkerDied(f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit {code}") from None


def _send(pipe: IO[bytes] | None, message: bytes) -> None:
    assert pipe is not None
    pipe.write(message)
    pipe.flush()


def serve() -> None:
    """The child's side: answer calls until the scheduler is gone."""
    calls, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not land among the answers
    inbox: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_read_calls, args=(calls, inbox), daemon=True).start()
    worker = Worker(*inbox.get())
    while True:
        method, args = inbox.get()
        with suppress(BrokenPipeError):
            _send(answers, pickle.dumps(answer(worker, method, args)))


def _read_calls(calls: IO[bytes], inbox: SimpleQueue[Any]) -> None:
    try:
        while True:
            inbox.put(pickle.load(calls))
    except (EOFError, pickle.UnpicklingError):
        pass  # the scheduler was killed: free the GPU now, even in the middle of a batch
    except Exception:
        traceback.print_exc()
    os._exit(1)
