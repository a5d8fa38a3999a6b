"""Redraws input views for Pixal3D, whose cameras have square images, square pixels and a centred principal point.

A redrawn camera stays where the real one stood, so the warp is exact at any depth.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from driverkit import InputView, unit

SIZE = 1024  # the largest that the model reads
MARGIN = 1.1  # upstream's, around the mask
OPENCV_TO_BLENDER = np.diag([1.0, -1.0, -1.0, 1.0])


@dataclass
class Redrawn:
    image: Image.Image
    c2w: np.ndarray
    fov: float


def full_frame(view: InputView) -> Redrawn:
    """The crop back in its frame."""
    return _redraw(view, view.c2w, np.tan(view.frame_fov / 2), view.frame_width)


def recentred(view: InputView) -> Redrawn:
    """Turned to face the origin. As in training, a unit width there fills the image, unless the mask needs more."""
    distance = np.linalg.norm(view.c2w[:3, 3])
    if distance < 1e-6:
        raise ValueError(f"{view.path.name}: its camera stands at the origin, so it cannot be turned to face it")
    c2w = _turned(view.c2w, -view.c2w[:3, 3])
    reach = np.abs(_on_image_plane(view.mask_rays(), c2w)).max()
    return _redraw(view, c2w, max(0.5 / distance, MARGIN * reach), SIZE)


def close_up(view: InputView) -> Redrawn:
    """The single-view pipeline's crop, centred on the mask's box, but with a camera that is known exactly."""
    rays = view.mask_rays()
    c2w = _turned(view.c2w, rays.mean(0))
    for _ in range(3):  # turning the camera changes the box a little
        points = _on_image_plane(rays, c2w)
        c2w = _turned(view.c2w, c2w[:3, :3] @ [*(points.min(0) + points.max(0)) / 2, 1])
    half_pixel = 0.5 / view.intrinsics[0, 0]
    return _redraw(view, c2w, MARGIN * (np.abs(_on_image_plane(rays, c2w)).max() + half_pixel), SIZE)


def write_views(views: list[Redrawn], folder: Path) -> None:
    """The folder that upstream's `load_views` reads."""
    frames = []
    for index, view in enumerate(views):
        view.image.save(folder / f"{index}.png", compress_level=1)
        pose = view.c2w @ OPENCV_TO_BLENDER
        frames.append({"file_path": f"{index}.png", "transform_matrix": pose.tolist(), "camera_angle_x": view.fov})
    (folder / "transforms.json").write_text(json.dumps({"mesh_scale": 1.0, "frames": frames}))


def model_distance(front: Redrawn) -> float:
    """Where the single-view pipeline puts its camera, in glb units."""
    return float(0.5 / np.tan(front.fov / 2))


def camera_map(pipeline: str, front: Redrawn) -> dict:
    """`<obj>.cams.json`: a glb vertex G lies at c2w_cv · (−s·Gx, −s·Gy, s·Gz + distance, 1), with s the scale."""
    distance, scale = float(np.linalg.norm(front.c2w[:3, 3])), 1.0
    if pipeline == "single_view":
        # One image fixes no depth, so the cube's centre is put as deep as the origin.
        distance = float(-front.c2w[:3, 3] @ front.c2w[:3, 2])
        scale = distance / model_distance(front)
        if scale <= 0:
            raise ValueError("the origin is not in front of the front camera")
    return {"pipeline": pipeline, "c2w_cv": front.c2w.tolist(), "distance": distance, "scale": scale}


def _turned(c2w: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The same camera looking along `direction`, its down as close as can be to what it was."""
    forward = unit(direction)
    right = unit(np.cross(c2w[:3, 1], forward))
    turned = c2w.copy()
    turned[:3, :3] = np.stack([right, np.cross(forward, right), forward], 1)
    return turned


def _on_image_plane(rays: np.ndarray, c2w: np.ndarray) -> np.ndarray:
    local = rays @ c2w[:3, :3]
    return local[:, :2] / local[:, 2:]


def _redraw(view: InputView, c2w: np.ndarray, half_width: float, size: int) -> Redrawn:
    """`half_width` is the tangent of half the field of view."""
    focal = size / 2 / half_width
    intrinsics = np.array([[focal, 0, size / 2], [0, focal, size / 2], [0, 0, 1]])
    to_photo = view.intrinsics @ view.c2w[:3, :3].T @ c2w[:3, :3] @ np.linalg.inv(intrinsics)
    coefficients = (to_photo / to_photo[2, 2]).ravel()[:8].tolist()
    image = view.image.transform((size, size), Image.Transform.PERSPECTIVE, coefficients, Image.Resampling.BICUBIC)
    return Redrawn(image, c2w, float(2 * np.arctan(half_width)))
