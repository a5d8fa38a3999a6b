"""A worker: one evaluator on one device. It is given plain jobs and never opens the registry."""

import typing
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from traceback import extract_tb
from typing import Any, TypeAlias

from forgebench.errors import ForgeError, InputError
from forgebench.jobs import Job, Outcome, Provenance
from forgebench.protocols.protocol import Protocol

# Takes a device's name and gives an object with the `require`, `prefetch` and `run` of `Evaluator`.
MakeEvaluator: TypeAlias = Callable[[str], Any]


class WorkerDied(Exception):
    """A worker's process ended, or it raised an error that nothing foresaw. Any job it held may be the cause."""

    def __init__(self, cause: str, memory: bool = False) -> None:
        super().__init__(cause, memory)
        self.cause, self.memory = cause, memory

    @staticmethod
    def of(error: BaseException) -> "WorkerDied":
        if isinstance(error, WorkerDied):
            return error
        kind, first_line = type(error).__name__, str(error).partition("\n")[0]
        place = "".join(f" at {Path(at.filename).name}:{at.lineno}" for at in extract_tb(error.__traceback__)[-1:])
        # torch and Ray each have an OutOfMemoryError.
        return WorkerDied(f"{kind}{place}: {first_line}".rstrip(": "), memory=kind.endswith("MemoryError"))


class Link(typing.Protocol):
    """The way to a `Worker`, wherever it runs. A call's future gives `answer`, or raises if the worker is gone."""

    def call(self, method: str, *args: Any) -> Future[Any]: ...

    def close(self) -> None: ...


class Worker:
    """Its methods are called one at a time and in order, from a thread, a child process or a Ray actor.

    `device` is a GPU's number, "cpu" or "auto".
    """

    def __init__(self, device: int | str, make_evaluator: MakeEvaluator | None) -> None:
        self._device = device
        self._make_evaluator = make_evaluator
        self._batches: deque[Any] = deque()

    def start(self) -> str:
        """Load the evaluator, and return its device."""
        if self._make_evaluator is None:
            from forgebench.evaluator.scoring import Evaluator

            self._make_evaluator = Evaluator
        device = "cpu" if self._device == "cpu" else self._find_device()
        self._evaluator = self._make_evaluator(device)
        return device

    def require(self, protocol: Protocol) -> Provenance:
        return self._evaluator.require(protocol)

    def prefetch(self, jobs: Sequence[Job]) -> None:
        self._batches.append(self._evaluator.prefetch(jobs))

    def run(self) -> list[Outcome]:
        """Evaluate the batch that was prefetched first."""
        return self._evaluator.run(self._batches.popleft())

    def _find_device(self) -> str:
        from forgebench.evaluator.device import pick_device

        try:
            return pick_device(gpu=self._device if isinstance(self._device, int) else None)
        except InputError as error:
            raise InputError("torch finds no such GPU; check nvidia-smi, or run forge claim --cpu") from error


def answer(worker: Worker, method: str, args: tuple[Any, ...]) -> Any:
    """Return a call's result or error. A foreign error becomes text, so that unpickling it cannot load torch."""
    try:
        return getattr(worker, method)(*args)
    except ForgeError as error:
        return error
    except Exception as error:
        return WorkerDied.of(error)


class ThreadLink:
    """A worker inside this process, for callers that have torch loaded already or want to profile it."""

    def __init__(self, device: int | str, make_evaluator: MakeEvaluator | None) -> None:
        self._worker = Worker(device, make_evaluator)
        self._thread = ThreadPoolExecutor(1)

    def call(self, method: str, *args: Any) -> Future[Any]:
        return self._thread.submit(answer, self._worker, method, args)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
