"""Workers as Ray actors: one for each GPU, or for each few CPUs, of a cluster that is already running."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from forgebench.errors import InputError, WorkerStopped
from forgebench.evaluator.cores import core_limit
from forgebench.jobs import Job, PlaceJob
from forgebench.protocols.protocol import REVISION
from forgebench.workers.scheduler import Slots
from forgebench.workers.signals import interruptible
from forgebench.workers.worker import Link, MakeEvaluator, Worker, answer

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError as error:
    raise InputError("--ray needs Ray here and on every node: pip install ray") from error

# A worker keeps its own copy of the networks, so one for each core would waste memory.
_CPUS_PER_CPU_WORKER = 4
_MOST_CPUS_PER_GPU = 16
_WAIT_NOTE_SECONDS = 10.0


@contextmanager
def ray_cluster(
    address: str, use_gpus: bool | None, make_evaluator: MakeEvaluator | None, say: Callable[[str], None]
) -> Iterator[Slots]:
    """Join a cluster. With `use_gpus` None, GPUs are used if the cluster has any."""
    # Only `--ray local` starts a cluster here, and it must report nothing.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(
            f"--ray {address}: cannot join the cluster (docs/how-to/workers.md starts one): {error}"
        ) from error
    try:
        with interruptible():  # ray.init has put in a SIGTERM handler of its own
            yield partial(_slots, use_gpus, make_evaluator, say)
    finally:
        ray.shutdown()


def _slots(
    use_gpus: bool | None, make_evaluator: MakeEvaluator | None, say: Callable[[str], None]
) -> dict[str, Callable[[], Link]]:
    try:
        nodes = [node for node in ray.nodes() if node["Alive"]]
    except ray.exceptions.RayError as error:
        raise WorkerStopped(f"the Ray cluster is gone ({error}); start another, then run forge claim") from error
    if use_gpus is None:
        use_gpus = any(node["Resources"].get("GPU") for node in nodes)
    slots: dict[str, Callable[[], Link]] = {}
    for node in nodes:
        cpus, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
        count = gpus if use_gpus else min(cpus, max(1, cpus // _CPUS_PER_CPU_WORKER))
        for index in range(count):
            options = {
                "num_cpus": min(cpus // count, _MOST_CPUS_PER_GPU),
                "num_gpus": int(use_gpus),
                "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
            }
            name = f"worker {index} on {node['NodeManagerHostname']} ({node['NodeID'][:6]})"
            slots[name] = partial(_RayLink, name, options, 0 if use_gpus else "cpu", make_evaluator, say)
    return slots


class _Reply(NamedTuple):
    answer: Any
    warnings: list[str]  # since the last reply


class _Actor:
    def __init__(
        self, device: int | str, make_evaluator: MakeEvaluator | None, weights: str | None, cores: int
    ) -> None:
        os.environ.update(core_limit(cores))
        if weights:
            os.environ.setdefault("FORGE_WEIGHTS", weights)
        self._worker = Worker(device, make_evaluator)
        self._records: SimpleQueue[logging.LogRecord] = SimpleQueue()

    def collect_warnings(self) -> None:
        """Keep what a local worker would print, since an actor's stderr is a log file on its own node."""
        handler = QueueHandler(self._records)
        handler.setLevel(logging.WARNING)
        logging.getLogger().addHandler(handler)
        logging.captureWarnings(True)

    def call(self, method: str, args: tuple[Any, ...], revision: int, folders: Sequence[Path]) -> _Reply:
        found = self._answer(method, args, revision, folders)
        return _Reply(found, [self._records.get().getMessage().strip() for _ in range(self._records.qsize())])

    def _answer(self, method: str, args: tuple[Any, ...], revision: int, folders: Sequence[Path]) -> Any:
        # Either fault would be stored as the mesh's: another revision's numbers, or "no such file".
        if revision != REVISION:
            return WorkerStopped(f"its forgebench scores revision {REVISION}, not {revision}; install the scheduler's")
        for folder in folders:
            if not folder.is_dir():
                return WorkerStopped(f"it cannot see {folder}; every node needs the data at the scheduler's paths")
        return answer(self._worker, method, args)


class _RayLink:
    def __init__(
        self,
        name: str,
        options: dict[str, Any],
        device: int | str,
        make_evaluator: MakeEvaluator | None,
        say: Callable[[str], None],
    ) -> None:
        self._name, self._say = name, say
        weights = (folder := os.environ.get("FORGE_WEIGHTS")) and str(Path(folder).resolve())
        actor_class: Any = ray.remote(_Actor)
        self._actor = actor_class.options(**options).remote(device, make_evaluator, weights, options["num_cpus"])
        wanted = f"{options['num_cpus']} CPU(s)" + " and a GPU" * options["num_gpus"]
        note = f"{name} is waiting for Ray to give it {wanted}; `ray status` shows whether other jobs hold them"
        self._waiting = threading.Timer(_WAIT_NOTE_SECONDS, say, [note])
        self._waiting.daemon = True
        self._waiting.start()
        self._actor.collect_warnings.remote().future().add_done_callback(lambda _: self._waiting.cancel())

    def call(self, method: str, *args: Any) -> Future[Any]:
        folders = [folder for folder in _folders(args[0]) if folder.is_dir()] if method == "prefetch" else []
        answered: Future[Any] = Future()
        reply = self._actor.call.remote(method, args, REVISION, folders).future()
        reply.add_done_callback(partial(self._pass_on, answered))
        return answered

    def close(self) -> None:
        self._waiting.cancel()
        ray.kill(self._actor)

    def _pass_on(self, answered: Future[Any], reply: Future[_Reply]) -> None:
        if error := reply.exception():
            answered.set_exception(error)
            return
        try:
            for warning in reply.result().warnings:
                self._say(f"{self._name}: {warning}")
        finally:
            answered.set_result(reply.result().answer)


def _folders(jobs: Sequence[Job]) -> set[Path]:
    sources = [job.mesh if isinstance(job, PlaceJob) else job.prediction.source for job in jobs]
    sources += [job.gt for job in jobs if job.gt] + [view.photo for job in jobs for view in job.views if view.photo]
    return {Path(source.path).parent for source in sources}
