"""Jobs that between them reach every part of the evaluator, with small files written to a folder."""

import numpy as np
import trimesh
from PIL import Image

from forgebench.jobs import PlaceJob, Prediction, ScoreJob, Source, View
from forgebench.protocols.protocol import Protocol
from tests.support.shapes import ORBIT, camera
from tests.support.splat_cases import columns_of, random_scene, write_ply


def mesh_file(path, extents=(0.9, 0.6, 0.4)):
    mesh = trimesh.creation.icosphere(2, 0.5).apply_scale(extents)
    mesh.update_faces(np.arange(1, len(mesh.faces)))  # Volume IoU must close the hole.
    mesh.visual.vertex_colors = (np.abs(mesh.vertices) * 500).astype(np.uint8)
    mesh.export(path)
    return Source(str(path))


def photo_views(folder, count, side=48):
    Image.new("RGBA", (side, side), (200, 90, 40, 255)).save(photo := folder / f"{side}.png")
    eyes = [(2 * np.cos(number), 2 * np.sin(number), 0.5) for number in range(count)]
    return tuple(View(f"cam{n:02d}", camera(eye, (side, side)), Source(str(photo))) for n, eye in enumerate(eyes))


def mesh_job(folder, protocol="fb150", overrides=(), photos=3, side=48, orbit=0, name="ball"):
    views = photo_views(folder, photos, side) + ORBIT[:orbit]
    pred, gt = mesh_file(folder / "pred.glb", (0.8, 0.6, 0.5)), mesh_file(folder / "gt.glb")
    return ScoreJob(name, Protocol.named(protocol, list(overrides)), Prediction(pred), gt, views, geometry=True)


def splat_job(folder):
    splats = Source(str(write_ply(folder / "splats.ply", columns_of(random_scene(40, seed=0)))))
    protocol = Protocol.named("toys300", ["metrics=psnr"])
    return ScoreJob("splats", protocol, Prediction(splats, "splats"), None, photo_views(folder, 1), geometry=False)


def place_job(folder, placement="align", overrides=()):
    mesh, gt = mesh_file(folder / "raw.glb", (2, 3, 1)), mesh_file(folder / "gt.glb")
    return PlaceJob("ball", Protocol.named("fb150", list(overrides)), placement, mesh, gt, photo_views(folder, 4))
