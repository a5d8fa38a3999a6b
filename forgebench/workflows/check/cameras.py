"""Cameras that cannot be right, whatever the photo shows."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from scipy.spatial import KDTree

from forgebench.jobs import Camera

# As a share of the camera's distance from the origin: about a pixel's worth of parallax.
_SAME_PLACE = 1e-3
_SAME_DIRECTION = math.cos(math.radians(1))
_MOST_FRAMES_WIDE = 20


def centre(camera: Camera) -> np.ndarray:
    return np.array(camera.c2w)[:3, 3]


def forward(camera: Camera) -> np.ndarray:
    return np.array(camera.c2w)[:3, 2]


def degeneracy(camera: Camera, low: np.ndarray, high: np.ndarray) -> str | None:
    """Why this camera cannot have photographed an object whose box runs from `low` to `high`."""
    eye = centre(camera)
    if np.linalg.norm(eye) < 1e-6:
        return "the camera is at the origin"
    if ((low < eye) & (eye < high)).all():
        return f"the camera, at ({', '.join(f'{value:.3g}' for value in eye)}), is inside the GT's box"
    if np.maximum((low - eye) * forward(camera), (high - eye) * forward(camera)).sum() <= 0:
        return "the GT is behind the camera; c2w_cv is camera-to-world, with z forward"
    extent, distance = float((high - low).max()), float(np.linalg.norm((low + high) / 2 - eye))
    for focal in (camera.fx, camera.fy):
        if not 1 <= (width := focal * extent / distance) <= _MOST_FRAMES_WIDE * max(camera.frame):
            return f"a focal length of {focal:.4g}, {distance:.3g} units away, makes the GT {width:.3g} pixels wide"
    return None


def repeats(camera: Camera, other: Camera) -> bool:
    """Whether the two show the same view, whatever their zoom and crop."""
    same_place = np.linalg.norm(centre(camera) - centre(other)) <= _SAME_PLACE * np.linalg.norm(centre(camera))
    return bool(same_place and forward(camera) @ forward(other) >= _SAME_DIRECTION)


def repeated_cameras(cameras: Mapping[str, Camera], inputs: Mapping[str, Camera]) -> Iterator[tuple[str, str]]:
    """The tag of each of `cameras` that repeats one of `inputs`, with that input's tag."""
    if not inputs:
        return
    input_tags, tree = list(inputs), KDTree([centre(camera) for camera in inputs.values()])
    for tag, camera in cameras.items():
        reach = _SAME_PLACE * np.linalg.norm(centre(camera))
        nearby = (input_tags[index] for index in sorted(tree.query_ball_point(centre(camera), reach)))
        if twin := next((other for other in nearby if repeats(camera, inputs[other])), None):
            yield tag, twin
