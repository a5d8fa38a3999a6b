"""Comparing a photo's mask with the GT's silhouette.

An occluder only ever takes pixels away from a mask. So mask pixels well outside the silhouette show that the GT or
the camera is wrong under any protocol, and the reverse shows it only where nothing occludes.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt

from forgebench.evaluator.render.cameras import NEAR, window_intrinsics
from forgebench.jobs import Camera
from forgebench.workflows.check.cameras import centre, forward

# Outlines may differ by this share of the GT's extent (a third of the smallest known frame offset), or by the
# rounding of a mask to pixels, whichever is more.
_TOLERANCE = 0.008
_TOLERANCE_PIXELS = 0.4
# Stray pixels count once they fill this share of a band as long as the object is wide, and as wide as the tolerance.
_BAND_SHARE = 0.1
_FEWEST_STRAYS = 3


@dataclass(frozen=True)
class Strays:
    """Pixels of one outline that lie further than the tolerance from the other."""

    share: float  # of the first outline's pixels
    distance: float  # of the furthest, in GT-frame units


@dataclass(frozen=True)
class Agreement:
    visible: float  # the share of the silhouette that the mask covers
    outside_gt: Strays | None
    outside_mask: Strays | None


@dataclass(frozen=True)
class Probe:
    """How to draw the GT for one photo: over the photo's own pixels, each split `zoom` ways if they are coarse."""

    camera: Camera
    zoom: int  # odd, so that one sample is the photo pixel's centre
    pixel: float  # a photo pixel's width at the GT, in GT-frame units
    tolerance: float  # in photo pixels

    @staticmethod
    def of(camera: Camera, size: tuple[int, int], low: np.ndarray, high: np.ndarray) -> "Probe":
        (fx, _, cx), (_, fy, cy), _ = window_intrinsics(camera, size).tolist()
        pixel = max(float(((low + high) / 2 - centre(camera)) @ forward(camera)), NEAR) / min(fx, fy)
        tolerance = max(_TOLERANCE * float((high - low).max()) / pixel, _TOLERANCE_PIXELS)
        zoom = 3 if tolerance < 1.5 and max(size) <= 512 else 1
        height, width = size[0] * zoom, size[1] * zoom
        fine = Camera(fx * zoom, fy * zoom, cx * zoom, cy * zoom, camera.c2w, (height, width), (0, height, 0, width))
        return Probe(fine, zoom, pixel, tolerance)

    def compare(self, alpha: NDArray[np.uint8], silhouette: NDArray[np.bool_], occluded: bool) -> Agreement:
        """`alpha` is the photo's, with a mask that is not empty; `silhouette` is drawn with `camera`, and not empty."""
        mask, drawn = alpha > 127, self._at_centres(silhouette)
        visible = float(mask[drawn].mean()) if drawn.any() else 0.0
        outside_gt = self._strays(mask, silhouette)
        # A wire thinner than a pixel has some alpha, and no mask.
        touched = (alpha > 0).repeat(self.zoom, 0).repeat(self.zoom, 1)
        return Agreement(visible, outside_gt, None if occluded else self._strays(drawn, touched))

    def _at_centres(self, fine: np.ndarray) -> np.ndarray:
        return fine[self.zoom // 2 :: self.zoom, self.zoom // 2 :: self.zoom]

    def _strays(self, pixels: NDArray[np.bool_], fine_other: NDArray[np.bool_]) -> Strays | None:
        area = np.count_nonzero(pixels)
        enough = max(_BAND_SHARE * math.sqrt(area) * self.tolerance, _FEWEST_STRAYS)
        if np.count_nonzero(pixels & ~self._at_centres(fine_other)) < enough:
            return None
        # The other outline passes about half a sample short of its nearest sample.
        distances = (self._at_centres(distance_transform_edt(~fine_other))[pixels] - 0.5) / self.zoom
        count = np.count_nonzero(distances > self.tolerance)
        return Strays(count / area, float(distances.max()) * self.pixel) if count >= enough else None
