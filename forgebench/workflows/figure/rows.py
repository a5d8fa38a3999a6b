"""Drawing one object's rows of a figure: its input, each method's prediction and the GT."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from forgebench.errors import InputError
from forgebench.evaluator.inputs.reading import checked
from forgebench.evaluator.viewer import ObjectViewer, Shape
from forgebench.formats.dataset.rig import look_at
from forgebench.formats.image.photos import read_photo
from forgebench.jobs import Camera, ScoreJob, View
from forgebench.report.figure import Panel
from forgebench.workflows.gallery.framing import Angles, Window
from forgebench.workflows.gallery.images import contact_sheet, error_map
from forgebench.workflows.gallery.styles import Style, ViewPainter

# A window is this much larger than the shapes in it, and grows past the GT by at most this share on each side.
_MARGIN, _MOST_GROWTH = 1.1, 0.2
_FLATTEST = 0.6  # of a row, as height over width; the object's name needs room beside it
_MOST_INPUTS = 4


@dataclass(frozen=True)
class RowPainter:
    styles: Sequence[Style]
    pixels: int
    error_range: float
    up: str

    def rows(
        self, viewer: ObjectViewer, jobs: Sequence[ScoreJob | None], views: Sequence[View | Angles]
    ) -> Iterator[list[Panel]]:
        """Yield a row for each view and style: a panel for each job, and then the GT's. An unscored job is None."""
        shapes = [viewer.prediction(job) if job else None for job in jobs]
        for view in views:
            if isinstance(view, View) and view.camera is None:
                view = replace(view, camera=_flat_camera(*_photo(view).size))
            camera = viewer.camera(view) if isinstance(view, View) else view.camera(viewer.gt, self.up)
            window = _window(camera, viewer.gt, shapes)
            painter = ViewPainter(viewer, camera, window, self.pixels, self.error_range)
            photo = self._cut(_photo(view), camera, window) if isinstance(view, View) and not viewer.gt else None
            for style in self.styles:
                # A scene has no surface, so its error is that of its colours.
                drawn = Style.COLOUR if photo and style is Style.ERROR else style
                panels = []
                for job, shape in zip(jobs, shapes, strict=True):
                    if job and job.prediction.kind == "images" and drawn.shows_colour:
                        panel = Panel(self._cut(_rendered(viewer, job, view), camera, window))
                    else:
                        panel = _panel(painter, job, shape, drawn)
                    if photo and panel.image and style is Style.ERROR:
                        panel = Panel(error_map(np.asarray(panel.image), np.asarray(photo)))
                    panels.append(panel)
                yield [*panels, Panel(painter.paint(viewer.gt, style) if viewer.gt else photo)]

    def inputs(self, views: Sequence[View]) -> Panel:
        """Put the first few input photos in one square."""
        photos = [_photo(view) for view in views[:_MOST_INPUTS]]
        across = min(2, len(photos))
        side = self.pixels // across
        # Enlarged here, since the sheet would show a small photo's pixels as squares.
        photos = [photo.resize(_scaled(photo.size, side), Image.Resampling.LANCZOS) for photo in photos]
        return Panel(contact_sheet([photos[at : at + across] for at in range(0, len(photos), across)], side))

    def _cut(self, image: Image.Image, camera: Camera, window: Window) -> Image.Image:
        """Show a window of an image that covers the camera's `bbox`."""
        whole, size = Window.of(camera), window.size(self.pixels)
        x, y = size[0] / window.width, size[1] / window.height
        scaled = image.resize(
            (max(1, round(whole.width * x)), max(1, round(whole.height * y))), Image.Resampling.LANCZOS
        )
        canvas = Image.new("RGB", size, "white")
        canvas.paste(scaled, (round((whole.left - window.left) * x), round((whole.top - window.top) * y)))
        return canvas


def _panel(painter: ViewPainter, job: ScoreJob | None, shape: Shape | None, style: Style) -> Panel:
    if job is None:
        return Panel(text="not scored")
    if job.prediction.kind == "empty":
        return Panel(text="failed")
    image = painter.paint(shape, style) if shape else None
    if shape is None or image is None:
        return Panel(text="no surface")
    return Panel(image, is_stand_in=style.shows_colour and not shape.has_colour)


def _window(camera: Camera, gt: Shape | None, shapes: Sequence[Shape | None]) -> Window:
    """Frame a row: one window for all its panels, around the GT and what the predictions add near it."""
    if gt is None or (box := gt.outline(camera)) is None:
        return Window.of(camera)
    room = _MOST_GROWTH * (box[1] - box[0]).max()
    others = [outline for shape in shapes if shape and (outline := shape.outline(camera)) is not None]
    corners = np.concatenate([box, *others]).clip(box[0] - room, box[1] + room)
    low, high = corners.min(0), corners.max(0)
    side = _MARGIN * float((high - low).max())
    height = max(side * _FLATTEST, float(high[1] - low[1]) + side * (1 - 1 / _MARGIN))
    left, top = ((low + high - (side, height)) / 2).tolist()
    return Window(left, top, side, height) if side else Window.of(camera)


def _flat_camera(width: int, height: int) -> Camera:
    """Stand in for the camera of a bare image, of which only the frame matters."""
    return Camera(1, 1, 0, 0, look_at((1, 0, 0)), (height, width), (0, height, 0, width))


def _photo(view: View) -> Image.Image:
    if view.photo is None:
        raise InputError(f"view {view.tag} has no photo")
    photo = Image.fromarray(checked(view.photo, read_photo).pixels)
    return Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo).convert("RGB")


def _rendered(viewer: ObjectViewer, job: ScoreJob, view: View | Angles) -> Image.Image:
    assert isinstance(view, View)
    pixels = viewer.image(job, view.tag)
    on_white = pixels[..., :3] + 1 - pixels[..., 3:]
    return Image.fromarray((on_white.clip(0, 1) * 255).round().astype(np.uint8))


def _scaled(size: tuple[int, int], side: int) -> tuple[int, int]:
    width, height = (max(1, round(length * side / max(size))) for length in size)
    return width, height
