"""A worker: one evaluator on one device. It is given plain jobs and never opens the registry."""

import typing
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from traceback import extract_tb
from typing import Any, TypeAlias

from forgebench.errors import DeviceBroken, ForgeError, InputError, LibraryMissing
from forgebench.evaluator.cores import usable_cores
from forgebench.jobs import Job, Outcome, Provenance
from forgebench.protocols.protocol import Protocol

# Takes a device's name and gives an object with the `require`, `prefetch` and `run` of `Evaluator`.
MakeEvaluator: TypeAlias = Callable[[str], Any]


@dataclass(frozen=True)
class Device:
    name: str  # as torch spells it
    description: str


class WorkerDied(Exception):
    """A worker ended, hung, lost its device or raised an unforeseen error. Any job it held may be the cause."""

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

    def __init__(self, device: int | str, make_evaluator: MakeEvaluator | None, owns_process: bool = True) -> None:
        self._device, self._owns_process = device, owns_process
        self._make_evaluator = make_evaluator
        self._batches: deque[Any] = deque()

    def start(self) -> Device:
        """Load the evaluator, and return its device."""
        device = Device("cpu", "the CPU") if self._device == "cpu" else self._find_device()
        if self._make_evaluator is None:
            import torch

            from forgebench.evaluator.graphs import allow_graphs
            from forgebench.evaluator.scoring import Evaluator

            # torch counts the machine's cores, of which a container may be allowed only a few.
            torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
            allow_graphs(self._owns_process)
            self._make_evaluator = Evaluator
        self._evaluator = self._make_evaluator(device.name)
        return device

    def require(self, protocol: Protocol) -> Provenance:
        return self._evaluator.require(protocol)

    def check(self, protocol: Protocol) -> None:
        """Raise WorkerStopped if the device fails before it has seen any job."""
        if check_device := getattr(self._evaluator, "check_device", None):
            check_device(protocol)

    def prefetch(self, jobs: Sequence[Job]) -> None:
        self._batches.append(self._evaluator.prefetch(jobs))

    def run(self) -> list[Outcome]:
        """Evaluate the batch that was prefetched first."""
        return self._evaluator.run(self._batches.popleft())

    def _find_device(self) -> Device:
        from forgebench.evaluator.device import describe_device, gpu_fault, pick_device

        gpu = self._device if isinstance(self._device, int) else None
        try:
            name = pick_device(gpu)
        except InputError as error:
            if gpu_fault(gpu or 0):
                raise
            # The number in that message is this process's own, not the one that the user gave.
            raise InputError("torch finds no such GPU; check nvidia-smi, or run forge claim --cpu") from error
        return Device(name, describe_device(name))


def answer(worker: Worker, method: str, args: tuple[Any, ...]) -> Any:
    """Return a call's result or error. A foreign error becomes text, so that unpickling it cannot load torch."""
    try:
        return getattr(worker, method)(*args)
    except DeviceBroken as error:
        # A job may have broken it. Only a process that has run none proves that the card is at fault.
        return error if method == "check" else WorkerDied(str(error).partition("\n")[0])
    except ForgeError as error:
        return error
    except Exception as error:
        return LibraryMissing.of(error) or WorkerDied.of(error)


class ThreadLink:
    """A worker inside this process, for callers that have torch loaded already or want to profile it."""

    def __init__(self, device: int | str, make_evaluator: MakeEvaluator | None) -> None:
        self._worker = Worker(device, make_evaluator, owns_process=False)
        self._thread = ThreadPoolExecutor(1)

    def call(self, method: str, *args: Any) -> Future[Any]:
        return self._thread.submit(answer, self._worker, method, args)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
