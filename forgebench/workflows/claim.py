"""`forge claim`: one scheduler opens the registry, claims and writes; its workers only evaluate."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path

from forgebench.children import HAS_HELPERS
from forgebench.errors import InputError, WorkerStopped
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import list_cells
from forgebench.registry.db.connection import Registry, busy_message, open_registry
from forgebench.registry.queue.commands import pending_protocols, queue_counts, queue_work
from forgebench.registry.queue.recovery import live_workers
from forgebench.registry.queue.selection import EVERY_JOB, JobSelection, select_jobs
from forgebench.registry.state.cells import dataset_faults
from forgebench.workers.gpus import choose_gpus
from forgebench.workers.process import ProcessLink
from forgebench.workers.scheduler import Progress, Scheduler, Slots
from forgebench.workers.signals import interruptible
from forgebench.workers.worker import Link, MakeEvaluator, ThreadLink

_WATCH_SECONDS = 2.0
_BUSY_NOTE_SECONDS = 2.0
_BUSY_EXIT_SECONDS = 3.0


def claim(
    db: Path | str,
    settings: Sequence[str] = (),
    *,
    dataset: str | None = None,
    setting: str | None = None,
    method: str | None = None,
    limit: int | None = None,
    gpu: str | int | None = None,
    cpu: bool = False,
    ray: str | None = None,
    watch: bool = False,
    time_limit: float | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    say: Callable[[str], None] = lambda note: None,
    make_evaluator: MakeEvaluator | None = None,
    in_process: bool = False,
    batch: int | None = None,
    lease_seconds: float = 60.0,
) -> Progress:
    """Place and score pending jobs until none can be claimed or, with `watch`, until `Interrupted` is raised.

    `dataset`, `setting` and `method` choose the cells, and `limit` is the most objects to take from each.
    `make_evaluator` replaces `Evaluator`; a child process must be able to import it. `in_process` saves a second
    import of torch, but a mesh that crashes the worker then ends the caller too. `batch` is the most jobs in a batch.
    `time_limit` is the seconds that a job may take, in place of a limit that scales with it.
    """
    if cpu and gpu is not None:
        raise InputError("--gpu and --cpu exclude each other; give one of them")
    if time_limit is not None and not time_limit > 0:
        raise InputError(f"--time-limit {time_limit:g}: expected a number of seconds above 0, or inf")
    if limit is not None and (limit < 1 or watch):
        raise InputError(f"--limit {limit}: expected a number of objects from 1 up, and no --watch")
    cluster: AbstractContextManager[Slots]
    if ray is None:
        cluster = nullcontext(_this_machine(gpu, cpu, make_evaluator, in_process or not HAS_HELPERS))
    elif gpu not in (None, "all"):
        raise InputError(f"--gpu {gpu}: --ray uses every GPU that the cluster was started with; leave --gpu out")
    else:
        from forgebench.workers.ray_actors import ray_cluster

        cluster = ray_cluster(ray, False if cpu else True if gpu else None, make_evaluator, say)
    busy = _Busy(Path(db), say)
    with interruptible(), open_registry(Path(db), "write", busy) as registry, ExitStack() as cleanup:
        is_narrowed = (dataset, setting, method, limit) != (None,) * 4
        cells = list_cells(registry, dataset, setting, method) if is_narrowed else []

        def queue() -> list[Protocol]:
            variants = queue_work(registry, settings, dataset)
            return variants if settings else pending_protocols(registry)

        protocols, selection, progress = queue(), EVERY_JOB, Progress()
        if is_narrowed:
            with registry.reading() as db_now:
                selection = select_jobs(db_now, cells, protocols, limit)
        with_work = partial(_with_selected_work, registry, selection)
        protocols = with_work(protocols)
        if watch or _has_claimable_work(registry, protocols, selection):
            slots = cleanup.enter_context(cluster)
            scheduler = Scheduler(
                registry, protocols, selection, slots, batch, lease_seconds, time_limit, on_progress, say
            )
            cleanup.callback(scheduler.close)
            cleanup.callback(busy.stop_waiting_soon)
            while watch:
                began = time.monotonic()
                scheduler.add_protocols(with_work(queue()))
                # Looking at every file is slow on network storage, so spend at most a tenth of the time on it.
                scheduler.drain(at_least=max(_WATCH_SECONDS, 9 * (time.monotonic() - began)))
            scheduler.drain()
            while not settings and scheduler.add_protocols(with_work(pending_protocols(registry))):
                scheduler.drain()
            progress = scheduler.progress()
        _say_what_remains(registry, settings, dataset, selection, say)
        return progress


def _with_selected_work(registry: Registry, selection: JobSelection, protocols: Sequence[Protocol]) -> list[Protocol]:
    """Leave out the protocols that only other cells wait for, so that their weights are not loaded."""
    counts = {protocol: queue_counts(registry, [protocol], selection) for protocol in protocols}
    return [protocol for protocol, count in counts.items() if count.pending or count.running]


def _has_claimable_work(registry: Registry, protocols: Sequence[Protocol], selection: JobSelection) -> bool:
    with registry.reading() as db:
        counts = queue_counts(registry, protocols, selection)
        some_are_gone = queue_counts(registry).workers > len(live_workers(db))
    return bool(counts.pending or (counts.running and some_are_gone))


def _say_what_remains(
    registry: Registry, overrides: Sequence[str], only: str | None, selection: JobSelection, say: Callable[[str], None]
) -> None:
    counts = queue_counts(registry, selection=selection)
    if counts.running:
        say(f"{counts.running} job(s) are running in other workers; if those die, forge claim takes them over")
    if counts.failed:
        say(f"{counts.failed} job(s) stand failed: forge status gives the causes, and what to do")
    for dataset, faults in dataset_faults(registry, overrides).items():
        name, cause = next(iter(faults.items()))
        if only in (None, dataset):
            count = f"{len(faults)} object(s) of {dataset}"
            say(f"{count} cannot be scored (forge status lists them), such as {name}: {cause}")


def _this_machine(gpu: str | int | None, cpu: bool, make_evaluator: MakeEvaluator | None, in_process: bool) -> Slots:
    device = "cpu" if cpu else "auto"
    slots: dict[str, Callable[[], Link]]
    if gpu is None:
        slots = {"worker": partial(ThreadLink if in_process else ProcessLink, device, make_evaluator)}
    elif in_process:
        slots = {f"gpu {number}": partial(ThreadLink, number, make_evaluator) for number in choose_gpus(gpu)}
    else:
        gpus = choose_gpus(gpu)
        slots = {f"gpu {n}": partial(ProcessLink, 0, make_evaluator, alone, len(gpus)) for n, alone in gpus.items()}
    return lambda: slots


class _Busy:
    """Says that another process holds the registry, once a wait. On the way out it gives up: the leases will lapse."""

    def __init__(self, db: Path, say: Callable[[str], None]) -> None:
        self._db, self._say = db, say
        self._said_at = -math.inf
        self._deadline = math.inf

    def stop_waiting_soon(self) -> None:
        self._deadline = time.monotonic() + _BUSY_EXIT_SECONDS

    def __call__(self, waited: float) -> None:
        now = time.monotonic()
        if now > self._deadline:
            raise WorkerStopped(f"another process holds {self._db}; the next forge claim recovers this one's jobs")
        if waited >= _BUSY_NOTE_SECONDS and self._said_at < now - waited:
            self._said_at = now
            self._say(busy_message(self._db))
