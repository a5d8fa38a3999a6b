"""The one-sided distance metrics, against SciPy and NumPy."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from forgebench.evaluator.geometry.sampling import sample_surface
from forgebench.evaluator.inputs.device_mesh import stage_mesh
from forgebench.formats.mesh.read import read_shape
from forgebench.protocols.protocol import Protocol
from forgebench.workflows.score import Scorer

NAMES = ["precision@0.02", "recall@0.02", "accuracy", "completeness", "hausdorff95"]


def test_they_match_scipy_on_a_prediction_with_a_stray_piece(tmp_path):
    ball = trimesh.creation.icosphere(2, 0.5)
    stray = trimesh.creation.box([0.3] * 3).apply_translation([0.8, 0, 0])
    ball.export(tmp_path / "gt.ply")
    (ball.copy().apply_scale([1, 0.95, 1.03]) + stray).export(tmp_path / "pred.ply")
    meshes = [stage_mesh(read_shape(tmp_path / name), "cpu") for name in ("pred.ply", "gt.ply")]
    ours, theirs = (sample_surface(mesh.vertices, mesh.faces, 100_000)[0].numpy() for mesh in meshes)
    p, g = KDTree(theirs).query(ours)[0], KDTree(ours).query(theirs)[0]
    scorer = Scorer([f"metrics={','.join(NAMES)}"], protocol="toys300", cpu=True)
    found = scorer.score(tmp_path / "pred.ply", tmp_path / "gt.ply").geometry
    expected = [np.mean(p < 0.02), np.mean(g < 0.02), p.mean(), g.mean(), max(np.percentile([p, g], 95, axis=1))]
    assert [found[name] for name in NAMES] == pytest.approx(expected, rel=1e-4)
    assert found["accuracy"] > 2 * found["completeness"] and found["precision@0.02"] < found["recall@0.02"]


@pytest.mark.parametrize("name", ["fb150", "toys300", "omni300"])
def test_they_are_off_in_forge3d_s_protocols(name):
    everything = Protocol.named(name, ["metrics=all"]).metrics
    assert not {*NAMES, "closedness", "pieces", "face_count"}.intersection(everything)
