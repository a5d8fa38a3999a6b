"""The splat renderer, against gsplat's images and a slow renderer written from the rules."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy.spatial.transform import Rotation

from forgebench.evaluator.render.splats import render
from forgebench.evaluator.render.splats.render import render_splats, upload_splats
from forgebench.formats.mesh.splats import read_splats
from forgebench.jobs import Camera
from tests.support.splat_cases import camera_at, columns_of, random_scene, slow_render, write_ply

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TILTED = camera_at((0.7, -1.9, 0.4), 3)


@pytest.fixture(scope="module")
def draw(tmp_path_factory):
    """Through a PLY file, so that the order of f_rest is tested too."""
    path = tmp_path_factory.mktemp("splats") / "scene.ply"

    def draw(scene, camera, size=None, transform=None, comment="test"):
        splats = upload_splats(read_splats(write_ply(path, columns_of(scene), comment)), DEVICE, transform)
        return render_splats(splats, camera, size or camera.frame).cpu().numpy()

    return draw


def assert_follows_the_rules(image, scene, camera, mip=False):
    expected, doubtful = slow_render(scene, camera, mip)
    assert doubtful.mean() < 0.05
    np.testing.assert_allclose(image[~doubtful], expected[~doubtful], atol=2e-5, rtol=0)


def wall(alphas, colours):
    """Splats far wider than the image, one behind another along +z."""
    alphas, count = np.array(alphas), len(alphas)
    return {
        "means": np.arange(count)[:, None] * [0, 0, 0.001],
        "scales": np.full((count, 3), 9.0),
        "quats": np.tile([1.0, 0, 0, 0], (count, 1)),
        "opacities": np.log(alphas / (1 - alphas)),
        "coeffs": (np.array(colours)[:, None] - 0.5) * 2 * np.sqrt(np.pi),
    }


@pytest.mark.parametrize("case", ["tiny_case", "basic_case"])
def test_matches_gsplat(shared, draw, case):
    scene = load_file(shared / "splats" / "gsplat_cases" / f"{case}.safetensors")
    c2w = ((1, 0, 0, 0.123), (0, 1, 0, 0.456), (0, 0, 1, -8), (0, 0, 0, 1))
    camera = Camera(61.5, 61.5, 61.5, 41, c2w, (82, 123), (0, 82, 0, 123))
    np.testing.assert_allclose(draw(scene, camera), scene["out_img"], atol=1e-5, rtol=0)


def test_a_trained_guitar_looks_as_described(shared):
    c2w = ((0, 0, -1, 7.1), (0, 1, 0, -2.1), (1, 0, 0, 0.2), (0, 0, 0, 1))
    splats = upload_splats(read_splats(shared / "splats" / "ply" / "guitar.ply"), DEVICE)
    camera = Camera(500, 500, 200, 200, c2w, (400, 400), (0, 400, 0, 400))
    image = render_splats(splats, camera, camera.frame)
    assert (image[..., 3] > 0.5).float().mean().item() == pytest.approx(0.0924, abs=5e-5)
    assert image.max().item() == pytest.approx(1.122, abs=5e-4)
    assert torch.equal(image, render_splats(splats, camera, camera.frame))


@given(
    seed=st.integers(0, 1000),
    degree=st.integers(0, 3),
    turn=st.tuples(*[st.floats(-2, 2)] * 3),
    distance=st.floats(0, 5),  # under 1, the camera is among the splats
    principal=st.tuples(st.floats(-5, 50), st.floats(-5, 40)),
)
def test_any_camera_follows_the_rules(draw, seed, degree, turn, distance, principal):
    scene, camera = random_scene(25, seed, degree), camera_at(turn, distance, principal=principal)
    assert_follows_the_rules(draw(scene, camera), scene, camera)


@pytest.mark.parametrize("pairs_a_slab", [1, 300, 1 << 20])
def test_a_crowded_scene_follows_the_rules_in_slabs_of_any_size(draw, monkeypatch, pairs_a_slab):
    monkeypatch.setitem(render._PAIRS_A_SLAB, DEVICE, pairs_a_slab)
    scene = random_scene(400, seed=1, degree=1, log_scale=-1.7)
    image = draw(scene, TILTED)
    assert (image[..., 3] > 0.9998).mean() > 0.2
    assert_follows_the_rules(image, scene, TILTED)


def test_mip_mode(draw):
    scene = random_scene(60, seed=2, log_scale=-3)
    assert_follows_the_rules(draw(scene, TILTED, comment="SplatRenderMode: mip"), scene, TILTED, mip=True)


@pytest.mark.parametrize("pairs_a_slab", [1, 1 << 20])
def test_long_thin_splats_keep_their_precision(draw, monkeypatch, pairs_a_slab):
    monkeypatch.setitem(render._PAIRS_A_SLAB, DEVICE, pairs_a_slab)
    scene = random_scene(5, seed=3)
    scene["scales"][:] = (6, -9, -9)
    assert_follows_the_rules(draw(scene, TILTED), scene, TILTED)


@pytest.mark.parametrize(
    ("alphas", "colours", "expected"),
    [
        ([0.999999], [(2, 1, -1)], (1.998, 0.999, 0, 0.999)),  # alpha is capped; colour is clamped at 0, but not at 1
        ([0.0039, 0.004], [(1, 0, 0), (0, 1, 0)], (0, 0.004, 0, 0.004)),  # under 1/255, a splat is skipped
        # The second would leave 5e-5, so the pixel stops before it, and the faint ones behind stay out too.
        ([0.99, 0.995] + [0.1] * 70, [(1, 0, 0), (0, 1, 0)] + [(0, 0, 1)] * 70, (0.99, 0, 0, 0.99)),
    ],
)
def test_thresholds(draw, alphas, colours, expected):
    image = draw(wall(alphas, colours), camera_at((0, 0, 0), 3))
    np.testing.assert_allclose(image, np.broadcast_to(expected, image.shape), atol=1e-6)


@pytest.mark.parametrize(("distance", "alpha"), [(0.011, 0.5), (0.009, 0), (0, 0), (-1, 0)])
def test_near_plane(draw, distance, alpha):
    image = draw(wall([0.5], [(1, 1, 1)]), camera_at((0, 0, 0), distance))
    np.testing.assert_allclose(image, np.full((37, 45, 4), alpha), atol=1e-6)


def test_a_scene_too_faint_to_see_is_blank(draw):
    assert not draw(wall([0.001], [(1, 1, 1)]), TILTED).any()


def test_a_window_is_that_part_of_the_frame(draw):
    scene = random_scene(60, seed=4)
    window = draw(scene, replace(TILTED, bbox=(20, 42, -3, 14)), size=(22, 17))
    np.testing.assert_allclose(window[:17, 3:], draw(scene, TILTED)[20:, :14], atol=1e-5)


def test_another_size_is_another_lens(draw):
    scene = random_scene(60, seed=5)
    larger = camera_at((0.7, -1.9, 0.4), 3, size=(74, 135), focal=(120, 88), principal=(60.9, 30.2))
    assert_follows_the_rules(draw(scene, TILTED, size=(74, 135)), scene, larger)


def test_a_transform_carries_shapes_and_view_dependent_colour(draw):
    scene = random_scene(60, seed=6)
    rigid = np.eye(4)
    rigid[:3, :3], rigid[:3, 3] = Rotation.from_rotvec((1, 0.3, -2)).as_matrix(), (3, -1, 2)
    c2w = np.array(TILTED.c2w)
    c2w[:3, 3] *= 2.5
    image = draw(scene, replace(TILTED, c2w=rigid @ c2w), transform=rigid @ np.diag([2.5, 2.5, 2.5, 1]))
    assert_follows_the_rules(image, scene, TILTED)


def test_a_mirroring_transform_gives_the_mirror_image(draw):
    """A mirror that holds the camera's axis flips the picture, with each splat's shape and view-dependent colour."""
    scene, camera = random_scene(60, seed=7), camera_at((0.7, -1.9, 0.4), 3, principal=(22.5, 15.1))
    mirror = camera.c2w @ np.diag([-1, 1, 1, 1]) @ np.linalg.inv(camera.c2w)
    assert_follows_the_rules(draw(scene, camera, transform=mirror)[:, ::-1], scene, camera)


def test_huge_splats_are_never_queued_all_at_once(draw, monkeypatch):
    monkeypatch.setitem(render._PAIRS_A_SLAB, DEVICE, 3000)
    queued, queue_by_tile = [], render._queue_by_tile

    def spy(*arguments):
        queue, bounds = queue_by_tile(*arguments)
        queued.append(len(queue))
        return queue, bounds

    monkeypatch.setattr(render, "_queue_by_tile", spy)
    image = draw(wall([0.02] * 5000, [(1, 1, 1)] * 5000), camera_at((0, 0, 0), 3))
    np.testing.assert_allclose(image, 1 - 0.98**455, atol=1e-5)  # the last power over 1e-4
    assert max(queued) <= 3000
    assert len(queued) == 5  # 30 tiles, so 100 splats a slab, and none is queued once every pixel has stopped
