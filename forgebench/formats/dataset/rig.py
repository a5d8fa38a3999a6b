"""The cameras that a protocol's rig describes."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from forgebench.jobs import Camera, Matrix, View, as_matrix
from forgebench.protocols.rig import Rig, RigCamera

# Turns the Z-up world about X, so that +Y is up.
_Y_UP = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def look_at(eye: ArrayLike, target: ArrayLike = (0, 0, 0), up_at_pole: ArrayLike = (0, 1, 0)) -> Matrix:
    """Build a camera-to-world matrix with +Z up in the image, or `up_at_pole` if it looks straight up or down."""
    forward = np.subtract(target, eye, dtype=float)
    forward /= np.linalg.norm(forward)
    right = np.cross(forward, (0, 0, 1) if np.hypot(*forward[:2]) > 1e-9 else np.asarray(up_at_pole))
    right /= np.linalg.norm(right)
    c2w = np.eye(4)
    c2w[:3] = np.column_stack([right, np.cross(forward, right), forward, eye])
    return as_matrix(c2w)


@cache
def rig_views(rig: Rig) -> tuple[View, ...]:
    """Make a view for each of the rig's cameras. None has a photo, so the GT's render is its reference."""
    width, height = rig.size if isinstance(rig.size, tuple) else (rig.size, rig.size)
    rig_focal = rig.focal or float(height / 2 / np.tan(np.radians(rig.fov) / 2))
    views = []
    for tag, pose in zip(rig.tags, rig.poses, strict=True):
        focal, (cx, cy) = pose.focal or rig_focal, pose.principal_point or (width / 2, height / 2)
        views.append(View(tag, Camera(focal, focal, cx, cy, _c2w(pose, rig), (height, width), (0, height, 0, width))))
    return tuple(views)


def _c2w(pose: RigCamera, rig: Rig) -> Matrix:
    if pose.c2w:
        return (*pose.c2w[:3], (0.0, 0.0, 0.0, 1.0))
    turn = _Y_UP if rig.up == "y" else np.eye(4)
    if pose.position:
        c2w = look_at(turn[:3, :3].T @ pose.position)
    else:
        elevation, azimuth = np.radians([pose.elevation or 0.0, pose.azimuth or 0.0])
        level = np.cos(elevation)
        eye = rig.distance * np.array([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)])
        c2w = look_at(eye, up_at_pole=-np.sign(elevation) * np.array([np.cos(azimuth), np.sin(azimuth), 0]))
    return as_matrix(turn @ c2w) if rig.up == "y" else c2w
