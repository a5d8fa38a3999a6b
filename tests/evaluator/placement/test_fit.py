"""Each test spoils a shape, hides its pose, and asks for the pose back."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

from benchmarks.fit import floaters, ground, missing_third, real_pair, with_part
from benchmarks.placement import bent, moved
from forgebench.errors import InputError
from forgebench.evaluator.inputs.device_mesh import stage_mesh
from forgebench.evaluator.inputs.placing import PlacingInputs, read_for_placing
from forgebench.evaluator.placement.fit.misplaced import is_misplaced
from forgebench.evaluator.placement.poses import axes_of
from forgebench.evaluator.placement.run import place
from forgebench.evaluator.placement.samples import Samples
from forgebench.formats.mesh.model import Mesh, Part
from forgebench.formats.mesh.read import read_mesh
from forgebench.formats.mesh.splats import read_splats
from forgebench.jobs import PlaceJob, Source, View
from forgebench.protocols.protocol import Protocol
from tests.evaluator.placement.test_align import DEVICE, TURN, degrees_off, fixture_object, hidden, plain
from tests.support.fake_gpu.jobs import mesh_file, photo_views
from tests.support.splat_cases import columns_of, random_scene, write_ply

MIRROR = np.diag([1.0, -1, 1, 1])


@pytest.fixture(scope="module")
def scan(shared):
    return lambda name: read_mesh(shared / f"scans/{name}.glb")


def fitted(prediction, gt, shots=(), placement="fit"):
    views = tuple(View(str(index), camera) for index, (camera, _) in enumerate(shots))
    photos = {str(index): photo for index, (_, photo) in enumerate(shots)}
    job = PlaceJob("cup", Protocol(), placement, Source("cup.glb"), None, views)
    return place(job, PlacingInputs(prediction, gt, photos), DEVICE)


def furthest_off(placed, pose, gt):
    """How far from its true place the GT's worst vertex would end."""
    vertices = gt.geometry()[0]
    return np.linalg.norm(trimesh.transform_points(vertices, placed.transform @ pose) - vertices, axis=1).max()


def bare(mesh):
    return Mesh((Part(*mesh.geometry()),))


@pytest.mark.parametrize(
    ("name", "faults", "scale"),
    [
        ("spot", [floaters], 0.01),
        ("scissors", [ground], 1000),
        ("power_drill", [missing_third], 3),
        ("banana", [missing_third, ground, floaters], 1),
    ],
)
def test_stray_and_missing_parts_do_not_move_the_pose(scan, name, faults, scale):
    mesh = gt = scan(name)
    for fault in faults:
        mesh = fault(mesh, np.random.default_rng(0))
    mesh, pose = hidden(bare(mesh), scale)
    placed = fitted(mesh, gt)
    assert furthest_off(placed, pose, gt) < 0.004
    assert placed.fit["scale"] == pytest.approx(1 / scale, rel=0.004)
    assert placed.flags == {}


def test_a_speck_ten_thousand_sizes_away_and_a_gt_in_millimetres(scan):
    gt, _ = hidden(scan("spot"), 443)
    mesh, pose = hidden(with_part(gt, trimesh.creation.box((9, 9, 9)).apply_translation((4e6, 0, 0))), 1e-3)
    assert furthest_off(fitted(mesh, gt), pose, gt) < 443 * 0.003


def test_a_real_output_returns_to_its_published_pose_and_does_so_every_time(shared):
    prediction, gt = real_pair(shared / "field/backpack")
    mesh, pose = hidden(prediction)
    placed = fitted(mesh, gt)
    assert degrees_off(placed, pose) < 8 and placed.fit["scale"] == pytest.approx(1 / 2.5, rel=0.05)
    assert fitted(mesh, gt) == placed


@pytest.mark.parametrize("name", ["soup_can", "sugar_box"])
def test_the_gt_colours_find_the_front(scan, name):
    gt = scan(name)
    mesh, pose = hidden(bent(gt, np.random.default_rng(0), 0.004))
    assert degrees_off(fitted(mesh, gt), pose) < 4


def test_photos_overrule_the_gt_colours(shared):
    close, gt, shots = fixture_object(shared, "toys", "sugar_box_001")
    mesh, pose = hidden(close)
    points = trimesh.sample.sample_surface(trimesh.Trimesh(*gt.geometry()), 5000, seed=0)[0]
    half_turn = Rotation.from_rotvec(np.pi * np.linalg.eigh(np.cov(points.T))[1][:, 2])
    back_to_front = moved(gt, lambda vertices: half_turn.apply(vertices - points.mean(0)) + points.mean(0))
    assert degrees_off(fitted(mesh, back_to_front), pose) > 170
    assert degrees_off(fitted(mesh, back_to_front, shots), pose) < 5


@pytest.mark.parametrize(
    "shape",
    [
        trimesh.creation.box((1, 0.6, 0.3)),
        trimesh.creation.icosphere(3, 0.5),
        trimesh.Trimesh([(0, 0, 0), (1, 0, 0), (1, 0.5, 0), (0, 0.5, 0)], [(0, 1, 2), (0, 2, 3)]),
    ],
    ids=["box", "ball", "sheet"],
)
def test_a_bare_symmetric_shape_is_ambiguous_and_not_mirrored(shape):
    mesh, _ = hidden(plain(shape.subdivide()))
    placed = fitted(mesh, plain(shape))
    back = trimesh.transform_points(mesh.geometry()[0], placed.transform)
    np.testing.assert_allclose([back.min(0), back.max(0)], shape.bounds, atol=0.006)
    assert set(placed.flags) == {"ambiguous_pose"}


def test_a_mirror_image_that_only_colour_betrays_is_flagged_and_mirrored_only_when_asked(scan):
    gt = scan("cracker_box")
    mesh, pose = hidden(moved(gt, lambda vertices: vertices @ MIRROR[:3, :3]))
    unasked = fitted(mesh, gt)
    assert np.linalg.det(unasked.transform) > 0 and "add --mirror" in unasked.flags["mirrored"]
    asked = fitted(mesh, gt, placement="fit-mirror")
    assert furthest_off(asked, pose @ MIRROR, gt) < 0.004 and asked.flags == {}
    assert "leave out --mirror" in fitted(gt, gt, placement="fit-mirror").flags["mirrored"]


def test_a_mirrored_mesh_keeps_its_outside_out():
    staged = stage_mesh(plain(trimesh.creation.box((1, 2, 3))), "cpu", MIRROR)
    assert trimesh.Trimesh(staged.vertices, staged.faces).volume == pytest.approx(6)


def test_another_object_is_a_poor_fit(scan):
    assert "poor_fit" in fitted(scan("power_drill"), scan("coffee_can")).flags


def test_noisy_splats_in_a_haze_are_fitted(scan, tmp_path):
    gt, rng, scene = scan("spot"), np.random.default_rng(0), random_scene(24_000, 0, degree=0, log_scale=-5)
    surface = trimesh.sample.sample_surface(trimesh.Trimesh(*gt.geometry()), 20_000, seed=0)[0]
    centres = np.vstack([surface + rng.normal(0, 0.003, surface.shape), rng.normal(0, 1, (4000, 3))])
    pose = hidden(gt)[1]
    scene["means"], scene["coeffs"][:] = trimesh.transform_points(centres, pose), 0
    scene["scales"][20_000:] += 3
    scene["opacities"][20_000:] -= 3
    splats = read_splats(write_ply(tmp_path / "splats.ply", columns_of(scene)))
    assert furthest_off(fitted(Samples.of_splats(splats), gt), pose, gt) < 0.01


def test_too_few_points_are_refused():
    with pytest.raises(InputError, match="shows 5 points"):
        Samples.of_cloud(np.random.default_rng(0).random((3, 5)))


def test_only_a_pose_that_is_far_worse_than_a_fit_is_misplaced(shared, scan):
    for prediction, gt in (real_pair(shared / "field/backpack"), (scan("soup_can"), scan("soup_can"))):
        changes = [np.eye(3), 1.05 * np.eye(3), Rotation.from_euler("x", 90, degrees=True).as_matrix(), 2 * np.eye(3)]
        stored = [Samples.of_mesh(moved(prediction, lambda v, change=change: v @ change.T)) for change in changes]
        assert [is_misplaced(each, Samples.of_mesh(gt)) for each in stored] == [False, False, True, True]


@pytest.mark.parametrize(
    ("placement", "coloured", "photos", "decoded"),
    [
        ("fit", True, 2, ["raw.glb with textures", "gt.glb", "48.png", "48.png"]),
        ("fit", True, 0, ["raw.glb with textures", "gt.glb with textures"]),
        ("fit", False, 2, ["raw.glb with textures", "gt.glb"]),
        ("align", True, 1, ["raw.glb", "gt.glb", "48.png"]),
        ("cammap", True, 2, []),
    ],
)
def test_only_what_is_used_is_decoded(tmp_path, placement, coloured, photos, decoded):
    files = mesh_file(tmp_path / "raw.glb"), mesh_file(tmp_path / "gt.glb")
    if not coloured:
        trimesh.creation.box().export(tmp_path / "raw.glb")
    asked = []

    def decode(source, read):
        asked.append(source.path.rpartition("/")[2] + " with textures" * getattr(read, "with_textures", False))
        return pool.submit(read, source.path)

    with ThreadPoolExecutor(1) as pool:
        read_for_placing(PlaceJob("cup", Protocol(), placement, *files, photo_views(tmp_path, photos)), decode)
    assert asked == decoded


def test_only_a_fit_places_splats(tmp_path):
    splats = Source(str(write_ply(tmp_path / "splats.ply", columns_of(random_scene(40, 0)))))
    job = PlaceJob("cup", Protocol(), "align", splats, splats, ())
    for each in (job, replace(job, placement="cammap")):
        with pytest.raises(InputError, match=r"holds splats.*use --place fit"):
            read_for_placing(each, None)


@pytest.mark.parametrize("spreads", [(1, 2, 3), (0, 1, 1.05), (1, 1, 5), (1, 1, 1), (0, 0, 1)])
def test_principal_axes_agree_with_numpy(spreads):
    vectors = TURN.as_matrix() @ np.diag(spreads)
    axes = axes_of(torch.from_numpy(vectors)).numpy()
    np.testing.assert_allclose(axes.T @ axes, np.eye(3), atol=1e-6)
    np.testing.assert_allclose(axes.T @ vectors @ vectors.T @ axes, np.diag(np.square(spreads)), atol=1e-5)
    assert np.linalg.det(axes) > 0
