"""Closedness and pieces, against trimesh and against shapes whose answers are known."""

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from forgebench.evaluator.geometry.health import health_of
from forgebench.workflows.score import Scorer

BALL = trimesh.creation.icosphere(1)


def soup(mesh):
    """Give every face its own vertices, as if each edge were a UV seam."""
    return mesh.triangles.reshape(-1, 3).astype(np.float32), np.arange(3 * len(mesh.faces)).reshape(-1, 3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 3), st.sampled_from([0, 0, 0.02, 0.8]), st.integers(0, 99), st.sampled_from([1e-3, 1, 1e3]))
def test_a_soup_is_judged_as_trimesh_judges_the_welded_mesh(count, lost, seed, scale):
    mesh = trimesh.util.concatenate([BALL.copy().apply_translation([3 * n, 0, 0]) for n in range(count)])
    mesh.update_faces(np.random.default_rng(seed).random(len(mesh.faces)) >= lost)
    mesh.remove_unreferenced_vertices()
    assert health_of(*soup(mesh.apply_scale(scale))) == (mesh.is_watertight, mesh.body_count)


def test_seams_that_differ_by_rounding_are_welded_and_cracks_are_not():
    vertices, faces = soup(trimesh.creation.icosphere(3))
    noise = np.random.default_rng(0).uniform(-1, 1, vertices.shape)
    assert health_of(vertices + 2e-7 * noise, faces) == (True, 1)
    assert health_of(vertices + 1e-3 * noise, faces) == (False, len(faces))


def test_a_two_sided_sheet_is_open_and_a_collapsed_face_opens_nothing():
    assert health_of(np.eye(3), np.array([[0, 1, 2], [2, 1, 0]])) == (False, 1)
    assert health_of(BALL.vertices, np.vstack([BALL.faces, [[0, 0, 3]]])) == (True, 1)


@pytest.mark.parametrize(("first_face", "closedness"), [(0, 1), (1, 0)])
def test_they_are_scored(first_face, closedness):
    both = BALL + trimesh.creation.box().apply_translation([2, 0, 0])
    vertices, faces = soup(both)
    prediction = trimesh.Trimesh(vertices, faces[first_face:], process=False)
    found = Scorer(["metrics=closedness,pieces,face_count"], cpu=True).score(prediction, BALL).geometry
    assert found == {"closedness": closedness, "face_count": 92 - first_face, "pieces": 2}
