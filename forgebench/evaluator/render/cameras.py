"""The protocol's orbit, and the projection of a camera's window."""

from functools import cache
from itertools import product

import numpy as np
from numpy.typing import ArrayLike, NDArray

from forgebench.jobs import Camera, Matrix
from forgebench.protocols.protocol import ORBIT_TAGS

NEAR = 0.01  # there is no far plane

_ORBIT_RADIUS, _ORBIT_SIZE, _ORBIT_FIELD_OF_VIEW = 2.6, 512, np.radians(40)


def look_at(eye: ArrayLike, target: ArrayLike = (0, 0, 0)) -> Matrix:
    """Camera-to-world with +Z up in the image; +Y is up for a camera that looks straight up or down."""
    forward = np.subtract(target, eye, dtype=float)
    forward /= np.linalg.norm(forward)
    right = np.cross(forward, (0, 0, 1) if np.hypot(*forward[:2]) > 1e-9 else (0, 1, 0))
    right /= np.linalg.norm(right)
    c2w = np.eye(4)
    c2w[:3] = np.column_stack([right, np.cross(forward, right), forward, eye])
    return tuple(map(tuple, c2w.tolist()))


@cache
def orbit_cameras() -> dict[str, Camera]:
    middle = _ORBIT_SIZE / 2
    focal = float(middle / np.tan(_ORBIT_FIELD_OF_VIEW / 2))
    elevation, azimuth = np.radians(list(product((-30, 0, 30), range(0, 360, 45)))).T
    directions = np.column_stack(
        [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
    )
    frame, bbox = (_ORBIT_SIZE, _ORBIT_SIZE), (0, _ORBIT_SIZE, 0, _ORBIT_SIZE)
    return {
        tag: Camera(focal, focal, middle, middle, look_at(_ORBIT_RADIUS * direction), frame, bbox)
        for tag, direction in zip(ORBIT_TAGS, directions, strict=True)
    }


def window_size(camera: Camera) -> tuple[int, int]:
    y0, y1, x0, x1 = camera.bbox
    return y1 - y0, x1 - x0


def window_intrinsics(camera: Camera, size: tuple[int, int]) -> NDArray[np.float64]:
    """The 3×3 matrix from camera space to pixels of the `bbox` window, drawn at `size` (height, width)."""
    y0, y1, x0, x1 = camera.bbox
    zoom = np.array([[size[1] / (x1 - x0)], [size[0] / (y1 - y0)], [1]])
    return zoom * np.array([[camera.fx, 0, camera.cx - x0], [0, camera.fy, camera.cy - y0], [0, 0, 1]])
