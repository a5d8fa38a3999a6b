"""Drawing the planned pictures of one object, a method at a time."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TypeAlias

import numpy as np
from PIL import Image

from forgebench.errors import InputError
from forgebench.evaluator.pictures import ScoredImages
from forgebench.evaluator.scoring import Evaluator
from forgebench.evaluator.viewer import ObjectViewer, Shape
from forgebench.jobs import Camera, Failed, ScoreJob
from forgebench.report.site.pictures import Look, ObjectPictures, Thumbnail, Viewpoint
from forgebench.workflows.gallery.framing import Angles, Window
from forgebench.workflows.gallery.images import error_map
from forgebench.workflows.gallery.plan import ERROR_MAP_SIDE, PICTURE_SIDE, reference_look
from forgebench.workflows.gallery.styles import Style, ViewPainter

# An error map is made only as its file is written, in another thread.
Drawings: TypeAlias = dict[Thumbnail, Callable[[], Image.Image]]

_MARGIN = 1.16  # A window is this much larger than what it frames.
_MOST_GROWTH = 1.5  # An overlay's window grows past the GT by at most this many times its size, on each side.


class ObjectDrawer:
    def __init__(self, evaluator: Evaluator, plans: Mapping[ScoreJob, ObjectPictures]) -> None:
        self._evaluator, self._plans = evaluator, plans
        rendered = {job: _for_rendering(job, plan) for job, plan in plans.items()}
        (self._inputs,) = evaluator.prefetch(list(rendered.values())).objects
        found = evaluator.pictures(self._inputs)
        self._scored = {job: found[rendered[job]] for job in plans}
        self._painters: dict[Viewpoint, ViewPainter] = {}

    def draw(self, job: ScoreJob, files: Collection[str]) -> Drawings:
        """Draw all that the job's plan has in `files`. A bad input raises InputError."""
        if isinstance(scored := self._scored[job], Failed):
            raise InputError(scored.cause)
        plan = self._plans[job]
        drawings: Drawings = {}
        for (look, tag), (picture, reference) in plan.shots.items():
            if look.is_scored and isinstance(tag, str):
                images = scored[tag]
                drawings[reference] = partial(Image.fromarray, images.reference)
                drawings[picture] = partial(_render if look is Look.RENDER else _difference, images)
        with self._evaluator.computing():
            drawings |= {tile: image.copy for tile, image in self._painted(job, plan, files)}
        return {tile: drawing for tile, drawing in drawings.items() if tile.file in files}

    @cached_property
    def _viewer(self) -> ObjectViewer:
        return ObjectViewer(self._inputs, self._evaluator.device)

    def _painted(
        self, job: ScoreJob, plan: ObjectPictures, files: Collection[str]
    ) -> Iterator[tuple[Thumbnail, Image.Image]]:
        shots = {shot: pair for shot, pair in plan.shots.items() if not shot.look.is_scored}
        if not shots:
            return
        prediction, gt = cache(partial(self._viewer.prediction, job)), self._viewer.gt
        left = {tile for pair in shots.values() for tile in pair if tile.file in files}
        for (look, view), (picture, reference) in shots.items():
            shape = prediction(as_measured=isinstance(view, Viewpoint))
            assert shape and gt
            painter = self._painter(job, view, shape if look is Look.OVERLAY else None)
            for tile, shown, style in ((picture, shape, look), (reference, gt, reference_look(look))):
                if tile in left:
                    left.remove(tile)
                    image = painter.paint(shown, Style(style))
                    assert image
                    yield tile, image

    def _painter(self, job: ScoreJob, view: str | Viewpoint, to_hold: Shape | None) -> ViewPainter:
        """Frame a scored view as it was scored. From a side, frame the GT, so that every method is seen alike."""
        viewer = self._viewer
        if isinstance(view, str):
            camera = viewer.camera(next(each for each in job.views if each.tag == view))
            return self._through(camera, Window.of(camera))
        assert viewer.gt
        camera = Angles(view.elevation, view.azimuth).camera(viewer.gt, job.protocol.preset.rig.up)
        box = viewer.gt.outline(camera)
        assert box is not None
        window = Window.square(box, _MARGIN)
        if to_hold and (outline := to_hold.outline(camera)) is not None and not window.holds(outline):
            room = _MOST_GROWTH * (box[1] - box[0]).max()
            corners = np.concatenate([box, outline]).clip(box[0] - room, box[1] + room)
            return self._through(camera, Window.square(corners, _MARGIN))
        if view not in self._painters:
            self._painters[view] = self._through(camera, window)
        return self._painters[view]

    def _through(self, camera: Camera, window: Window) -> ViewPainter:
        width = max(1, round(PICTURE_SIDE * min(1, window.width / window.height)))
        # Supersampling would take four times as long, and a browser smooths a picture as it scales it.
        return ViewPainter(self._viewer, camera, window, width, supersampling=1)


def _render(images: ScoredImages) -> Image.Image:
    return Image.fromarray(images.prediction)


def _difference(images: ScoredImages) -> Image.Image:
    image = error_map(*images)
    image.thumbnail((ERROR_MAP_SIDE, ERROR_MAP_SIDE), Image.Resampling.HAMMING)
    return image


def _for_rendering(job: ScoreJob, plan: ObjectPictures) -> ScoreJob:
    is_rendered = any(shot.look.is_scored for shot in plan.shots)
    return replace(job, views=job.views if is_rendered else (), geometry=False)
