"""Each test hides a known pose and asks for it back. The fixtures' photos are lit, ray-cast and partly hidden."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from forgebench.errors import InputError
from forgebench.evaluator.inputs.placing import PlacingInputs
from forgebench.evaluator.placement.align.boxes import BoxedMesh, boxed
from forgebench.evaluator.placement.poses import rotation_about
from forgebench.evaluator.placement.run import place
from forgebench.evaluator.placement.shapes import SampledShape
from forgebench.evaluator.placement.view_tiebreak import SILHOUETTE_SIDE, SmallViews
from forgebench.evaluator.render.mesh import render_views
from forgebench.formats.dataset.cameras import read_camera
from forgebench.formats.image.photos import read_photo
from forgebench.formats.mesh.model import Mesh, Part
from forgebench.formats.mesh.read import read_mesh
from forgebench.jobs import PlaceJob, Source, View
from forgebench.protocols.protocol import Protocol

TURN = Rotation.from_rotvec([0.9, -2.0, 0.7])
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def hidden(mesh, scale=2.5, turn=TURN):
    """The mesh in another pose, and the matrix that put it there."""
    pose = np.eye(4)
    pose[:3] = np.column_stack([scale * turn.as_matrix(), scale * np.array([3, -1, 0.5])])
    parts = [replace(part, vertices=np.float32(trimesh.transform_points(part.vertices, pose))) for part in mesh.parts]
    return Mesh(tuple(parts)), pose


def aligned(mesh, gt, shots=(), tiebreak="silhouette"):
    views = tuple(View(str(index), camera) for index, (camera, _) in enumerate(shots))
    job = PlaceJob("cup", Protocol(align_tiebreak=tiebreak), "align", Source("cup.glb"), None, views)
    return place(job, PlacingInputs(mesh, gt, {str(index): photo for index, (_, photo) in enumerate(shots)}), DEVICE)


def degrees_off(placed, pose):
    error = (np.array(placed.transform) @ pose)[:3, :3]
    return np.degrees(Rotation.from_matrix(error / np.cbrt(np.linalg.det(error))).magnitude())


def fixture_object(shared, dataset, name, method="close"):
    root = shared / "fixtures" / dataset
    shots = [
        (read_camera(root / f"exp/renders/{name}_{tag}.npz"), read_photo(root / f"exp/inputs/{name}_{tag}.png"))
        for tag in Protocol.named("fb150").preset.settings["4v"]
    ]
    return read_mesh(root / f"pred/{method}/{name}.glb"), read_mesh(root / f"exp/gt/{name}/canon.glb"), shots


def plain(shape):
    return Mesh((Part(np.float32(shape.vertices), np.int32(shape.faces)),))


@pytest.mark.parametrize(("name", "scale"), [("power_drill", 1000), ("scissors", 0.001)])
def test_a_copy_returns_to_its_place_in_any_units(shared, name, scale):
    gt, _ = hidden(read_mesh(shared / f"scans/{name}.glb"), 0.9, Rotation.from_rotvec([0, 0, 0.6]))
    mesh, _ = hidden(gt, scale)
    placed = aligned(mesh, gt)
    back = trimesh.transform_points(mesh.geometry()[0], placed.transform)
    assert np.abs(back - gt.geometry()[0]).max() < 1e-3
    assert placed.fit["scale"] == pytest.approx(1 / scale, rel=1e-3)
    assert placed.fit["voxel_f1"] > 0.95
    assert placed.flags == {}


def test_a_rough_mesh_is_turned_rigidly_and_takes_the_gt_extent_once_turned(shared):
    rough, gt, shots = fixture_object(shared, "fb", "power_drill_000", "rough")
    mesh, pose = hidden(rough)
    placed = aligned(mesh, gt, shots)
    assert degrees_off(placed, pose) < 8
    extent = np.ptp(trimesh.transform_points(mesh.geometry()[0], placed.transform), axis=0).max()
    assert extent == pytest.approx(0.9, rel=1e-5)
    np.testing.assert_allclose(np.linalg.svd(np.array(placed.transform)[:3, :3])[1], placed.fit["scale"], rtol=1e-9)
    assert aligned(mesh, gt, shots) == placed


@pytest.mark.parametrize(("height", "is_poor"), [(0.015, False), (0.1, True), (0.25, True), (3, True)])
def test_the_box_sets_the_scale_and_a_spike_that_spoils_it_is_flagged(height, is_poor):
    box = trimesh.creation.box((1, 0.6, 0.3))
    spike = trimesh.creation.box(bounds=[(0.5, 0, 0), (0.5 + height, 0.005, 0.005)])
    placed = aligned(hidden(plain(box + spike), scale=1)[0], plain(box))
    assert height > 1 or placed.fit["scale"] == pytest.approx(1 / (1 + height), abs=0.003)
    assert ("poor_fit" in placed.flags) == is_poor


def test_a_missing_face_does_not_enlarge_a_mesh():
    box = trimesh.creation.box((1, 0.6, 0.3))
    opened = trimesh.Trimesh(box.vertices, box.faces[box.face_normals[:, 0] < 0.5])
    placed = aligned(hidden(plain(opened), scale=1)[0], plain(box))
    assert placed.fit["scale"] == pytest.approx(1, abs=0.003)


@pytest.mark.parametrize(
    "shape",
    [
        trimesh.creation.box((1, 0.6, 0.3)),
        trimesh.creation.icosphere(3, 0.5),
        trimesh.Trimesh([(0, 0, 0), (1, 0, 0), (1, 0.5, 0), (0, 0.5, 0)], [(0, 1, 2), (0, 2, 3)]),
    ],
    ids=["box", "ball", "atlas"],
)
def test_a_symmetric_shape_fits_and_is_flagged(shape):
    mesh, _ = hidden(plain(shape))
    placed = aligned(mesh, plain(shape))
    back = trimesh.transform_points(mesh.geometry()[0], placed.transform)
    np.testing.assert_allclose([back.min(0), back.max(0)], shape.bounds, atol=0.005)
    assert "chosen by the closer fit" in placed.flags["ambiguous_pose"]


@pytest.mark.parametrize(("dataset", "name", "views"), [("fb", "soup_can_002", 4), ("toys", "sugar_box_001", 1)])
def test_colour_finds_the_front_without_the_gt_colours(shared, dataset, name, views):
    close, gt, shots = fixture_object(shared, dataset, name)
    mesh, pose = hidden(close)
    placed = aligned(mesh, Mesh((Part(*gt.geometry()),)), shots[:views], "colour")
    assert degrees_off(placed, pose) < 10
    assert placed.fit["colour_correlation"] > 0.5


def test_colour_leaves_a_bare_mesh_to_the_silhouettes(shared):
    close, gt, shots = fixture_object(shared, "toys", "spot_000")
    mesh, pose = hidden(Mesh((Part(*close.geometry()),)))
    placed = aligned(mesh, gt, shots, "colour")
    assert degrees_off(placed, pose) < 5
    assert set(placed.fit) == {"chamfer", "voxel_f1", "silhouette_iou", "scale"}


@pytest.mark.parametrize("side", [1, -1])
def test_silhouettes_choose_between_poses_that_fit_a_gt_equally(shared, side):
    """The GT is a plain box, so only the photos show at which end the mesh's fin belongs."""
    box = trimesh.creation.box((1, 0.6, 0.3))
    fin = trimesh.creation.box((0.2, 0.01, 0.1), trimesh.transformations.translation_matrix((0.35, 0.2, 0.2)))
    finned = box + fin
    shown = finned.copy().apply_transform(np.diag([side, side, 1, 1]))
    shots = [
        (camera, photo_of(shown, camera, photo)) for camera, photo in fixture_object(shared, "toys", "spot_000")[2]
    ]
    mesh, pose = hidden(plain(finned))
    placed = aligned(mesh, plain(box), shots)
    assert degrees_off(placed, pose) == pytest.approx(0 if side == 1 else 180, abs=3)
    assert "chosen by silhouettes" in placed.flags["ambiguous_pose"]


def photo_of(shape, camera, like):
    return replace(like, pixels=(render_views(plain(shape), [camera], "cpu")[0] * 255).byte().numpy())


def test_hidden_parts_do_not_count_against_the_true_pose(shared):
    _, gt, shots = fixture_object(shared, "fb", "power_drill_000")
    mesh = BoxedMesh.of(gt, DEVICE)
    shape, views = SampledShape.of(mesh.table, 0), SmallViews.photographed(shots, mesh.to_file, SILHOUETTE_SIDE, DEVICE)
    poses = boxed(rotation_about(torch.tensor([[0, 0, 0], [0, 0, torch.pi]], device=DEVICE)), mesh.rim())
    true, flipped = views.silhouette_iou(poses, shape, shape).tolist()
    assert true > 0.98
    assert flipped < 0.8


def test_align_needs_a_gt():
    with pytest.raises(InputError, match="--place align needs a GT mesh"):
        aligned(plain(trimesh.creation.box()), None)


@given(st.tuples(*[st.floats(-4, 4)] * 3))
def test_rotation_vectors_agree_with_scipy(vector):
    ours = rotation_about(torch.tensor([vector], dtype=torch.float64))[0]
    np.testing.assert_allclose(ours, Rotation.from_rotvec(vector).as_matrix(), atol=1e-12)
