"""Normal, depth and clay maps."""

import numpy as np
import pytest
import torch
import trimesh

from forgebench.evaluator.inputs.device_mesh import stage_mesh
from forgebench.evaluator.render import maps, projection
from forgebench.evaluator.render.atlas import GPU_ATLAS_HEIGHT
from forgebench.evaluator.render.maps import view_maps
from tests.support.ray_casting import cast_maps
from tests.support.shapes import DEVICE, camera, from_trimesh

CAMERAS = [camera((2, 1, 0.7), (60, 72)), camera((-0.4, -1.6, -1.1), (64, 64), bbox=(8, 60, -4, 50))]


def torus():
    return trimesh.creation.torus(0.4, 0.17, 12, 8)


def draw(shape, cameras=CAMERAS):
    return view_maps(stage_mesh(from_trimesh(shape), DEVICE).to(DEVICE), cameras)


def test_maps_agree_with_ray_casting():
    shape = torus()
    for drawn, view in zip(draw(shape), CAMERAS, strict=True):
        normals, depth = cast_maps(shape.vertices, shape.faces, view)
        mask, both = drawn.mask.cpu().numpy(), drawn.mask.cpu().numpy() & (depth > 0)
        # Vertices snap to a sixteenth of a pixel, which moves a few pixels across an edge.
        assert both.sum() > 200 and (mask != (depth > 0)).sum() <= 0.01 * both.sum()
        errors = np.abs(drawn.normals.permute(1, 2, 0).cpu().numpy() - normals).max(-1)
        assert (errors[both] < 1e-5).mean() > 0.97
        assert np.median(np.abs(drawn.depth.cpu().numpy() - depth)[both]) < 5e-4
        assert not drawn.normals[:, ~drawn.mask].any()


def test_winding_changes_nothing():
    shape, flipped = torus(), torus()
    flipped.faces = np.where(np.arange(len(shape.faces))[:, None] % 3, shape.faces[:, ::-1], shape.faces)
    for first, second in zip(draw(shape), draw(flipped), strict=True):
        torch.testing.assert_close(first.normals, second.normals)
        torch.testing.assert_close(first.depth, second.depth)


@pytest.mark.parametrize("most_projected", [1, 1 << 24])
def test_a_shared_atlas_gives_the_same_maps(monkeypatch, most_projected):
    alone = draw(torus())
    monkeypatch.setattr(maps, "atlas_height", lambda *_: GPU_ATLAS_HEIGHT)
    monkeypatch.setattr(projection, "_MOST_PROJECTED", most_projected)
    for first, second in zip(alone, draw(torus()), strict=True):
        torch.testing.assert_close(first.normals, second.normals)
        torch.testing.assert_close(first.depth, second.depth)


def test_pictures_of_a_face_that_looks_at_the_camera():
    (drawn,) = draw(trimesh.creation.box((1, 1, 1)), [camera((3, 0, 0), (41, 41))])
    pictures = torch.stack([drawn.normal_image(), drawn.clay_image()]).cpu()
    expected = [[0.5, 0.5, 1, 1], [0.73, 0.73, 0.73, 1]]
    torch.testing.assert_close(pictures[..., 20, 20], torch.tensor(expected))
    assert not pictures[..., 0, 0].any()
