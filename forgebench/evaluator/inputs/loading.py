"""Decoding one object's files in the background, while the device works on earlier ones."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, product
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from forgebench.children import HAS_HELPERS, Helper
from forgebench.errors import InputError
from forgebench.evaluator.cores import decoder_count, usable_cores
from forgebench.evaluator.device import is_gpu, staging
from forgebench.evaluator.inputs.cache import Cache
from forgebench.evaluator.inputs.device_mesh import DeviceMesh, stage_mesh
from forgebench.evaluator.inputs.frames import STORED, Frame, frame_of, unit_box
from forgebench.evaluator.inputs.placing import PlacingInputs, read_for_placing
from forgebench.evaluator.inputs.reading import MeshReader, PhotoFacts, checked, read_photos
from forgebench.evaluator.provenance import code_version
from forgebench.evaluator.render.atlas import Atlas, pack
from forgebench.evaluator.render.cameras import window_size
from forgebench.formats.image.photos import Photo, read_rendered
from forgebench.formats.image.resize import Resizing, resized_photo, resized_prediction
from forgebench.formats.mesh.model import Mesh
from forgebench.formats.mesh.splats import Splats, read_splats
from forgebench.jobs import Camera, Job, Matrix, PlaceJob, ScoreJob, Source, View, as_matrix
from forgebench.metrics.declaration import Input, Metric
from forgebench.protocols.gt_frame import gt_misfit
from forgebench.protocols.protocol import Protocol

T = TypeVar("T")
_PHOTOS_A_TASK = 12
_NO_CAMERA = Camera(1, 1, 0, 0, as_matrix(np.eye(4)), (1, 1), (0, 1, 0, 1))


@dataclass(frozen=True, eq=False)
class Staged:
    mesh: DeviceMesh  # on the host, and in `frame`
    frame: Frame
    flags: dict[str, str]
    colour_error: str | None
    sha256: str
    is_plain_white: bool = False  # of a GT


@dataclass(frozen=True, eq=False)
class ViewLayout:
    atlas: Atlas
    views: list[View]  # one for each tile
    cameras: list[Camera]
    photo: Tensor | None  # (H, W, 4) uint8 on the host; None for a rig's views
    resizing: Resizing | None = None  # it serves only the jobs that ask for this
    photo_hashes: tuple[str, ...] = ()  # one for each tile


class Decoders:
    """Tasks on `objects` wait for tasks on `files`, so the two cannot be one pool."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        # A CPU has no core to spare, and its own work holds the GIL far less.
        self.in_processes = is_gpu(device) and HAS_HELPERS
        self._readers = threading.local()
        self.photo_cache = Cache.named("photos", 15 / 16, code_version())
        cores = usable_cores() if is_gpu(device) else torch.get_num_threads()
        # Without this, pinning memory in a new thread would open a context on GPU 0.
        start = (lambda: torch.cuda.set_device(device)) if is_gpu(device) else None
        self.files = ThreadPoolExecutor(decoder_count(cores), "forge-decode", start)
        self.objects = ThreadPoolExecutor(min(cores, 4), "forge-lay-out", start)

    def read(self, function: Callable[..., T], *arguments: Any) -> T:
        """From a thread of `files`: run a function of `reading`, in that thread's own process where it has one."""
        if not self.in_processes:
            return function(*arguments)
        return vars(self._readers).setdefault("process", Helper()).call(function, *arguments)

    def staged_gt(self, source: Source, read: Callable[[str], Mesh], frame_name: str) -> Staged:
        mesh = self.read(checked, source, read)
        return replace(self._stage(mesh, None, frame_of(mesh, frame_name)), is_plain_white=mesh.is_plain_white)

    def staged_prediction(
        self, source: Source, read: Callable[[str], Mesh], transform: Matrix | None, gt: Future[Staged] | None
    ) -> Staged:
        """`gt` gives the frame. It was submitted first, so a thread has already taken it and the wait must end."""
        mesh = self.read(checked, source, read)
        return self._stage(mesh, transform, gt.result().frame if gt else STORED)

    def staged_in_own_box(self, source: Source, read: Callable[[str], Mesh], transform: Matrix | None) -> Staged:
        mesh = self.read(checked, source, read)
        return self._stage(mesh, transform, unit_box(mesh, transform))

    def _stage(self, mesh: Mesh, transform: Matrix | None, frame: Frame) -> Staged:
        staged = stage_mesh(mesh, self.device, frame.after(transform))
        return Staged(staged, frame, mesh.flags, mesh.colour_error, mesh.sha256)


class ObjectInputs:
    """The files of jobs that share an object. Each is decoded once, and asking for a bad one raises InputError."""

    def __init__(self, jobs: Sequence[Job], decoders: Decoders, atlas_height: int) -> None:
        self.jobs, self._decoders = jobs, decoders
        self._started: dict[Hashable, Future] = {}
        scoring = [job for job in jobs if isinstance(job, ScoreJob)]
        views: dict[Resizing | None, dict[View, None]] = {}
        for drawn in filter(is_drawn, scoring):
            views.setdefault(resizing_of(drawn.protocol), {}).update(dict.fromkeys(drawn.views))
        self._photo_views = {view: view.photo for view in chain(*views.values()) if view.photo}
        sources = list(self._photo_views.values())
        chunks = (sources[start : start + _PHOTOS_A_TASK] for start in range(0, len(sources), _PHOTOS_A_TASK))
        self._photos = [
            decoders.files.submit(decoders.read, read_photos, each, decoders.photo_cache) for each in chunks
        ]
        self._atlases = decoders.objects.submit(self._lay_out, views, atlas_height)
        for job in jobs:
            self._futures(job)

    def wait_for(self, job: Job) -> None:
        """Raise the first reason why none of `job` can run."""
        for future in self._futures(job):
            future.result()
        if isinstance(job, ScoreJob) and job.gt:
            low, high = self.staged_gt(job).result().mesh.bounds
            if misfit := gt_misfit(job.protocol, low, high):
                raise InputError(f"{job.gt.path}: {misfit}")

    def view_faults(self, job: ScoreJob) -> Iterator[tuple[Metric, InputError]]:
        """Yield each reason why one of the job's image metrics cannot be computed, given that `wait_for` passed."""
        metrics = [job.protocol.metric(name) for name in job.protocol.view_metrics]
        drawn = [self.staged(job)] if job.prediction.kind == "mesh" else []
        drawn += [self.staged_gt(job)] if job.gt and uses_gt_render(job) else []
        for cause in filter(None, (staged.result().colour_error for staged in drawn)):
            yield from ((metric, InputError(cause)) for metric in metrics if metric.on is Input.IMAGES)
        facts = self._atlases.result()[1]
        for view, metric in product(job.views, metrics):
            if fault := _view_fault(view, facts.get(view), metric, job.protocol):
                yield metric, fault

    def atlases(self) -> list[ViewLayout]:
        return self._atlases.result()[0]

    def staged(self, job: ScoreJob) -> Future[Staged]:
        """Stage the job's predicted mesh, with its textures only if the job compares colours."""
        source, transform = job.prediction.source, job.prediction.transform
        read = _reader(job, is_coloured(job))
        if source == job.gt and transform is None:
            return self._start(self._decoders.staged_gt, source, read, job.protocol.frame)
        if job.gt and job.protocol.frame == "own_box":
            return self._start(self._decoders.staged_in_own_box, source, read, transform)
        gt = self.staged_gt(job) if job.gt and job.protocol.frame != "stored" else None
        return self._start(self._decoders.staged_prediction, source, read, transform, gt)

    def staged_gt(self, job: ScoreJob) -> Future[Staged]:
        """Stage the job's GT, with its textures only if the job draws it."""
        read = _reader(job, uses_gt_render(job))
        return self._start(self._decoders.staged_gt, job.gt, read, job.protocol.frame)

    def frame(self, job: ScoreJob) -> Frame:
        """With no GT there are only photos, and their cameras see the same in any frame."""
        return self.staged_gt(job).result().frame if job.gt else STORED

    def for_placing(self, job: PlaceJob) -> Future[PlacingInputs]:
        if job not in self._started:
            self._started[job] = self._decoders.objects.submit(read_for_placing, job, self._decoded)
        return self._started[job]

    def splats(self, source: Source) -> Future[Splats]:
        """In a thread: a few large array operations seldom take the GIL, and a helper would copy them all."""
        return self._start(checked, source, read_splats)

    def images(self, job: ScoreJob, sources: Sequence[Source]) -> list[NDArray[np.float32]]:
        """Read predicted images as premultiplied RGBA. They are large, so they are decoded an atlas at a time."""
        return list(self._decoders.files.map(partial(_predicted_image, job), sources))

    def _decoded(self, source: Source, read: Callable[[str], T]) -> Future[T]:
        return self._start(self._decoders.read, checked, source, read)

    def _start(self, task: Callable[..., T], *arguments: Hashable) -> Future[T]:
        if (key := (task, *arguments)) not in self._started:
            self._started[key] = self._decoders.files.submit(task, *arguments)
        return self._started[key]

    def _futures(self, job: Job) -> list[Future]:
        if isinstance(job, PlaceJob):
            return [self.for_placing(job)]
        futures: list[Future] = [self.staged_gt(job)] if job.gt else []
        if job.prediction.kind == "mesh":
            futures.append(self.staged(job))
            meshes = list(futures)
            for metric in map(job.protocol.metric, job.protocol.geometry_metrics if job.geometry else ()):
                if metric.prepare:
                    read = meshes if metric.reads_gt else meshes[-1:]
                    futures += [self._start(_prepare, metric.prepare, staged) for staged in read]
        elif job.prediction.kind == "splats":
            futures.append(self.splats(job.prediction.source))
        return futures

    def _lay_out(
        self, views: dict[Resizing | None, dict[View, None]], height: int
    ) -> tuple[list[ViewLayout], dict[View, PhotoFacts | InputError]]:
        facts: dict[View, PhotoFacts | InputError] = {}
        photos: dict[View, Photo] = {}
        for view, result in zip(self._photo_views, chain(*(chunk.result() for chunk in self._photos)), strict=True):
            if isinstance(result, InputError):
                facts[view] = result
            else:
                photos[view], facts[view] = result
        self._photos.clear()  # the atlases hold the pixels from here on
        atlases: list[ViewLayout] = []
        for resizing, wanted in views.items():
            for group in ([view for view in wanted if view in photos], [view for view in wanted if not view.photo]):
                atlases += self._pack(group, photos, resizing, height)
        return atlases, facts

    def _pack(
        self, views: list[View], photos: dict[View, Photo], resizing: Resizing | None, height: int
    ) -> Iterator[ViewLayout]:
        sizes = [photos[view].pixels.shape[:2] if view.photo else window_size(_camera(view)) for view in views]
        if resizing:
            photos = {view: resized_photo(photos[view], resizing) for view in views if view.photo}
            sizes = [(resizing.image_size, resizing.image_size)] * len(views)
        for atlas in pack(sizes, height):
            members = [views[index] for index in atlas.members]
            photo = self._paste(atlas, [photos[view] for view in members]) if members[0].photo else None
            hashes = tuple(photos[view].sha256 for view in members if view.photo)
            yield ViewLayout(atlas, members, list(map(_camera, members)), photo, resizing, hashes)

    def _paste(self, atlas: Atlas, photos: list[Photo]) -> Tensor:
        # The gaps stay unset: no metric reads them, and any byte is a valid pixel.
        staged = staging((atlas.height, atlas.width, 4), np.uint8, self._decoders.device)
        pixels = staged.numpy()
        for (top, left, height, width), photo in zip(atlas.tiles, photos, strict=True):
            pixels[top : top + height, left : left + width] = photo.pixels
        return staged


def _reader(job: ScoreJob, with_textures: bool) -> MeshReader:
    protocol = job.protocol
    by_vertices = job.geometry and protocol.samples_surfaces and protocol.points == "vertices"
    return MeshReader(protocol.materials, with_textures, by_vertices)


def _camera(view: View) -> Camera:
    """Give a stand-in for a photo whose camera is unknown. Only generated views are compared with such a one."""
    assert view.camera or view.photo, f"view {view.tag} came without its camera"
    return view.camera or _NO_CAMERA


def _predicted_image(job: ScoreJob, source: Source) -> NDArray[np.float32]:
    pixels, _ = checked(source, read_rendered, lambda pair: pair[1])
    if job.protocol.pred_alpha == "ignore":
        pixels[..., 3] = 1
    elif not job.prediction.premultiplied:
        pixels[..., :3] *= pixels[..., 3:]
    return resized_prediction(pixels, side) if (side := job.protocol.image_size) else pixels


def _prepare(work: Callable[[DeviceMesh], object], staged: Future[Staged]) -> None:
    """Do a metric's work on a mesh in the background, so that the thread which drives the device need not."""
    mesh = staged.result().mesh
    with suppress(Exception):  # The metric will meet the error again, and fail alone.
        work(mesh)


def compares_with_gt_render(view: View, protocol: Protocol) -> bool:
    return view.photo is None or protocol.ref == "gtrender"


def is_drawn(job: ScoreJob) -> bool:
    return bool(job.views and job.protocol.view_metrics)


def is_coloured(job: ScoreJob) -> bool:
    return bool(job.views) and any(job.protocol.metric(name).on is Input.IMAGES for name in job.protocol.view_metrics)


def resizing_of(protocol: Protocol) -> Resizing | None:
    return Resizing(protocol.image_size, protocol.alpha, protocol.ref_background) if protocol.image_size else None


def uses_gt_render(job: ScoreJob) -> bool:
    return is_coloured(job) and any(compares_with_gt_render(view, job.protocol) for view in job.views)


def _view_fault(
    view: View, facts: PhotoFacts | InputError | None, metric: Metric, protocol: Protocol
) -> InputError | None:
    if isinstance(facts, InputError):
        return facts
    name = view.photo.path if view.photo else f"view {view.tag}"
    if facts and protocol.masked and not facts.has_alpha:
        return InputError(f"{name}: has no alpha channel, and this protocol masks by alpha; save it as RGBA")
    if facts and not facts.has_mask and (protocol.masked or metric.needs_photo):
        return InputError(f"{name}: its mask is empty (no alpha above 0.5); mend the photo, or exclude the object")
    size = facts.size if facts else view.camera and window_size(view.camera)
    size = (protocol.image_size, protocol.image_size) if protocol.image_size else size
    if size and min(size) < metric.smallest_side:
        return InputError(
            f"{name}: {size[1]}×{size[0]} px is under {metric.heading}'s {metric.smallest_side} px window; "
            "crop wider, or exclude the object"
        )
    return None
