"""The expected points are the worked values that come with the protocol's camera maps."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from trimesh import transform_points

from forgebench.errors import InputError
from forgebench.evaluator.inputs.placing import PlacingInputs
from forgebench.evaluator.placement.run import place
from forgebench.jobs import Camera, PlaceJob, Source, View
from forgebench.protocols.protocol import Protocol

OBLIQUE = np.array([[-0.8, 0.36, -0.48, 1.2], [0.6, 0.48, -0.64, 1.6], [0, -0.8, -0.6, 1.5], [0, 0, 0, 1]])
OFF_AXIS = np.array([[1, 0, 0, 0.7], [0, 0, 1, -2.4], [0, -1, 0, 0], [0, 0, 0, 1]])
GLB_POINTS = [(0.1, 0.2, 0.3), (0, 0, -0.5), (0, 0, 0)]
PLAIN = [(-0.136, -0.348, -0.02), (0.24, 0.32, 0.3), (0, 0, 0)]
RECENTRED = [(-0.036, -0.548, 0.03), (0.34, 0.12, 0.35), (0.1, -0.2, 0.05)]
BLENDER = np.diag([1, -1, -1, 1])


def mapped(c2w, placement="cammap", protocol="toys300", setting="4v", cams=None):
    front, *others = Protocol.named("fb150").preset.settings[setting]
    camera = Camera(100, 100, 50, 50, tuple(map(tuple, c2w)), (100, 100), (0, 100, 0, 100))
    views = (View(front, camera), *map(View, others))
    job = PlaceJob("cup_1", Protocol.named(protocol), placement, Source("cup_1.glb"), None, views, cams)
    return np.array(place(job, PlacingInputs(), "cpu").transform)


def cams_file(folder, **changes):
    record = {"pipeline": "multi_view", "c2w_cv": OBLIQUE.tolist(), "distance": 2.5, "scale": 1} | changes
    (folder / "cup_1.cams.json").write_text(json.dumps(record))
    return Source(str(folder / "cup_1.cams.json"))


def assert_maps(transform, points, expected):
    np.testing.assert_allclose(transform_points(points, transform), expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("placement", ["cammap", "cammap-recenter"])
def test_a_camera_that_faces_the_origin_gives_the_plain_map(placement):
    assert_maps(mapped(OBLIQUE, placement), GLB_POINTS, PLAIN)


def test_off_axis_camera():
    assert_maps(mapped(OFF_AXIS), [(0.1, 0.2, 0.3)], [(0.6, 0.4, 0.2)])


def test_recentring_turns_the_camera_to_the_origin():
    # The turned camera's right is (0.96, 0.28, 0), its down (0, 0, −1) and its forward (−0.28, 0.96, 0).
    expected = [(0, 0, 0), (-0.096 - 0.084, -0.028 + 0.288, 0.2)]
    assert_maps(mapped(OFF_AXIS, "cammap-recenter", "fb150"), [(0, 0, 0), (0.1, 0.2, 0.3)], expected)


@given(st.tuples(*[st.floats(-3, 3)] * 3), st.tuples(*[st.floats(-20, 20)] * 3))
def test_plain_map_equals_the_long_formula(turn, eye):
    c2w = np.eye(4)
    c2w[:3] = np.column_stack([Rotation.from_rotvec(turn).as_matrix(), eye])
    front = np.array([[1, 0, 0, 0], [0, 0, -1, -np.linalg.norm(eye)], [0, 1, 0, 0], [0, 0, 0, 1]])
    axes = np.array([[-1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    np.testing.assert_allclose(mapped(c2w), c2w @ BLENDER @ np.linalg.inv(front) @ axes, atol=1e-9)


def test_recorded_virtual_camera_overrides_the_dataset(tmp_path):
    virtual = OBLIQUE.copy()
    virtual[:3, 3] += (0.1, -0.2, 0.05)
    cams = cams_file(tmp_path, pipeline="recentered", c2w_cv=virtual.tolist())
    assert_maps(mapped(OFF_AXIS, "cammap-recenter", "fb150", cams=cams), GLB_POINTS, RECENTRED)


def test_single_view_uses_the_recorded_distance_and_scale(tmp_path):
    cams = cams_file(tmp_path, pipeline="single_view", c2w_cv=OFF_AXIS.tolist(), distance=3, scale=2)
    assert_maps(mapped(OBLIQUE, "cammap", "fb150", "1v", cams), [(0.1, 0.2, 0.3)], [(0.5, 1.2, 0.4)])


@pytest.mark.parametrize("placement", ["cammap", "cammap-recenter"])
def test_fb150_with_one_view_needs_the_cams_file(placement):
    with pytest.raises(InputError, match=r"single-view pipeline.*cup_1\.cams\.json"):
        mapped(OBLIQUE, placement, "fb150", "1v")


def test_toys_with_one_view_does_not():
    assert_maps(mapped(OBLIQUE, setting="1v"), GLB_POINTS, PLAIN)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"pipeline": "recentered"}, "with --place cammap-recenter"),
        ({"pipeline": "other"}, "expected {"),
        ({"distance": None}, "expected {"),
        ({"scale": -1}, "scale above 0"),
        ({"distance": float("nan")}, "distance of 0 or more"),
        ({"c2w_cv": OBLIQUE.T.tolist()}, "transposed"),
    ],
)
def test_unusable_cams_file_is_refused(tmp_path, changes, cause):
    with pytest.raises(InputError, match=rf"cup_1\.cams\.json.*{cause}"):
        mapped(OBLIQUE, cams=cams_file(tmp_path, **changes))


def test_changed_cams_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="changed"):
        mapped(OBLIQUE, cams=Source(cams_file(tmp_path).path, "0" * 64))


def test_camera_at_the_origin_cannot_be_recentred():
    with pytest.raises(InputError, match="the front camera cannot be turned"):
        mapped(np.eye(4), "cammap-recenter")
