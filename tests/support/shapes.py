"""Small meshes and cameras for the evaluator's tests."""

import numpy as np
import torch
import trimesh

from forgebench.formats.dataset.rig import look_at, rig_views
from forgebench.formats.mesh.model import Mesh, Part, Texture
from forgebench.jobs import Camera
from forgebench.protocols.rig import Rig

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ORBIT = rig_views(Rig())
IDENTITY = tuple(map(tuple, np.eye(4).tolist()))


def part(vertices, faces, **material):
    return Part(np.array(vertices, np.float32), np.array(faces, np.int32), **material)


def from_trimesh(shape):
    return Mesh((part(shape.vertices, shape.faces),))


def lumpy(seed, subdivisions=2, wrap=("repeat", "mirror")):
    """A bumpy, tiled-texture ball beside a large vertex-coloured plate."""
    rng = np.random.default_rng(seed)
    ball = trimesh.creation.icosphere(subdivisions, 0.35)
    vertices = ball.vertices * rng.uniform(0.8, 1.2, (len(ball.vertices), 1))
    texture = Texture(rng.integers(0, 256, (5, 7, 4), np.uint8), wrap)
    plate = trimesh.creation.box((0.9, 0.05, 0.6), trimesh.transformations.random_rotation_matrix(rng.random(3)))
    return Mesh(
        (
            part(
                vertices, ball.faces, uv=(vertices[:, :2] * 4).astype(np.float32), texture=texture, factor=(1, 0.9, 0.5)
            ),
            part(plate.vertices, plate.faces, colours=rng.random((8, 3), np.float32)),
        )
    )


def camera(eye, size=(40, 48), focal=None, bbox=None):
    height, width = size
    focal = focal or 0.8 * width * max(1, np.linalg.norm(eye))
    return Camera(
        focal, 1.02 * focal, width / 2 + 1.3, height / 2 - 0.7, look_at(eye), size, bbox or (0, height, 0, width)
    )
