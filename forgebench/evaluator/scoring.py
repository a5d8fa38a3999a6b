"""The evaluator: jobs in, outcomes out."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch.profiler import record_function as stage

from forgebench.errors import ForgeError, InputError, WorkerStopped
from forgebench.evaluator.appearance import Networks, Reference
from forgebench.evaluator.device import is_gpu
from forgebench.evaluator.drawing import Drawn, ObjectScene
from forgebench.evaluator.engines import engine_for
from forgebench.evaluator.geometry import Surface, surface_metrics
from forgebench.evaluator.loading import Decoders, FileChanged, ObjectInputs
from forgebench.evaluator.pictures import Pictures, object_pictures
from forgebench.evaluator.placement import place
from forgebench.evaluator.provenance import provenance
from forgebench.evaluator.sheets import sheet_height
from forgebench.evaluator.tally import Tally, frame_flags, read_back
from forgebench.evaluator.volume import volume_iou
from forgebench.formats.meshes import read_mesh
from forgebench.formats.photos import read_photo
from forgebench.formats.splats import is_splat_ply
from forgebench.jobs import Failed, Job, Outcome, PlaceJob, Provenance, ScoreJob
from forgebench.protocol import SURFACE_METRICS, Protocol

# A job that runs out of memory while holding less than this was crowded out by other processes.
_OWN_FAULT_BYTES = 3 << 30


@dataclass(frozen=True)
class Batch:
    jobs: Sequence[Job]
    objects: list[ObjectInputs]


class Evaluator:
    """Holds the networks and the decoding threads of one device. Call it from one thread."""

    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        if is_gpu(device) and self.device.index is None:
            self.device = torch.device("cuda", torch.cuda.current_device())
        self.networks = Networks(self.device)
        self._decoders = Decoders(self.device)

    def require(self, protocol: Protocol) -> Provenance:
        """Load all that `protocol` needs, or raise."""
        with self.computing():
            engine_for(protocol, self.device)
            return provenance(protocol, self.networks.digests(protocol), self.device)

    def evaluate(self, jobs: Sequence[Job]) -> list[Outcome]:
        return self.run(self.prefetch(jobs))

    def prefetch(self, jobs: Sequence[Job]) -> Batch:
        """Start decoding the jobs' files, and return at once."""
        return self._prefetch(jobs, sheet_height(self.device))

    def run(self, batch: Batch) -> list[Outcome]:
        """An outcome for each job, in order. After an error, the jobs run again alone and a view at a time."""
        try:
            return self._run(batch)
        except ForgeError:
            raise
        except Exception as error:
            self._recover(error)
        return [self._run_alone(job) for job in batch.jobs]

    def renders(self, jobs: Sequence[ScoreJob]) -> Iterator[Drawn]:
        """The jobs' sheets as they are before scoring. Raises InputError for a bad input."""
        for inputs in self.prefetch(jobs).objects:
            scene = ObjectScene(inputs, self.device)
            for lot in scene.rounds():
                drawings = scene.draw(lot)
                while drawn := self._next(drawings):
                    yield drawn
            for error in scene.errors.values():
                raise error

    def pictures(self, jobs: Sequence[ScoreJob]) -> list[Pictures | Failed]:
        """For each job, the very images that are scored, and its geometry error painted on the mesh."""
        found: dict[ScoreJob, Pictures | Failed] = {}
        with self.computing():
            for inputs in self.prefetch(jobs).objects:
                scene = ObjectScene(inputs, self.device)
                found |= object_pictures(scene)
                found |= {job: _failure(error) for job, error in scene.errors.items()}
        return [found[job] for job in jobs]

    @contextmanager
    def computing(self) -> Iterator[None]:
        """On our device, and clear of a surrounding training loop's gradients and mixed precision."""
        with ExitStack() as stack:
            if is_gpu(self.device):
                stack.enter_context(torch.cuda.device(self.device))
            stack.enter_context(torch.autocast(self.device.type, enabled=False))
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
        tallies: list[Tally] = []
        with self.computing():
            for inputs in batch.objects:
                outcomes |= {job: self._place(job, inputs) for job in inputs.jobs if isinstance(job, PlaceJob)}
                scene = ObjectScene(inputs, self.device)
                scored = [tally for lot in scene.rounds() for tally in self._score(scene, lot)]
                tallies += [tally for tally in scored if tally.job not in scene.errors]
                outcomes.update((job, _failure(error)) for job, error in scene.errors.items())
            self.networks.flush()
            with stage("forge: read back"):
                outcomes.update(read_back(tallies).items())
        return [outcomes[job] for job in batch.jobs]

    def _score(self, scene: ObjectScene, jobs: list[ScoreJob]) -> list[Tally]:
        tallies = {job: Tally(job) for job in jobs}
        backdrop = reference = None
        for drawn in scene.draw(jobs):
            if reference is None or drawn.backdrop is not backdrop:
                backdrop, reference = drawn.backdrop, None  # free the last sheet's features first
                reference = Reference(
                    self.networks, backdrop.protocol, backdrop.sheet, backdrop.photo, backdrop.gt_render
                )
            tallies[drawn.job].views.append((drawn.tiles, reference.compare(drawn.render)))
        gt_surfaces: dict[str, Surface] = {}
        for job, tally in tallies.items():
            if job.prediction.kind == "mesh":
                tally.flags |= scene.mesh_flags(job.prediction)
            if not job.geometry:
                continue
            pred, gt, protocol = scene.mesh(job.prediction), scene.gt(job.gt), job.protocol
            tally.flags |= frame_flags(pred, gt)
            if set(protocol.metrics) & set(SURFACE_METRICS):
                with stage("forge: surface"):
                    engine = engine_for(protocol, self.device)
                    if protocol.engine not in gt_surfaces:
                        gt_surfaces[protocol.engine] = Surface.of(gt, engine)
                    tally.geometry |= surface_metrics(Surface.of(pred, engine), gt_surfaces[protocol.engine], engine)
            if "vol_iou" in protocol.metrics:
                with stage("forge: volume"):
                    tally.geometry["vol_iou"] = volume_iou(pred, gt)
        return list(tallies.values())

    def _place(self, job: PlaceJob, inputs: ObjectInputs) -> Outcome:
        if is_splat_ply(job.mesh.path):
            return Failed(
                f"{job.mesh.path}: holds splats, which cannot be placed; put them in the GT frame, "
                "and add them again with --placed-by NAME or --place none"
            )
        try:
            mesh = inputs.decoded(job.mesh, read_mesh).result()
            gt = inputs.decoded(job.gt, read_mesh).result() if job.gt else None
            photos = {view.tag: inputs.decoded(view.photo, read_photo).result() for view in job.views if view.photo}
            return place(job, mesh, gt, photos, self.device)
        except InputError as error:
            return _failure(error)

    def _run_alone(self, job: Job) -> Outcome:
        try:
            return self._run(self._prefetch([job], 0))[0]
        except ForgeError:
            raise
        except Exception as error:
            held = torch.cuda.memory_allocated(self.device) if is_gpu(self.device) else 0
            if isinstance(error, torch.cuda.OutOfMemoryError) and held < _OWN_FAULT_BYTES:
                raise WorkerStopped(
                    f"{self.device} is full, though this worker holds {held >> 20} MB; free it and claim again"
                ) from error
            self._recover(error)
            source = job.mesh if isinstance(job, PlaceJob) else job.prediction.source
            return Failed(f"{source.path}: {type(error).__name__}: {error}")

    def _recover(self, error: Exception) -> None:
        """Clear what an interrupted batch left behind. Raises if the machine is at fault."""
        if isinstance(error, OSError):
            raise WorkerStopped(f"{error}; mend that and claim again") from error
        self.networks.discard()
        if is_gpu(self.device):
            try:
                torch.cuda.synchronize(self.device)
            except RuntimeError as broken:
                raise WorkerStopped(f"{self.device} has stopped working ({broken}); claim again") from error


def _failure(error: InputError) -> Failed:
    return Failed(str(error), error.path if isinstance(error, FileChanged) else None)
