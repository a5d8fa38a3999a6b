"""A worker in a child process, so that a mesh which kills it takes nothing else along."""

import os
import signal
import threading
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import psutil

from forgebench.children import Channel, Message, start_child
from forgebench.evaluator.cores import core_limit, usable_cores
from forgebench.workers.worker import MakeEvaluator, Worker, WorkerDied, answer


class ProcessLink:
    """A process pool would not do here: it can neither be killed nor say why a child died."""

    def __init__(
        self, device: int | str, make_evaluator: MakeEvaluator | None, gpu: str | None = None, workers: int = 1
    ) -> None:
        """`workers` is how many share this machine's cores."""
        setup = Message((device, make_evaluator))
        environment = {} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}
        if workers > 1:
            environment |= core_limit(usable_cores() // workers)
        self._child, self._channel = start_child(_serve, environment)
        # A thread for each direction, so that a busy or stopped child never blocks the scheduler.
        self._sender, self._receiver = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._sender.submit(self._channel.send, setup)

    def call(self, method: str, *args: Any) -> Future[Any]:
        self._sender.submit(self._channel.send, Message((method, args)))
        return self._receiver.submit(self._receive)

    def close(self) -> None:
        decoders = []  # one that is stuck in a file would never notice that its worker has gone
        if self._child.poll() is None:
            with suppress(psutil.Error):
                decoders = psutil.Process(self._child.pid).children(recursive=True)
        self._child.kill()
        for decoder in decoders:
            with suppress(psutil.Error):
                decoder.kill()
        # The scheduler does not wait for this, since a child that is stuck in the GPU driver dies slowly.
        self._receiver.submit(self._clean_up)
        self._receiver.shutdown(wait=False)

    def _clean_up(self) -> None:
        self._child.wait()
        self._sender.shutdown()
        self._channel.close()

    def _receive(self) -> Any:
        try:
            return self._channel.receive()
        except EOFError:
            code = self._child.wait()
            if code == -signal.SIGKILL:
                raise WorkerDied("killed by SIGKILL, as when the host runs out of memory", memory=True) from None
            raise WorkerDied(f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit {code}") from None


def _serve(channel: Channel) -> None:
    """Answer calls, in the child, until the scheduler is gone."""
    inbox: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_read_calls, args=(channel, inbox), daemon=True).start()
    worker = Worker(*inbox.get())
    while True:
        method, args = inbox.get()
        channel.send(Message(answer(worker, method, args)))


def _read_calls(channel: Channel, inbox: SimpleQueue[Any]) -> None:
    try:
        while True:
            inbox.put(channel.receive())
    except EOFError:
        pass  # the scheduler was killed: free the GPU now, even in the middle of a batch
    except Exception:
        traceback.print_exc()
    os._exit(1)
