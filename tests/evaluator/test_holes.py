"""Volume IoU of meshes with holes, against the same meshes whole."""

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from forgebench.evaluator.geometry.holes import Holes
from forgebench.evaluator.geometry.volume import volume_iou
from forgebench.evaluator.inputs.device_mesh import stage_mesh
from forgebench.formats.mesh.model import Mesh
from forgebench.formats.mesh.read import read_shape
from tests.support.shapes import DEVICE, part

BALL, CUBE = trimesh.creation.icosphere(3, 0.5), trimesh.creation.box((1, 1, 1))
CUP = trimesh.creation.revolve([(0, 0), (0.4, 0), (0.4, 1), (0.3, 1), (0.3, 0.1), (0, 0.1)], sections=24)
# Each ranks the faces by their centres, as seen from a point on the surface. The first are removed.
HOLES = {
    "disc": lambda offsets: np.linalg.norm(offsets, axis=1),
    "base": lambda offsets: offsets[:, 2],
    "band": lambda offsets: np.abs(offsets @ (0.6, 0, 0.8)),
    "slit": lambda offsets: np.linalg.norm(offsets * (1, 8, 1), axis=1),
    "scattered": lambda offsets: np.random.default_rng(0).random(len(offsets)),
}


def iou(*meshes):
    """Each mesh is a list of (vertices, faces)."""
    staged = (stage_mesh(Mesh(tuple(part(*each) for each in mesh)), DEVICE).to(DEVICE) for mesh in meshes)
    return volume_iou(*staged).item()


@pytest.mark.parametrize("hole", HOLES)
@pytest.mark.parametrize("scan", ["spot", "tuna_can"])
def test_holes_of_five_percent_and_flipped_faces_barely_move_it(shared, scan, hole):
    vertices, faces = read_shape(shared / "scans" / f"{scan}.glb").geometry()
    shape = trimesh.Trimesh(vertices, faces, process=False)
    order = np.argsort(HOLES[hole](shape.triangles_center - shape.triangles_center[1000]))
    kept = faces[order[np.cumsum(shape.area_faces[order]) > 0.05 * shape.area]]
    kept[::3] = kept[::3, ::-1]
    assert iou([(vertices, kept)], [(vertices, faces)]) > 0.97


@pytest.mark.parametrize("copies", [1, 2])
def test_an_open_base_is_closed(copies):
    walls = CUBE.faces[CUBE.face_normals[:, 2] > -0.5]
    assert iou([(CUBE.vertices, walls), (CUBE.vertices, walls[:, ::-1])][:copies], [(CUBE.vertices, CUBE.faces)]) == 1


@pytest.mark.parametrize("height", [0.05, 0.15, 0.3])
def test_a_base_that_is_cut_off_costs_only_the_volume_below_the_cut(height):
    up = np.array([0.0, 0, 1])
    kept = trimesh.intersections.slice_faces_plane(BALL.vertices, BALL.faces, up, (height - 0.5) * up)[:2]
    spherical_cap = height**2 * (3 - 2 * height)  # as a share of a ball of diameter 1
    assert iou([kept], [(BALL.vertices, BALL.faces)]) == pytest.approx(1 - spherical_cap, abs=0.01)


@pytest.mark.parametrize("inner_size", [0.5, 0.95])
def test_a_hole_through_an_inner_shell_too(inner_size):
    holed = BALL.faces[BALL.triangles_center[:, 2] < 0.45]
    assert iou([(BALL.vertices, holed), (BALL.vertices * inner_size, holed)], [(BALL.vertices, BALL.faces)]) > 0.98


def test_cracks_and_holes_do_not_fill_a_cup():
    whole = [(CUP.vertices, CUP.faces)]
    soup = CUP.triangles.reshape(-1, 3) + np.random.default_rng(0).normal(0, 1e-5, (3 * len(CUP.faces), 3))
    assert iou([(soup, np.arange(len(soup)).reshape(-1, 3))], whole) > 0.99
    assert iou([(CUP.vertices, np.delete(CUP.faces, [1, 2, 40], axis=0))], whole) > 0.99


def test_closed_and_flat_meshes_get_no_caps():
    two_cubes = trimesh.util.concatenate([CUBE, CUBE.copy().apply_translation((1, 0, 0))])
    flat_ring = trimesh.creation.revolve([(0.3, 0), (0.5, 0)], sections=12)
    for shape in (BALL, CUP, two_cubes, flat_ring):
        unshared = shape.triangles.reshape(-1, 3).astype(np.float32)
        assert not len(Holes(unshared, np.arange(len(unshared)).reshape(-1, 3)).caps())


@given(st.integers(0, 10_000), st.floats(0.01, 0.9))
def test_caps_stay_within_the_box(seed, share):
    faces = BALL.faces[np.random.default_rng(seed).random(len(BALL.faces)) > share]
    caps = Holes(BALL.vertices.astype(np.float32), faces).caps()
    assert len(caps)
    assert np.abs(caps).max() <= 0.5
