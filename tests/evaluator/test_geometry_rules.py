"""The steps of the published geometry protocols, each against a slow and plain statement of its rule."""

from itertools import product

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from forgebench.evaluator.geometry import occupancy
from forgebench.evaluator.geometry.alignment.rigid_icp import rigid_icp
from forgebench.evaluator.geometry.alignment.rotations import best_rotation, rotation_grid
from forgebench.evaluator.geometry.depth_points import depth_points
from forgebench.evaluator.geometry.sampling import sample_surface
from forgebench.evaluator.inputs.device_mesh import stage_mesh
from forgebench.formats.dataset.rig import rig_views
from forgebench.formats.mesh.model import Mesh, Part
from forgebench.protocols.options import Options
from forgebench.protocols.rig import Rig
from tests.support.ray_casting import cast_maps


def staged(mesh):
    return stage_mesh(Mesh((Part(mesh.vertices.astype(np.float32), mesh.faces.astype(np.int32)),)), "cpu")


def lump(seed, holes=0):
    """Make a closed mesh with no symmetry, and take out some of its faces."""
    random, ball = np.random.default_rng(seed), trimesh.creation.icosphere(1)
    vertices = ball.vertices * random.uniform(0.5, 1, (len(ball.vertices), 1)) * (0.5, 0.4, 0.3)
    return trimesh.Trimesh(vertices.astype(np.float32), random.permutation(ball.faces)[holes:], process=False)


def crossings(mesh, points, axis):
    """Count the triangles before each point along an axis, and those after it."""
    counts = np.zeros((2, len(points)), int)
    for a, b, c in mesh.triangles:
        s, t, ahead = np.linalg.inv(np.column_stack([b - a, c - a, -np.eye(3)[axis]])) @ (points - a).T
        counts += (s > 0) & (t > 0) & (s + t < 1) & np.array([ahead <= 0, ahead > 0])
    return counts


def chamfer(a, b):
    return (KDTree(a).query(b)[0].mean() + KDTree(b).query(a)[0].mean()) / 2


@pytest.mark.parametrize("holes", [0, 9])
def test_grid_nodes_are_inside_after_an_odd_number_of_crossings(holes):
    mesh = lump(0, holes).apply_translation((0.003, 0.002, 0.001))
    z, y, x = np.indices((64, 64, 64)).reshape(3, -1) / 32 - 1
    before, _ = crossings(mesh, np.column_stack([x, y, z]), 0)
    assert np.array_equal(occupancy.inside(staged(mesh), Options()).flatten(), before % 2 == 1)


@pytest.mark.parametrize("holes", [0, 9])
def test_random_points_are_inside_if_both_directions_agree(holes):
    mesh, points = lump(1, holes), occupancy._lines("random", torch.device("cpu")).places.numpy().T
    assert points.shape == (100_000, 3) and np.abs(points).max() == pytest.approx(0.55, abs=1e-3)
    found = occupancy.inside(staged(mesh), Options(iou_points="random", inside_test="both_z"))
    assert np.array_equal(found.flatten(), (crossings(mesh, points, 2) % 2 == 1).all(0))


def test_a_line_through_an_edge_or_a_corner_crosses_once():
    box = trimesh.creation.box((1, 0.5, 0.25)).subdivide().subdivide()
    expected = np.zeros((64, 64, 64), bool)
    expected[28:36, 24:40, 16:48] = True  # As in mesh2sdf's count, a node on a low face is in, and on a high one out.
    assert np.array_equal(occupancy.inside(staged(box), Options()).view(64, 64, 64), expected)


@pytest.mark.parametrize("seed", range(3))
def test_depth_points_are_cast_through_centres_and_lifted_from_corners(seed):
    mesh, lifted = lump(seed, holes=5), []
    for view in rig_views(Rig(distance=1.5, elevations=(30,), azimuths=(0, 120, 240), focal=70, size=64)):
        depth, c2w = cast_maps(mesh.vertices, mesh.faces, view.camera)[1], np.array(view.camera.c2w)
        rows, columns = depth.nonzero()
        own = np.column_stack([(columns - 32) / 70, (rows - 32) / 70, np.ones(len(rows))]) * depth[rows, columns, None]
        lifted.append(own @ c2w[:3, :3].T + c2w[:3, 3])
    points = np.concatenate(lifted)
    voxels = np.unique((points - points.min(0) + 0.015) // 0.03, axis=0, return_inverse=True)[1].ravel()
    expected = np.array([points[voxels == voxel].mean(0) for voxel in range(voxels.max() + 1)])
    found = depth_points(staged(mesh), Options(depth_views=3, depth_focal=70, depth_size=64, depth_voxel=0.03))
    assert chamfer(found.numpy(), expected) < 2e-5


@pytest.mark.parametrize("seed", range(3))
def test_icp_takes_the_plain_algorithms_steps(seed):
    fixed, moving = (trimesh.sample.sample_surface(lump(seed), 2000, seed=draw)[0] for draw in (0, 1))
    start = moving = Rotation.from_rotvec((0.05, -0.04, 0.03)).apply(moving) + 0.01
    tree = KDTree(fixed)
    for _ in range(8):
        distances, index = tree.query(moving)
        ours, theirs = moving[distances < 0.02], fixed[index[distances < 0.02]]
        turn = Rotation.align_vectors(theirs - theirs.mean(0), ours - ours.mean(0))[0]
        moving = turn.apply(moving - ours.mean(0)) + theirs.mean(0)
    rotation, shift = rigid_icp(torch.from_numpy(start), torch.from_numpy(fixed), 0.02, 8)
    assert start @ rotation.numpy().T + shift.numpy() == pytest.approx(moving, abs=1e-6)


def test_the_rotations_are_every_azimuth_elevation_and_roll_once():
    angles = list(product(range(0, 360, 15), range(0, 360, 15), range(0, 360, 30)))
    # ZeroShape turns about Y, X and Z, after it has swapped Y and Z.
    theirs = Rotation.from_euler("yxz", angles, degrees=True).as_matrix() @ [[-1, 0, 0], [0, 0, -1], [0, -1, 0]]
    distances, index = KDTree(rotation_grid(torch.device("cpu")).reshape(-1, 9)).query(theirs.reshape(-1, 9))
    assert distances.max() < 1e-6 and sorted(set(index)) == list(range(3216))


@pytest.mark.parametrize("shapes", [(0, 0), (1, 2)])
def test_the_race_picks_the_rotation_that_measuring_all_would(shapes):
    def normalised(points):
        return (points - points.mean(0)) / np.ptp(points[:, :2], axis=0).max()

    clouds = (trimesh.sample.sample_surface(lump(shape), 200, seed=draw)[0] for draw, shape in enumerate(shapes))
    prediction, gt = map(normalised, clouds)
    prediction = normalised(Rotation.from_rotvec((1, 2, 0.5)).apply(prediction))
    grid = rotation_grid(torch.device("cpu")).numpy()
    best = min(grid, key=lambda rotation: chamfer(normalised(prediction @ rotation.T), gt))
    assert np.array_equal(best_rotation(torch.tensor(prediction).float(), torch.tensor(gt).float(), True), best)


def test_independent_draws_lie_as_far_apart_as_plain_ones():
    """Two plain draws of n points on an area A are on average sqrt(A / n) / 2 apart."""
    ball = staged(sphere := trimesh.creation.icosphere(4))
    a, b = (sample_surface(ball.vertices, ball.faces, 100_000, stream)[0] for stream in (0, 1))
    assert chamfer(a, b) == pytest.approx(np.sqrt(sphere.area / 100_000) / 2, rel=0.006)
