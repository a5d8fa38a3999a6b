"""One object of a dataset, rendered from its GT mesh."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from forgebench.errors import InputError
from forgebench.evaluator.render.mesh import render_views
from forgebench.formats.dataset.rig import look_at, rig_views
from forgebench.jobs import Camera
from forgebench.protocols.rig import Rig
from forgebench.workflows.prepare.gt import canonical_gt
from forgebench.workflows.prepare.output import PreparedObject, crop_box, view_files

# Elevation and azimuth in degrees. Each lies between the orbit's cameras, so that no novel view repeats an input.
# `side` shows the object's own right, as the multi-view generators expect.
_DIRECTIONS = {
    "front": (15, 292.5),
    "side": (15, 202.5),
    "back": (15, 112.5),
    "oside": (15, 22.5),
    "top": (60, 337.5),
    "top2": (60, 157.5),
    "bottom": (-60, 247.5),
    "bottom2": (-60, 67.5),
}


def render_object(name: str, path: Path, device: str, res: int, up: str, turns: Mapping[str, float]) -> PreparedObject:
    gt = canonical_gt(path, 1.0, up, turns.get(name, 0.0))
    cameras = [_camera(elevation, azimuth, res) for elevation, azimuth in _DIRECTIONS.values()]
    files = {f"exp/gt/{name}/canon.glb": gt.glb}
    for tag, camera, image in zip(_DIRECTIONS, cameras, render_views(gt.mesh, cameras, device), strict=True):
        silhouette = (image[..., 3] > 0.5).cpu().numpy()
        if not silhouette.any():
            raise InputError(f"{path}: covers no pixel of its {tag} view; raise --res, or remove stray vertices")
        y0, y1, x0, x1 = box = crop_box(silhouette, camera.frame)
        crop = image[y0:y1, x0:x1].clone()
        crop[..., :3] /= crop[..., 3:].clamp(min=1e-6)
        pixels = (crop.clamp(0, 1) * 255).round().byte().cpu().numpy()
        files |= view_files("exp", f"{name}_{tag}", replace(camera, bbox=box), pixels)
    return PreparedObject(files, {"gt_from_source": gt.from_source.tolist()})


def _camera(elevation: float, azimuth: float, res: int) -> Camera:
    """At the orbit's distance, with its field of view."""
    (view, *_) = rig_views(Rig())
    assert view.camera
    radius, focal = np.linalg.norm(np.array(view.camera.c2w)[:3, 3]), view.camera.fx * res / view.camera.frame[1]
    eye = Rotation.from_euler("yz", [-elevation, azimuth], degrees=True).apply([radius, 0, 0])
    return Camera(focal, focal, res / 2, res / 2, look_at(eye), (res, res), (0, res, 0, res))
