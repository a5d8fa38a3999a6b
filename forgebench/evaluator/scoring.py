"""The evaluator: jobs in, outcomes out."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import torch
from torch.profiler import record_function as stage

from forgebench.errors import DeviceBroken, ForgeError, InputError, WorkerStopped
from forgebench.evaluator.appearance.embedding_queue import EmbeddingQueue
from forgebench.evaluator.appearance.reference import Reference
from forgebench.evaluator.device import is_gpu, wants_plain_torch
from forgebench.evaluator.engines import engine_for
from forgebench.evaluator.faults import machine_faults_only
from forgebench.evaluator.inputs.loading import Decoders, ObjectInputs
from forgebench.evaluator.inputs.reading import FileChanged
from forgebench.evaluator.networks import Networks
from forgebench.evaluator.object_scoring import score_object
from forgebench.evaluator.pending_scores import ForCache, Pending, read_back
from forgebench.evaluator.pictures import Pictures, object_pictures
from forgebench.evaluator.placement.checks import PlacementChecks, with_verdicts
from forgebench.evaluator.placement.run import start_placing
from forgebench.evaluator.precision import full_precision
from forgebench.evaluator.provenance import provenance
from forgebench.evaluator.render.atlas import atlas_height, pack
from forgebench.evaluator.render.drawing import Drawn, ObjectScene
from forgebench.evaluator.task_pool import TaskPool
from forgebench.jobs import Failed, Job, Outcome, PlaceJob, Provenance, ScoreJob
from forgebench.metrics.catalogue import shipped_metrics
from forgebench.metrics.declaration import Input
from forgebench.protocols.protocol import Protocol

# A device that cannot spare this much has been crowded out by other processes.
_ROOM_BYTES = 1 << 30


@dataclass(frozen=True)
class Batch:
    jobs: Sequence[Job]
    objects: list[ObjectInputs]
    checks: dict[Job, Future[bool | None]] = field(default_factory=dict)  # of placement
    is_last_try: bool = False


class Evaluator:
    """Holds the networks and the threads of one device. Call it from one thread."""

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        if is_gpu(device) and self.device.index is None:
            self.device = torch.device("cuda", torch.cuda.current_device())
        self.networks = Networks(self.device)
        self._decoders = Decoders(self.device)
        self._pool = TaskPool(self.device)
        self._checks = PlacementChecks()

    def require(self, protocol: Protocol) -> Provenance:
        """Load all that `protocol` needs, or raise."""
        with self.computing():
            engine_for(protocol, self.device)
            return provenance(protocol, self.networks.digests(protocol), self.device)

    def evaluate(self, jobs: Sequence[Job]) -> list[Outcome]:
        return self.run(self.prefetch(jobs))

    def prefetch(self, jobs: Sequence[Job]) -> Batch:
        """Start decoding the jobs' files, and return at once."""
        height = atlas_height(self.device, any(self.networks.has_large(job.protocol) for job in jobs))
        return replace(self._prefetch(jobs, height), checks=self._checks.start(jobs))

    def run(self, batch: Batch) -> list[Outcome]:
        """An outcome for each job, in order. After an error, the jobs run again alone and a view at a time."""
        result = self._attempt(batch)
        if isinstance(result, str):
            logging.getLogger(__name__).warning("Running a batch's jobs one by one after %s", result)
            result = [self._run_alone(job) for job in batch.jobs]
        return with_verdicts(batch.jobs, result, batch.checks)

    def check_device(self, protocol: Protocol) -> None:
        """Raise WorkerStopped if the device is full, and DeviceBroken if it cannot score a blank image."""
        try:
            with self.computing():
                torch.empty(_ROOM_BYTES, dtype=torch.uint8, device=self.device)
                (atlas,) = pack([(64, 64)], 0)
                blank = torch.ones(4, atlas.height, atlas.width, dtype=torch.float32, device=self.device)
                reference = Reference(self.networks, queue := EmbeddingQueue(), protocol, atlas, None, blank)
                for metric in shipped_metrics().values():
                    if metric.name in protocol.metrics and metric.on is Input.IMAGES and not metric.needs_photo:
                        with machine_faults_only():
                            metric.compute(reference.pair(blank, protocol))
                queue.flush(self._pool)
                blank.sum().item()
        except torch.cuda.OutOfMemoryError as error:
            raise WorkerStopped(f"{self.device} is full ({error}); free it, or choose another GPU") from error
        except Exception as error:
            # A faulty kernel or graph ends the whole CUDA context, so no check in this process can fall back from it.
            may_help = is_gpu(self.device) and not wants_plain_torch()
            advice = " (if the card is sound, set FORGE_PLAIN_TORCH=1)" if may_help else ""
            raise DeviceBroken(f"{self.device} has stopped working{advice}: {error}") from error

    def renders(self, jobs: Sequence[ScoreJob]) -> Iterator[Drawn]:
        """The jobs' atlases as they are before scoring. Raises InputError for a bad input."""
        for inputs in self.prefetch(jobs).objects:
            scene = ObjectScene(inputs, self.device)
            for chunk in scene.rounds():
                drawings = scene.draw(chunk)
                while drawn := self._next(drawings):
                    yield drawn
            for error in scene.errors.values():
                raise error
            for causes in scene.failures.values():
                for cause in causes.values():
                    raise InputError(cause)

    def pictures(self, inputs: ObjectInputs) -> dict[ScoreJob, Pictures | Failed]:
        """Draw the very images that are scored, for each job of one object of a prefetched batch."""
        scene = ObjectScene(inputs, self.device)
        with self.computing():
            found: dict[ScoreJob, Pictures | Failed] = dict(object_pictures(scene))
        for job, causes in scene.failures.items():
            if causes and not scene.metrics(job, Input.IMAGES):
                found[job] = Failed(next(iter(causes.values())))
        return found | {job: _failure(error) for job, error in scene.errors.items()}

    @contextmanager
    def computing(self) -> Iterator[None]:
        """On our device, and clear of a surrounding training loop's gradients and mixed precision."""
        with ExitStack() as stack:
            if is_gpu(self.device):
                stack.enter_context(torch.cuda.device(self.device))
            stack.enter_context(full_precision(self.device))
            stack.enter_context(torch.no_grad())
            yield

    def _next(self, drawings: Iterator[Drawn]) -> Drawn | None:
        with self.computing():
            return next(drawings, None)

    def _prefetch(self, jobs: Sequence[Job], height: int) -> Batch:
        by_object: dict[object, list[Job]] = {}
        for job in jobs:
            by_object.setdefault((job.object_name, job.gt), []).append(job)
        return Batch(jobs, [ObjectInputs(alike, self._decoders, height) for alike in by_object.values()])

    def _run(self, batch: Batch) -> list[Outcome]:
        outcomes: dict[Job, Outcome] = {}
        pending: list[Pending] = []
        queue = EmbeddingQueue()
        with self.computing():
            for inputs in batch.objects:
                for job in (job for job in inputs.jobs if isinstance(job, PlaceJob)):
                    try:
                        pending.append(start_placing(job, inputs.for_placing(job).result(), self.device))
                    except InputError as error:
                        outcomes[job] = _failure(error)
                scene = ObjectScene(inputs, self.device, batch.is_last_try)
                for chunk in scene.rounds():
                    scored = score_object(scene, chunk, self.networks, self._pool, queue)
                    pending += [scores for scores in scored if scores.job not in scene.errors]
                outcomes.update((job, _failure(error)) for job, error in scene.errors.items())
            queue.flush(self._pool)
            with stage("forge: read back"):
                outcomes.update(read_back(pending, ForCache(self.networks.embedding_cache, queue.for_cache)).items())
        return [outcomes[job] for job in batch.jobs]

    def _run_alone(self, job: Job) -> Outcome:
        result = self._attempt(replace(self._prefetch([job], 0), is_last_try=True))
        if not isinstance(result, str):
            return result[0]
        self.check_device(job.protocol)  # before the job is blamed
        source = job.mesh if isinstance(job, PlaceJob) else job.prediction.source
        return Failed(f"{source.path}: {result}")

    def _attempt(self, batch: Batch) -> list[Outcome] | str:
        """The outcomes, or the text of an unforeseen error: the error itself would keep the batch's tensors alive."""
        try:
            return self._run(batch)
        except ForgeError:
            raise
        except OSError as error:
            raise WorkerStopped(f"{error}; mend that and claim again") from error
        except Exception as error:
            return f"{type(error).__name__}: {error}"


def _failure(error: InputError) -> Failed:
    return Failed(str(error), error.args[0] if isinstance(error, FileChanged) else None)
