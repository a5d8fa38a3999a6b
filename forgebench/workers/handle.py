"""The scheduler's side of one worker: what it holds, how much more it gets, and what its death means."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from forgebench.errors import ForgeError, WorkerStopped
from forgebench.jobs import Failed, Outcome
from forgebench.protocols.protocol import Protocol
from forgebench.registry.db.connection import Db
from forgebench.registry.queue.leases import Claim, JobRow, LeaseHolder
from forgebench.workers import time_limits
from forgebench.workers.worker import Device, Link, WorkerDied


class _Pipeline(NamedTuple):
    objects: int  # in a batch, at most
    jobs: int  # likewise
    batches: int  # held at once
    # Of those, how many are ordered to run, which keeps the device busy while the scheduler writes. The rest decode.
    ordered: int


_GPU_PIPELINE = _Pipeline(objects=8, jobs=24, batches=5, ordered=3)
_CPU_PIPELINE = _Pipeline(objects=1, jobs=8, batches=3, ordered=2)
# Past these, the machine is at fault. Twelve deaths leave room for three poison meshes at the head of the queue.
_MOST_FAILED_STARTS = 3
_MOST_DEATHS_WITHOUT_A_RESULT = 12
_SLOW_SECONDS = 20.0
_CHECK_SECONDS = 300.0
# A longer gap between two looks at a worker means that we were suspended, and it may have been too.
_LONGEST_GAP_SECONDS = 5.0


@dataclass(frozen=True)
class SlowBatch:
    objects: tuple[str, ...]
    seconds: float


class _Call(NamedTuple):
    method: str
    args: tuple[Any, ...]
    future: Future[Any]


class BatchLeases(LeaseHolder):
    """Ends a claim between two objects, since only the jobs of one batch share an object's photos and GT."""

    most_objects = 1

    def next_jobs(self, db: Db, limit: int, *args: Any, **kwargs: Any) -> list[JobRow]:
        rows = super().next_jobs(db, limit and limit + 1, *args, **kwargs)
        objects = [list(jobs) for _, jobs in groupby(rows, lambda row: row.object_id)]
        if len(rows) > limit and len(objects) > 1:
            objects.pop()
        return [row for jobs in objects[: self.most_objects] for row in jobs][:limit]


class WorkerHandle:
    """No method waits for the worker. `wake` is called, from any thread, when `collect` has something to take."""

    def __init__(
        self,
        name: str,
        connect: Callable[[], Link],
        leases: BatchLeases,
        batch: int | None,
        job_seconds: float | None,
        wake: Callable[[], None],
    ) -> None:
        self.name = name
        self.drained = False  # it last asked for work while holding none, and got none
        self._connect, self._leases, self._batch_size, self._wake = connect, leases, batch, wake
        self._job_seconds = job_seconds
        self._sated = False
        self.device: Device | None
        self._protocols_loading = self._batches_ordered = self._batches_claimed = 0
        self._waited = self._looked_at = 0.0  # for the oldest call that is unanswered
        self._limit: float | None = None
        self._finished: list[tuple[Claim, Outcome]] = []
        self._failed_starts = self._deaths = self._halvings = 0
        self._has_worked = False
        self._start()

    @property
    def held(self) -> int:
        return sum(map(len, self._batches))

    @property
    def ready(self) -> bool:
        """Every protocol's weights are loaded."""
        return self.device is not None and self._protocols_loading == 0

    @property
    def slow(self) -> SlowBatch | None:
        if not self._batches or self._waited < _SLOW_SECONDS:
            return None
        return SlowBatch(tuple(dict.fromkeys(claim.object_name for claim in self._batches[0])), self._waited)

    def ask_again(self) -> None:
        """There may be new work. Until told so, an idle worker that got none does not ask."""
        self.drained = self._sated = False

    def require(self, protocols: Sequence[Protocol]) -> None:
        for protocol in protocols:
            if protocol not in self._protocols:
                self._protocols.add(protocol)
                self._protocols_loading += 1
                self.ask_again()
                self._call("require", protocol)
                if self._deaths and len(self._protocols) == 1:
                    self._protocols_loading += 1
                    self._call("check", protocol)

    def collect(self) -> WorkerDied | ForgeError | None:
        """Take the worker's answers, up to the first error."""
        now = time.monotonic()
        self._waited += min(now - self._looked_at, _LONGEST_GAP_SECONDS) if self._calls else 0.0
        self._looked_at = now
        while self._calls and self._calls[0].future.done():
            method, args, future = self._calls.popleft()
            self._waited, self._limit = 0.0, None
            answer = future.exception() or future.result()
            if isinstance(answer, BaseException):
                return answer if isinstance(answer, ForgeError) else WorkerDied.of(answer)
            if method == "start":
                self.device = answer
            elif method == "require":
                self._leases.accept(args[0], answer)
                self._protocols_loading -= 1
            elif method == "check":
                self._protocols_loading -= 1
            elif method == "run":
                self._finished += zip(self._batches.popleft(), answer, strict=True)
                self._batches_ordered -= 1
                self._has_worked = True
        return self._overdue()

    def exchange(self, share: int) -> list[Claim]:
        """Write the results, and claim until the pipeline is full or `share` jobs are held. Returns those written."""
        written = [claim for claim, _ in self._finished]
        self._sated &= not written
        while (room := self._room(share)) or self._finished:
            batch = self._leases.exchange(self._finished, room)
            self._finished = []
            if batch:
                self._batches.append(batch)
                self._batches_claimed += 1
                self._call("prefetch", [claim.job for claim in batch])
            if room:
                self._sated, self.drained = not batch, not self._batches
        while self._batches_ordered < min(len(self._batches), self._pipeline.ordered):
            self._batches_ordered += 1
            self._call("run")
        return written

    def hopeless(self, death: WorkerDied) -> WorkerStopped | None:
        """Count a death, and say so if no mesh can explain it."""
        self._failed_starts = 0 if self._batches_claimed or self.ready else self._failed_starts + 1
        self._deaths += 1
        if self._failed_starts == _MOST_FAILED_STARTS:
            return WorkerStopped(f"it cannot start ({death.cause})")
        if self._deaths == _MOST_DEATHS_WITHOUT_A_RESULT and not self._has_worked:
            return WorkerStopped(f"it died {self._deaths} times and finished no job ({death.cause})")
        return None

    def restart(self, death: WorkerDied) -> list[Claim]:
        """Count a death against the jobs held, and return them."""
        held = [claim for batch in self._batches for claim in batch]
        self.stop()
        if death.memory and held:
            # A job that runs out of memory alone was the cause, and the batch size was not.
            self._halvings = 0 if held[0].alone else self._halvings + 1
        self._leases.crashed(death.cause)
        self._start()
        return held

    def stop(self) -> None:
        """End the worker, even in the middle of a batch."""
        self._link.close()
        self._batches.clear()

    def hand_back(self) -> None:
        self._leases.release()

    def _overdue(self) -> WorkerDied | WorkerStopped | None:
        """Give up on a call that is past its limit. Its job fails if it was already running alone."""
        if self._calls and self._calls[0].method == "check" and self._waited > _CHECK_SECONDS:
            return WorkerStopped("its device hangs, even in a fresh process")
        # Loading has no limit, since it may be downloading weights.
        if not self._batches or not self._calls or self._calls[0].method == "require":
            return None
        batch = self._batches[0]
        if self._job_seconds:
            self._limit = self._job_seconds * len(batch)
        elif self._limit is None and self._waited > time_limits.BASE_SECONDS:  # it looks at files, so only if needed
            self._limit = time_limits.time_limit([claim.job for claim in batch], self._on_gpu)
        if self._limit is None or self._waited <= self._limit:
            return None
        cause = f"ran past the time limit of {round(self._limit, 1):g} s"
        if batch[0].alone:
            advice = "to allow more, run forge retry and then forge claim --time-limit SECONDS"
            self._finished.append((self._batches.popleft()[0], Failed(f"{cause}; {advice}")))
        return WorkerDied(f"{', '.join(dict.fromkeys(claim.object_name for claim in batch))} {cause}")

    def _start(self) -> None:
        self._link = self._connect()
        self.device = None
        self._protocols: set[Protocol] = set()
        self._calls: deque[_Call] = deque()
        self._waited, self._looked_at, self._limit = 0.0, time.monotonic(), None
        self._batches: deque[list[Claim]] = deque()
        self._protocols_loading = self._batches_ordered = self._batches_claimed = 0
        self._call("start")

    def _call(self, method: str, *args: Any) -> None:
        future = self._link.call(method, *args)
        self._calls.append(_Call(method, args, future))
        future.add_done_callback(lambda _: self._wake())

    @property
    def _pipeline(self) -> _Pipeline:
        return _GPU_PIPELINE if self._on_gpu else _CPU_PIPELINE

    @property
    def _on_gpu(self) -> bool:
        return self.device is not None and self.device.name != "cpu"

    def _room(self, share: int) -> int:
        """The most jobs for the next batch."""
        alone = any(batch[0].alone for batch in self._batches)
        if not self.ready or self._sated or alone or len(self._batches) >= self._pipeline.batches:
            return 0
        objects, jobs = (self._batch_size,) * 2 if self._batch_size else self._pipeline[:2]
        # 1, 2, 4, ... objects: the device starts as soon as one is decoded.
        self._leases.most_objects = max(1, min(objects >> self._halvings, 2 ** min(self._batches_claimed, 16)))
        return max(0, min(max(1, jobs >> self._halvings), share - self.held))
