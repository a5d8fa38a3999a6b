"""Where a picture of an object is seen from, and how much of the camera's frame it shows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forgebench.formats.dataset.rig import look_at
from forgebench.jobs import Camera, as_matrix

if TYPE_CHECKING:
    from forgebench.evaluator.viewer import Shape

_DISTANCE = 2.6  # of a camera that is given by angles, in longest sides of the GT
# Each turns +Z to the axis that is up.
UP_AXES = {"z": np.eye(3), "y": np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]), "x": np.roll(np.eye(3), 1, 0)}


class Angles(NamedTuple):
    """A camera that faces the GT's centre, in degrees as in a protocol's rig."""

    elevation: float
    azimuth: float

    @property
    def direction(self) -> np.ndarray:
        elevation, azimuth = np.radians(self)
        return np.array([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)])

    def camera(self, gt: "Shape | None", up: str) -> Camera:
        assert gt and gt.mesh
        c2w = np.array(look_at(self.direction))
        c2w[:3] = UP_AXES[up] @ c2w[:3]
        c2w[:3, 3] = gt.mesh.bounds.mean(0) + _DISTANCE * gt.mesh.extent * c2w[:3, 3]
        return Camera(1, 1, 0, 0, as_matrix(c2w), (2, 2), (-1, 1, -1, 1))


THREE_QUARTERS = Angles(25.0, 315.0)


@dataclass(frozen=True)
class Window:
    """A rectangle in a camera's frame, in pixels."""

    left: float
    top: float
    width: float
    height: float

    @classmethod
    def of(cls, camera: Camera) -> "Window":
        top, bottom, left, right = camera.bbox
        return cls(left, top, right - left, bottom - top)

    @classmethod
    def square(cls, corners: NDArray[np.float64], margin: float) -> "Window":
        """Make the square that is `margin` times as large as the box around (N, 2) points."""
        low, high = corners.min(0), corners.max(0)
        side = margin * float((high - low).max())
        left, top = ((low + high - side) / 2).tolist()
        return cls(left, top, side, side)

    def holds(self, corners: NDArray[np.float64]) -> bool:
        offsets = corners - (self.left, self.top)
        return bool(((offsets >= 0) & (offsets <= (self.width, self.height))).all())

    def size(self, pixels: int) -> tuple[int, int]:
        """Give the width and height of its picture, if that is `pixels` wide."""
        return pixels, max(1, round(pixels * self.height / self.width))

    def zoom(self, camera: Camera, size: tuple[int, int]) -> Camera:
        """Make a camera whose whole frame, of this width and height, shows the window."""
        width, height = size
        x, y = width / self.width, height / self.height
        lens = camera.fx * x, camera.fy * y, (camera.cx - self.left) * x, (camera.cy - self.top) * y
        return Camera(*lens, camera.c2w, (height, width), (0, height, 0, width))
