"""The mesh renderer, against ray casting, hand-worked edges and the shared renders."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from forgebench.evaluator.render import mesh as render
from forgebench.evaluator.render import projection, scanlines
from forgebench.evaluator.render.atlas import GPU_ATLAS_HEIGHT, pack
from forgebench.evaluator.render.mesh import render_views
from forgebench.formats.dataset.cameras import read_camera
from forgebench.formats.mesh.model import Mesh
from forgebench.formats.mesh.read import read_mesh
from forgebench.jobs import Camera
from tests.support.shapes import DEVICE, IDENTITY, camera, lumpy, part

# At z = 1, one unit is one pixel.
FLAT = Camera(1, 1, 0, 0, IDENTITY, (8, 8), (0, 8, 0, 8))


def picture(mesh, view, **options):
    return render_views(mesh, [view], DEVICE, **options)[0].cpu().numpy()


def rectangle(x0, x1, y0=-20, y1=20, z=1.0, **material):
    corners = np.array([(x0, y0, 1), (x1, y0, 1), (x1, y1, 1), (x0, y1, 1)]) * z
    return part(corners, [(0, 1, 2), (0, 2, 3)], **material)


def ray_cast(shape, view, shift):
    """The nearest triangle past the near plane and its colour, by solving each ray against each triangle."""
    ys, xs = np.indices(view.frame) + 0.5 + np.reshape(shift, (2, 1, 1))
    rays = np.stack([(xs - view.cx) / view.fx, (ys - view.cy) / view.fy, np.ones_like(xs)], -1)
    weights = np.einsum("hwc,fck->hwfk", rays, np.linalg.inv(shape.vertices[shape.faces].astype(float)))
    depth = 1 / weights.sum(-1)
    depth[(weights.min(-1) < 0) | (depth < 0.01)] = np.inf
    face = np.where(np.isfinite(depth.min(-1)), depth.argmin(-1), -1)
    chosen = np.take_along_axis(weights, face[..., None, None], 2)[:, :, 0]
    colour = np.einsum("hwk,hwkc->hwc", chosen / chosen.sum(-1, keepdims=True), shape.colours[shape.faces[face]])
    return face, np.dstack([colour, np.ones(face.shape)]) * (face >= 0)[..., None]


@given(st.integers(0, 10_000), st.sampled_from([(0.5, 3), (-1, 2), (-0.02, 0.05), (20, 22)]))
def test_random_triangles_match_ray_casting_on_both_sides_of_the_near_plane(seed, depths):
    rng = np.random.default_rng(seed)
    vertices = np.c_[rng.uniform(-0.5, 0.5, (18, 2)) * depths[1], rng.uniform(*depths, 18)]
    soup = part(vertices, np.arange(18).reshape(6, 3), colours=rng.random((18, 3), np.float32))
    view = Camera(30, 33, 15, 13, IDENTITY, (28, 32), (0, 28, 0, 32))
    face, expected = ray_cast(soup, view, (0, 0))
    # Snapping moves an edge by up to 1/32 px, and the line where two triangles cut each other by more.
    settled = np.all([ray_cast(soup, view, (dy, dx))[0] == face for dy in (-0.3, 0.3) for dx in (-0.3, 0.3)], 0)
    wrong = np.abs(picture(Mesh((soup,)), view, antialias=False) - expected).max(-1) > 1e-3
    assert settled.mean() > 0.6
    assert (wrong & settled).sum() <= 1


@pytest.mark.parametrize(("edge", "row"), [(3.75, [1, 1, 1, 0.75, 0, 0]), (4.25, [1, 1, 1, 1, 0.25, 0])])
def test_an_upright_silhouette_gives_its_exact_coverage(edge, row):
    image = picture(Mesh((rectangle(-20, edge, factor=(1, 0.5, 0)),)), FLAT)
    np.testing.assert_allclose(image[4, :6], np.outer(row, [1, 0.5, 0, 1]), atol=1e-5)


def test_the_nearer_surface_s_edge_is_the_one_blended():
    mesh = Mesh((rectangle(-20, 20, z=2, factor=(0, 0, 1)), rectangle(-20, 3.75, factor=(1, 0, 0))))
    np.testing.assert_allclose(picture(mesh, FLAT)[4, 3], [0.75, 0, 0.25, 1], atol=1e-5)


def test_edges_through_pixel_centres_leave_no_gap():
    mesh = Mesh(tuple(rectangle(x - 0.5, x + 2.5, y - 0.5, y + 2.5) for x in (0, 3, 6) for y in (0, 3, 6)))
    np.testing.assert_allclose(picture(mesh, FLAT, antialias=False), np.broadcast_to([0.5, 0.5, 0.5, 1], (8, 8, 4)))


def test_a_window_equals_that_part_of_the_frame_and_may_reach_outside_it():
    mesh, eye = lumpy(0), (1.5, 1, 0.5)
    frame = picture(mesh, camera(eye))
    np.testing.assert_allclose(picture(mesh, camera(eye, bbox=(13, 29, 17, 31))), frame[13:29, 17:31], atol=2e-3)
    np.testing.assert_allclose(
        picture(mesh, camera(eye, bbox=(-9, 45, -4, 60)))[10:48, 5:51], frame[1:-1, 1:-1], atol=2e-3
    )


def test_views_do_not_depend_on_their_atlas_or_on_piece_sizes(monkeypatch):
    mesh, cameras = lumpy(1), [camera((2, 1, 1)), camera((0, -21.6, 1), (70, 33)), camera((0.1, 0.5, 0), (20, 90))]
    alone = [picture(mesh, view) for view in cameras]
    assert all(image[..., 3].mean() > 0.1 for image in alone)
    monkeypatch.setattr(render, "atlas_height", lambda *_: GPU_ATLAS_HEIGHT)
    monkeypatch.setattr(projection, "_MOST_PROJECTED", 700)
    monkeypatch.setattr(scanlines, "piece_size", lambda device: 50)
    for together, image in zip(render_views(mesh, cameras, DEVICE), alone, strict=True):
        torch.testing.assert_close(together.cpu(), torch.from_numpy(image), atol=1e-6, rtol=0)


def test_a_vertex_a_million_units_away_draws_its_triangle():
    mesh = Mesh(
        (part([(2, 2, 1), (2, 6, 1), (1e6, 4, 1)], [(0, 1, 2)]), part([(0, 0, 5), (1, 0, 5), (0, 1e9, 5)], [(0, 1, 2)]))
    )
    expected = np.zeros((8, 8))
    expected[2:6, 2:] = 1
    np.testing.assert_array_equal(picture(mesh, FLAT, antialias=False)[..., 3], expected)


@given(st.lists(st.tuples(st.integers(1, 2500), st.integers(1, 2500)), min_size=1, max_size=30))
def test_packing_holds_every_crop_once_and_apart(sizes):
    atlases = pack(sizes, GPU_ATLAS_HEIGHT)
    assert sorted(index for atlas in atlases for index in atlas.members) == list(range(len(sizes)))
    for atlas in atlases:
        taken = np.zeros((atlas.height, atlas.width), np.uint8)
        for index, (top, left, height, width) in zip(atlas.members, atlas.tiles, strict=True):
            assert (height, width) == sizes[index]
            taken[top - 1 : top + height + 1, left - 1 : left + width + 1] += 1
        assert taken.max() == 1
        assert taken.sum() == sum((height + 2) * (width + 2) for *_, height, width in atlas.tiles)


def test_fixture_renders_match_the_ray_cast_ones(shared):
    paths = sorted((shared / "fixtures/renders").glob("*/*/*.png"))
    assert len(paths) == 14
    for path in paths:
        root, name = shared / "fixtures" / path.parts[-3], path.stem.removesuffix("_front")
        mesh = read_mesh(root / "pred" / path.parts[-2] / f"{name}.glb")
        expected = np.asarray(Image.open(path)) / 255
        expected[..., :3] *= expected[..., 3:]
        error = np.abs(picture(mesh, read_camera(root / "exp/renders" / f"{name}_front.npz")) - expected).max(-1)
        # A centre exactly on an edge may go to either triangle.
        assert (error > 0.02).mean() < 1e-4, path
