"""The scheduler's loop: keep every worker fed, write what comes back, and replace those that die."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import TypeAlias

from forgebench.errors import InputError, WorkerStopped
from forgebench.protocols.protocol import Protocol
from forgebench.registry.db.connection import Registry
from forgebench.registry.queue.commands import queue_counts
from forgebench.registry.queue.leases import Claim
from forgebench.registry.queue.selection import JobSelection
from forgebench.registry.queue.states import Verdict
from forgebench.workers.handle import BatchLeases, SlowBatch, WorkerHandle
from forgebench.workers.worker import Link, WorkerDied

# The places where a worker can run now, by name. A cluster gains some while we work.
Slots: TypeAlias = Callable[[], Mapping[str, Callable[[], Link]]]

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Progress:
    """What this call has done so far, and what the registry has left under the same protocols."""

    scored: int = 0
    placed: int = 0
    failed: int = 0
    left: int = 0  # pending or running, here or elsewhere
    workers: int = 0  # those that have loaded their weights
    seconds: float = 0.0  # since the first claim
    slow: SlowBatch | None = None  # the batch that has run longest, if that is long


class Scheduler:
    def __init__(
        self,
        registry: Registry,
        protocols: Sequence[Protocol],
        selection: JobSelection,
        slots: Slots,
        batch: int | None,
        lease_seconds: float,
        job_seconds: float | None,
        on_progress: Callable[[Progress], None],
        say: Callable[[str], None],
    ) -> None:
        self._registry, self._protocols, self._slots = registry, list(protocols), slots
        self._batch, self._lease_seconds, self._on_progress, self._say = batch, lease_seconds, on_progress, say
        self._job_seconds, self._selection = job_seconds, selection
        self._introduced: set[str] = set()
        self._handles: dict[str, WorkerHandle] = {}
        self._stopped: set[str] = set()
        self._leases = ExitStack()
        self._answers: SimpleQueue[None] = SimpleQueue()
        self._verdicts: Counter[Verdict | None] = Counter()
        self._left = self._other_workers = 0
        self._polled_at = -math.inf
        self._first_claim_at: float | None = None

    def add_protocols(self, protocols: Iterable[Protocol]) -> bool:
        """Work under these too. Returns whether any was new."""
        new = [protocol for protocol in protocols if protocol not in self._protocols]
        self._protocols += new
        return bool(new)

    def drain(self, at_least: float = 0.0) -> None:
        """Work until no job is held and none can be claimed, and for `at_least` seconds."""
        deadline = time.monotonic() + at_least
        self._poll()
        if not self._handles and self._left:
            self._say("waiting for the cluster to offer a device")
        while True:
            if time.monotonic() - self._polled_at >= _POLL_SECONDS:
                self._poll()
            for handle in list(self._handles.values()):
                self._tend(handle)
            if self._nothing_to_do():
                self._count()  # `_left` was an estimate
            self._on_progress(self.progress())
            if self._nothing_to_do() and time.monotonic() >= deadline:
                return
            self._wait_for_an_answer()

    def progress(self) -> Progress:
        seconds = 0.0 if self._first_claim_at is None else time.monotonic() - self._first_claim_at
        workers = sum(handle.ready for handle in self._handles.values())
        slow = max(
            (handle.slow for handle in self._handles.values()),
            key=lambda batch: batch.seconds if batch else 0,
            default=None,
        )
        return Progress(
            self._verdicts[Verdict.SCORED],
            self._verdicts[Verdict.PLACED],
            self._verdicts[Verdict.FAILED],
            self._left,
            workers,
            seconds,
            slow,
        )

    def close(self) -> None:
        """End the workers, keep what they have finished, and hand the rest back."""
        with self._leases:
            for handle in self._handles.values():
                handle.collect()
                handle.stop()
            for handle in self._handles.values():
                self._record(handle.exchange(share=0))

    def _nothing_to_do(self) -> bool:
        handles = self._handles.values()
        return not any(handle.held for handle in handles) and (
            not self._left or any(handle.drained for handle in handles)
        )

    def _wait_for_an_answer(self) -> None:
        with suppress(Empty):
            self._answers.get(timeout=_POLL_SECONDS)
            while True:
                self._answers.get_nowait()

    def _poll(self) -> None:
        for name, connect in self._slots().items():
            if name not in self._handles and name not in self._stopped:
                leases = BatchLeases(self._registry, self._lease_seconds, self._selection)
                self._leases.enter_context(leases)
                self._handles[name] = WorkerHandle(
                    name, connect, leases, self._batch, self._job_seconds, lambda: self._answers.put(None)
                )
        self._count()
        if self._left > sum(handle.held for handle in self._handles.values()):
            self._ask_again()
        self._polled_at = time.monotonic()

    def _count(self) -> None:
        counts = queue_counts(self._registry, self._protocols, self._selection)
        self._left = counts.pending + counts.running
        self._other_workers = max(0, counts.workers - sum(handle.held > 0 for handle in self._handles.values()))

    def _ask_again(self) -> None:
        for handle in self._handles.values():
            handle.ask_again()

    def _tend(self, handle: WorkerHandle) -> None:
        handle.require(self._protocols)
        trouble = handle.collect()
        if handle.device and handle.name not in self._introduced:
            self._introduced.add(handle.name)
            self._say(f"{handle.name}: using {handle.device.description}")
        # Nobody holds more than an even part of what is left, so that all finish together.
        share = max(1, math.ceil(self._left / (len(self._handles) + self._other_workers)))
        self._record(handle.exchange(0 if trouble else share))
        if handle.held and self._first_claim_at is None:
            self._first_claim_at = time.monotonic()
        if trouble is None:
            return
        if isinstance(trouble, WorkerDied):
            trouble = handle.hopeless(trouble) or trouble
        if isinstance(trouble, WorkerDied):
            self._say(f"{handle.name} died ({trouble.cause}); starting another")
            self._record(handle.restart(trouble))
        elif isinstance(trouble, WorkerStopped):
            self._retire(handle, trouble)
        elif isinstance(trouble, InputError):
            raise InputError(f"{handle.name}: {trouble}")
        else:
            raise trouble
        self._ask_again()

    def _retire(self, handle: WorkerHandle, reason: WorkerStopped) -> None:
        handle.stop()
        handle.hand_back()
        self._stopped.add(self._handles.pop(handle.name).name)
        message = f"{handle.name} stopped, and its jobs are pending again: {reason}"
        if not self._handles:
            raise WorkerStopped(message)
        self._say(message)

    def _record(self, claims: Iterable[Claim]) -> None:
        for claim in claims:
            self._verdicts[claim.verdict] += 1
            if claim.verdict in (Verdict.SCORED, Verdict.FAILED):
                self._left = max(0, self._left - 1)
            if claim.verdict is Verdict.FAILED:
                self._say(f"failed: {claim.cell.words} {claim.object_name}: {claim.cause}")
