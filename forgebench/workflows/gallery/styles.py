"""The ways to draw a shape from one camera: in colour, as clay, by its normals or error, or over the GT."""

from enum import StrEnum
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
from PIL import Image

from forgebench.jobs import Camera
from forgebench.report.site.pictures import DISTANCE_RANGE
from forgebench.workflows.gallery.framing import Window
from forgebench.workflows.gallery.images import heat

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.render.maps import Maps
    from forgebench.evaluator.viewer import ObjectViewer, Shape

_PREDICTION_TINT, _GT_TINT = (1.15, 0.68, 0.25), (0.4, 0.72, 1.1)  # orange and blue, which most eyes tell apart


class Style(StrEnum):
    COLOUR = "colour"
    SHADED = "shaded"  # the colours, under the clay's light
    CLAY = "clay"
    NORMALS = "normals"
    ERROR = "error"  # the prediction, by its distance to the GT
    MISSING = "missing"  # the GT, by its distance to the prediction
    OVERLAY = "overlay"

    @property
    def shows_colour(self) -> bool:
        return self in (Style.COLOUR, Style.SHADED)

    @property
    def shows_distance(self) -> bool:
        return self in (Style.ERROR, Style.MISSING)


class ViewPainter:
    """Draws an object's shapes through one window of one camera, on white."""

    def __init__(
        self,
        viewer: "ObjectViewer",
        camera: Camera,
        window: Window,
        pixels: int,
        error_range: float = DISTANCE_RANGE,
        supersampling: int = 2,
    ) -> None:
        """`error_range` is the distance that gets the darkest colour, as a share of the GT's longest side.

        Pictures are drawn `supersampling` times as large and then reduced, which smooths edges and textures.
        """
        width, height = window.size(pixels)
        self._viewer, self._error_range, self._supersampling = viewer, error_range, supersampling
        self._camera = window.zoom(camera, (width * supersampling, height * supersampling))
        self._drawn: WeakKeyDictionary[Shape, Maps] = WeakKeyDictionary()

    def paint(self, shape: "Shape", style: Style) -> Image.Image | None:
        """Give None if the style needs a surface or a GT, and there is none."""
        image = self._draw(shape, style)
        return None if image is None else _on_white(image).reduce(self._supersampling)

    def _draw(self, shape: "Shape", style: Style) -> "Tensor | None":
        gt = self._viewer.gt
        if style.shows_colour and shape.has_colour:
            image = shape.colour(self._camera)
            if style is Style.SHADED and shape.mesh:
                image[:3] *= 0.32 + 0.8 * self._maps(shape).clay_image()[:3]
            return image
        if shape.mesh is None:
            return self._veil(shape, gt) if gt and style is Style.OVERLAY else None
        if style is Style.NORMALS:
            return self._maps(shape).normal_image()
        # Unlit, a mesh with no colour would be a flat silhouette.
        if style.shows_colour or style is Style.CLAY or shape is gt:
            return self._maps(shape).clay_image()
        if gt is None:
            return None
        if style is Style.OVERLAY:
            return self._overlay(shape, gt)
        shown, other = (shape, gt) if style is Style.ERROR else (gt, shape)
        return self._distances(shown, other, gt)

    def _maps(self, shape: "Shape") -> "Maps":
        from forgebench.evaluator.render.maps import view_maps

        assert shape.mesh
        if shape not in self._drawn:
            (self._drawn[shape],) = view_maps(shape.mesh, [self._camera])
        return self._drawn[shape]

    def _overlay(self, shape: "Shape", gt: "Shape") -> "Tensor":
        """Show whichever surface is nearer, as if both stood in one scene."""
        ours, theirs = self._maps(shape), self._maps(gt)
        front, back = _tinted(ours.clay_image(), _PREDICTION_TINT), _tinted(theirs.clay_image(), _GT_TINT)
        return front.where(ours.mask & (~theirs.mask | (ours.depth <= theirs.depth)), back)

    def _veil(self, splats: "Shape", gt: "Shape") -> "Tensor":
        """Splats have no depth to compare, so their outline is laid half clear over the GT."""
        veil = _tinted(0.6 * splats.colour(self._camera)[3:].repeat(4, 1, 1), _PREDICTION_TINT)
        return veil + (1 - veil[3]) * _tinted(self._maps(gt).clay_image(), _GT_TINT)

    def _distances(self, shown: "Shape", other: "Shape", gt: "Shape") -> "Tensor":
        assert gt.mesh
        maps = self._maps(shown)
        distances = shown.distances(other, maps, self._camera).nan_to_num().cpu().numpy()
        colours = heat(distances / (self._error_range * gt.mesh.extent)).transpose(2, 0, 1) / np.float32(255)
        image = maps.clay_image()
        # The light is weak, so that a colour can still be read off the bar, and a white part has an edge.
        image[:3] = image.new_tensor(colours) * (0.62 * image[3] + 0.38 * image[:3])
        return image


def _tinted(image: "Tensor", tint: tuple[float, ...]) -> "Tensor":
    return image * image.new_tensor([*tint, 1])[:, None, None]


def _on_white(image: "Tensor") -> Image.Image:
    pixels = (image[:3] + 1 - image[3]).clamp_(0, 1).mul_(255).round_().byte().permute(1, 2, 0).cpu().numpy()
    return Image.fromarray(np.ascontiguousarray(pixels))
