"""One object's predictions, of any kind, drawn into the atlases that hold its views."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from forgebench.errors import InputError
from forgebench.evaluator.device import upload
from forgebench.evaluator.engines import engine_for
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.evaluator.inputs.loading import ObjectInputs, ViewLayout, compares_with_gt_render, uses_gt_render
from forgebench.evaluator.pending_scores import frame_flags
from forgebench.evaluator.render.atlas import Atlas
from forgebench.evaluator.render.mesh import render_atlas
from forgebench.evaluator.render.projection import Viewports
from forgebench.evaluator.render.splats.render import DeviceSplats, render_splats, upload_splats
from forgebench.jobs import Prediction, ScoreJob
from forgebench.protocols.protocol import Protocol

_RESIDENT_BYTES = 512 << 20


@dataclass(frozen=True, eq=False)
class ReferenceImages:
    """What the jobs of one protocol are compared with on one atlas."""

    protocol: Protocol
    atlas: Atlas
    photo: Tensor | None  # (4, H, W) uint8; None for orbit views
    gt_render: Tensor | None  # (4, H, W), where it stands in for the photo


@dataclass(frozen=True, eq=False)
class Drawn:
    job: ScoreJob
    references: ReferenceImages  # the same object for consecutive results that share it
    tiles: dict[str, int]  # the job's views on this atlas: tag → tile number
    render: Tensor  # (4, H, W) premultiplied


class ObjectScene:
    """A job whose inputs are bad drops out, with its error in `errors`."""

    def __init__(self, inputs: ObjectInputs, device: torch.device) -> None:
        self._inputs, self.device = inputs, device
        self._resident: dict[object, DeviceMesh | DeviceSplats] = {}
        self.errors: dict[ScoreJob, InputError] = {}

    def rounds(self) -> Iterator[list[ScoreJob]]:
        """The jobs that can run, in as few chunks as keep the predictions on the device within a budget."""
        chunk: list[ScoreJob] = []
        size = 0
        for job in dict.fromkeys(job for job in self._inputs.jobs if isinstance(job, ScoreJob)):
            try:
                _check_possible(job)
                self._inputs.wait_for(job)
            except InputError as error:
                self.errors[job] = error
                continue
            chunk.append(job)
            if job.prediction.kind == "mesh":
                size += self.mesh(job.prediction).nbytes
            if job.prediction.kind == "splats" or size > _RESIDENT_BYTES:
                yield chunk
                chunk, size = [], 0
                self._resident.clear()
        if chunk:
            yield chunk

    def mesh(self, prediction: Prediction) -> DeviceMesh:
        return self._on_device(self._inputs.staged(prediction).result()[0])

    def gt(self, job: ScoreJob) -> DeviceMesh:
        return self._on_device(self._inputs.staged_gt(job).result()[0])

    def flags(self, job: ScoreJob) -> dict[str, str]:
        """What the meshes alone give reason to remark on."""
        flags: dict[str, str] = {}
        if job.gt and uses_gt_render(job) and "no_colour" in self._inputs.staged_gt(job).result()[1]:
            flags["gt_no_colour"] = "compared with a render of a GT that has no colour"
        if job.prediction.kind == "mesh":
            pred, remarks = self._inputs.staged(job.prediction).result()
            flags |= remarks | (frame_flags(pred, self._inputs.staged_gt(job).result()[0]) if job.gt else {})
        return flags

    def atlases(self) -> list[ViewLayout]:
        return self._inputs.atlases()

    def draw(self, jobs: Sequence[ScoreJob]) -> Iterator[Drawn]:
        for layout in self.atlases():
            yield from self.draw_atlas(layout, jobs)

    def draw_atlas(self, layout: ViewLayout, jobs: Sequence[ScoreJob]) -> Iterator[Drawn]:
        by_protocol: dict[str, list[ScoreJob]] = {}
        for job in jobs:
            if job.protocol.view_metrics:
                by_protocol.setdefault(job.protocol.key, []).append(job)
        numbers = {view: number for number, view in enumerate(layout.views)}
        viewports = Viewports.of(layout.atlas, layout.cameras, self.device)
        for alike in by_protocol.values():
            references = None
            for job in alike:
                tiles = {view.tag: numbers[view] for view in job.views if view in numbers}
                if not tiles or job in self.errors:
                    continue
                references = references or self._reference_images(job, layout, viewports)
                try:
                    yield Drawn(job, references, tiles, self._render(job, layout, viewports, tiles))
                except InputError as error:
                    self.errors[job] = error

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
        if compares_with_gt_render(layout.views[0], job.protocol):
            gt_render = self._render_mesh(self.gt(job), viewports, job.protocol)
        return ReferenceImages(job.protocol, layout.atlas, photo, gt_render)

    def _render_mesh(self, mesh: DeviceMesh, viewports: Viewports, protocol: Protocol) -> Tensor:
        return render_atlas(mesh, viewports, protocol.antialias, engine_for(protocol, self.device).draw)

    def _render(self, job: ScoreJob, layout: ViewLayout, viewports: Viewports, tiles: dict[str, int]) -> Tensor:
        prediction, atlas = job.prediction, layout.atlas
        if prediction.kind == "mesh":
            return self._render_mesh(self.mesh(prediction), viewports, job.protocol)
        sizes = {tag: atlas.tiles[number][2:] for tag, number in tiles.items()}
        crops: Iterator[Tensor]
        if prediction.kind == "splats":
            crops = (
                render_splats(self._splats(prediction), layout.cameras[tiles[tag]], size) for tag, size in sizes.items()
            )
        else:
            crops = self._images(prediction, sizes)
        image = torch.zeros(4, atlas.height, atlas.width, dtype=torch.float32, device=self.device)
        for number, crop in zip(tiles.values(), crops, strict=True):
            atlas.tiles[number].of(image).copy_(crop.permute(2, 0, 1))
        return image

    def _splats(self, prediction: Prediction) -> DeviceSplats:
        if prediction not in self._resident:
            splats = self._inputs.splats(prediction.source).result()
            self._resident[prediction] = upload_splats(splats, self.device, prediction.transform)
        resident = self._resident[prediction]
        assert isinstance(resident, DeviceSplats)
        return resident

    def _images(self, prediction: Prediction, sizes: dict[str, tuple[int, int]]) -> Iterator[Tensor]:
        files = dict(prediction.images)
        for (tag, size), pixels in zip(sizes.items(), self._inputs.images([files[tag] for tag in sizes]), strict=True):
            if pixels.shape[:2] != size:
                raise InputError(
                    f"{files[tag].path}: is {pixels.shape[1]}×{pixels.shape[0]} px, but view {tag} is "
                    f"{size[1]}×{size[0]}; render it at the photo's size"
                )
            image = upload(pixels, self.device)
            if not prediction.premultiplied:
                image[..., :3] *= image[..., 3:]
            yield image


def _check_possible(job: ScoreJob) -> None:
    prediction = job.prediction
    if (job.geometry or uses_gt_render(job)) and job.gt is None:
        raise InputError(f"{job.object_name}: has no GT mesh, which geometry and GT renders need")
    if job.geometry and prediction.kind != "mesh":
        raise InputError(f"{prediction.source.path}: holds {prediction.kind}, which have no surface to score")
    if prediction.kind == "images" and (lacking := {view.tag for view in job.views} - dict(prediction.images).keys()):
        raise InputError(f"{prediction.source.path}: has no image for {', '.join(sorted(lacking))}; render every view")
