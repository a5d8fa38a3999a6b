"""The projection of a camera's window."""

import numpy as np
from numpy.typing import NDArray

from forgebench.jobs import Camera

NEAR = 0.01  # there is no far plane


def window_size(camera: Camera) -> tuple[int, int]:
    y0, y1, x0, x1 = camera.bbox
    return y1 - y0, x1 - x0


def window_intrinsics(camera: Camera, size: tuple[int, int]) -> NDArray[np.float64]:
    """The 3×3 matrix from camera space to pixels of the `bbox` window, drawn at `size` (height, width)."""
    y0, y1, x0, x1 = camera.bbox
    zoom = np.array([[size[1] / (x1 - x0)], [size[0] / (y1 - y0)], [1]])
    return zoom * np.array([[camera.fx, 0, camera.cx - x0], [0, camera.fy, camera.cy - y0], [0, 0, 1]])
