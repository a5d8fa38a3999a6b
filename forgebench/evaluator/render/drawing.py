"""One object's predictions, of any kind, drawn into the atlases that hold its views."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from forgebench.errors import InputError
from forgebench.evaluator.device import upload
from forgebench.evaluator.engines import engine_for
from forgebench.evaluator.geometry.clouds import cloud_flags
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.evaluator.inputs.frames import Frame
from forgebench.evaluator.inputs.loading import (
    ObjectInputs,
    ViewLayout,
    compares_with_gt_render,
    is_drawn,
    resizing_of,
    uses_gt_render,
)
from forgebench.evaluator.inputs.reading import FileChanged
from forgebench.evaluator.pending_scores import frame_flags, settled_values
from forgebench.evaluator.render.atlas import Atlas
from forgebench.evaluator.render.maps import Maps, atlas_maps
from forgebench.evaluator.render.mesh import render_atlas
from forgebench.evaluator.render.projection import Viewports
from forgebench.evaluator.render.splats.render import DeviceSplats, render_splats, upload_splats
from forgebench.jobs import Camera, ScoreJob
from forgebench.metrics.applies import Kinds, why_not
from forgebench.metrics.declaration import IMAGE_OPTIONS, Input, Metric
from forgebench.protocols.gt_frame import gt_size_flags
from forgebench.protocols.protocol import Protocol

_RESIDENT_BYTES = 512 << 20


@dataclass(frozen=True, eq=False)
class ReferenceImages:
    """What jobs are compared with on one atlas, whichever metrics each wants."""

    protocol: Protocol  # of the first of those jobs; they agree on IMAGE_OPTIONS
    atlas: Atlas
    photo: Tensor | None  # (4, H, W) uint8; None for orbit views
    gt_render: Tensor | None  # (4, H, W), where it stands in for the photo
    origin: str | None = None  # names all that the images are made from, for the cache of their embeddings


@dataclass(frozen=True, eq=False)
class Drawn:
    job: ScoreJob
    references: ReferenceImages  # the same object for consecutive results that share it
    tiles: dict[str, int]  # the job's views on this atlas: tag → tile number
    render: Tensor  # (4, H, W) premultiplied


class ObjectScene:
    """A job that cannot run at all drops out, with its error in `errors`. One that loses some metrics goes on."""

    def __init__(self, inputs: ObjectInputs, device: torch.device, is_last_try: bool = False) -> None:
        self._inputs, self.device = inputs, device
        # Before the last try, an unforeseen error is raised, since a smaller batch may not meet it.
        self.is_last_try = is_last_try
        self._resident: dict[object, DeviceMesh | DeviceSplats] = {}
        self.errors: dict[ScoreJob, InputError] = {}
        self.failures: dict[ScoreJob, dict[str, str]] = {}  # metric → cause

    def rounds(self) -> Iterator[list[ScoreJob]]:
        """The jobs that can run, in as few chunks as keep the predictions on the device within a budget."""
        chunk: list[ScoreJob] = []
        size = 0
        for job in dict.fromkeys(job for job in self._inputs.jobs if isinstance(job, ScoreJob)):
            self._check(job)
            if job in self.errors:
                continue
            chunk.append(job)
            if job.prediction.kind == "mesh":
                size += self.mesh(job).nbytes
            if job.prediction.kind == "splats" or size > _RESIDENT_BYTES:
                yield chunk
                chunk, size = [], 0
                self._resident.clear()
        if chunk:
            yield chunk

    def metrics(self, job: ScoreJob, on: Input | None = None) -> list[Metric]:
        """List the metrics that the job asks for and that are left to compute, of one kind or of all."""
        protocol = job.protocol
        names = [*(protocol.view_metrics if job.views else ()), *(protocol.geometry_metrics if job.geometry else ())]
        settled = {*self.failures[job], *settled_values(job)}
        standing = [protocol.metric(name) for name in names if name not in settled]
        return [metric for metric in standing if on in (None, metric.on)]

    def fail(self, job: ScoreJob, metrics: Iterable[Metric], error: InputError) -> None:
        """Give up some of a job's metrics. A changed file stops the whole job, so that it is registered anew."""
        if isinstance(error, FileChanged):
            self.errors[job] = error
        for metric in metrics:
            self.failures[job].setdefault(metric.name, str(error))

    def mesh(self, job: ScoreJob) -> DeviceMesh:
        return self._on_device(self._inputs.staged(job).result().mesh)

    def gt(self, job: ScoreJob) -> DeviceMesh:
        return self._on_device(self._inputs.staged_gt(job).result().mesh)

    def flags(self, job: ScoreJob) -> dict[str, str]:
        """List what the meshes alone give reason to remark on."""
        flags: dict[str, str] = {}
        gt = self._inputs.staged_gt(job).result() if job.gt else None
        if gt and uses_gt_render(job) and ("no_colour" in gt.flags or gt.is_plain_white):
            flags["gt_no_colour"] = "compared with a render of a GT that has no colour"
        if job.prediction.kind == "mesh":
            pred = self._inputs.staged(job).result()
            flags |= pred.flags | (frame_flags(pred.mesh, gt.mesh) if gt else {})
            if gt and job.geometry and job.protocol.samples_surfaces:
                flags |= cloud_flags(pred.mesh, gt.mesh, job.protocol)
                flags |= gt_size_flags(job.protocol, gt.mesh.extent)
        elif job.prediction.kind == "splats":
            flags |= self._inputs.splats(job.prediction.source).result().flags
        return flags

    def atlases(self) -> list[ViewLayout]:
        return self._inputs.atlases()

    def draw(self, jobs: Sequence[ScoreJob]) -> Iterator[Drawn]:
        for layout in self.atlases():
            yield from self.draw_atlas(layout, jobs)

    def draw_atlas(self, layout: ViewLayout, jobs: Sequence[ScoreJob]) -> Iterator[Drawn]:
        by_reference: dict[Hashable, list[ScoreJob]] = {}
        for job in jobs:
            by_reference.setdefault(tuple(getattr(job.protocol, option) for option in IMAGE_OPTIONS), []).append(job)
        in_frame = cache(partial(self._viewpoints, layout))
        for alike in by_reference.values():
            references = None
            for job in alike:
                tiles = tiles_of(job, layout)
                if not tiles or not self.metrics(job, Input.IMAGES):
                    continue
                cameras, viewports = in_frame(self._inputs.frame(job))
                references = references or self._reference_images(job, layout, viewports)
                try:
                    yield Drawn(job, references, tiles, self._render(job, cameras, viewports, tiles))
                except InputError as error:
                    self.fail(job, self.metrics(job, Input.IMAGES), error)

    def maps(self, job: ScoreJob, layout: ViewLayout, of_gt: bool = False) -> Maps:
        """Draw the normals and depths of the job's prediction or GT."""
        if job.prediction.kind == "empty" and not of_gt:
            blank = torch.zeros(4, layout.atlas.height, layout.atlas.width, dtype=torch.float32, device=self.device)
            return Maps(blank[:3], blank[3])
        mesh = self.gt(job) if of_gt else self.mesh(job)
        return atlas_maps(mesh, layout.atlas, _cameras(layout, self._inputs.frame(job)))

    def _check(self, job: ScoreJob) -> None:
        """Find the faults that show before anything is computed."""
        self.failures[job] = {}
        try:
            self._inputs.wait_for(job)
        except InputError as error:
            self.errors[job] = error
            return
        for metric in self.metrics(job):
            if cause := _why_impossible(job, metric):
                self.fail(job, [metric], InputError(cause))
            elif reason := why_not(metric, self._kinds(job), uses_gt_render(job), points=job.protocol.points):
                self.fail(job, [metric], InputError(f"{job.prediction.source.path}: {reason}"))
        for metric, fault in self._inputs.view_faults(job) if is_drawn(job) else ():
            self.fail(job, [metric], fault)

    def _kinds(self, job: ScoreJob) -> Kinds:
        kind = self._inputs.staged(job).result().mesh.kind if job.prediction.kind == "mesh" else job.prediction.kind
        return Kinds(kind, self._inputs.staged_gt(job).result().mesh.kind if job.gt else None)

    def _viewpoints(self, layout: ViewLayout, frame: Frame) -> tuple[list[Camera], Viewports]:
        cameras = _cameras(layout, frame)
        return cameras, Viewports.of(layout.atlas, cameras, self.device)

    def _on_device(self, staged: DeviceMesh) -> DeviceMesh:
        if staged not in self._resident:
            self._resident[staged] = staged.to(self.device)
        mesh = self._resident[staged]
        assert isinstance(mesh, DeviceMesh)
        return mesh

    def _reference_images(self, job: ScoreJob, layout: ViewLayout, viewports: Viewports) -> ReferenceImages:
        photo, gt_render = None, None
        if layout.photo is not None:
            photo = layout.photo.to(self.device, non_blocking=True).permute(2, 0, 1).contiguous()
        options = [getattr(job.protocol, option) for option in IMAGE_OPTIONS]
        origin: list[object] = [options, layout.resizing, layout.atlas.tiles, layout.photo_hashes]
        if compares_with_gt_render(layout.views[0], job.protocol):
            gt_render = self._render_mesh(self.gt(job), viewports, job.protocol)
            origin += [self._inputs.staged_gt(job).result().sha256, layout.cameras]
        return ReferenceImages(job.protocol, layout.atlas, photo, gt_render, repr(origin))

    def _render_mesh(self, mesh: DeviceMesh, viewports: Viewports, protocol: Protocol) -> Tensor:
        return render_atlas(mesh, viewports, protocol.antialias, engine_for(protocol, self.device).draw)

    def _render(self, job: ScoreJob, cameras: list[Camera], viewports: Viewports, tiles: dict[str, int]) -> Tensor:
        prediction, atlas = job.prediction, viewports.atlas
        if prediction.kind == "mesh":
            return self._render_mesh(self.mesh(job), viewports, job.protocol)
        image = torch.zeros(4, atlas.height, atlas.width, dtype=torch.float32, device=self.device)
        if prediction.kind == "empty":
            return image
        sizes = {tag: atlas.tiles[number][2:] for tag, number in tiles.items()}
        crops: Iterator[Tensor]
        if prediction.kind == "splats":
            crops = (render_splats(self.splats(job), cameras[tiles[tag]], size) for tag, size in sizes.items())
        else:
            crops = self._images(job, sizes)
        for number, crop in zip(tiles.values(), crops, strict=True):
            atlas.tiles[number].of(image).copy_(crop.permute(2, 0, 1))
        return image

    def splats(self, job: ScoreJob) -> DeviceSplats:
        prediction = job.prediction
        if prediction not in self._resident:
            splats = self._inputs.splats(prediction.source).result()
            transform = self._inputs.frame(job).after(prediction.transform)
            self._resident[prediction] = upload_splats(splats, self.device, transform)
        resident = self._resident[prediction]
        assert isinstance(resident, DeviceSplats)
        return resident

    def _images(self, job: ScoreJob, sizes: dict[str, tuple[int, int]]) -> Iterator[Tensor]:
        files = dict(job.prediction.images)
        images = self._inputs.images(job, [files[tag] for tag in sizes])
        for (tag, size), pixels in zip(sizes.items(), images, strict=True):
            if pixels.shape[:2] != size:
                raise InputError(
                    f"{files[tag].path}: is {pixels.shape[1]}×{pixels.shape[0]} px, but view {tag} is "
                    f"{size[1]}×{size[0]}; render it at that size, or resize both: "
                    f"--set image_size={min(*pixels.shape[:2], *size)}"
                )
            yield upload(pixels, self.device)


def tiles_of(job: ScoreJob, layout: ViewLayout) -> dict[str, int]:
    """Map the tag of each of the job's views on this atlas to its tile's number."""
    numbers = {view: number for number, view in enumerate(layout.views)}
    is_for_job = layout.resizing == resizing_of(job.protocol)
    return {view.tag: numbers[view] for view in job.views if is_for_job and view in numbers}


def _cameras(layout: ViewLayout, frame: Frame) -> list[Camera]:
    # A photo's camera is in the GT's stored frame, and a rig's is already in the protocol's.
    return layout.cameras if layout.photo is None else list(map(frame.camera, layout.cameras))


def _why_impossible(job: ScoreJob, metric: Metric) -> str | None:
    prediction = job.prediction
    if job.gt is None and (metric.on is not Input.IMAGES or uses_gt_render(job)):
        return f"{job.object_name}: has no GT mesh, which geometry and GT renders need"
    if metric.on is not Input.IMAGES and prediction.kind not in ("mesh", "empty"):
        return f"{prediction.source.path}: holds {prediction.kind}, which have no surface to score"
    if metric.per_view and prediction.kind in ("mesh", "splats") and not all(view.camera for view in job.views):
        return f"{prediction.source.path}: cannot be drawn, since the GT's views are not those of the protocol's rig"
    if prediction.kind == "images" and (lacking := {view.tag for view in job.views} - dict(prediction.images).keys()):
        return f"{prediction.source.path}: has no image for {', '.join(sorted(lacking))}; render every view"
    return None
