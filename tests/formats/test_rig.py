import numpy as np
import pytest

from forgebench.formats.dataset.rig import rig_views
from forgebench.protocols.rig import Rig, RigCamera


def pixel(camera, point):
    x, y, z, _ = np.linalg.inv(camera.c2w) @ [*point, 1]
    return camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy


def test_the_standard_orbit_goes_by_elevation_then_azimuth():
    views = rig_views(Rig())
    assert [view.tag for view in views] == [f"orbit{index:02d}" for index in range(24)]
    eyes = np.array([view.camera.c2w for view in views])[:, :3, 3]
    assert eyes[[0, 10, 20]] == pytest.approx(np.array([[1.3 * 3**0.5, 0, -1.3], [0, 2.6, 0], [-1.3 * 3**0.5, 0, 1.3]]))


@pytest.mark.parametrize(("up", "axis", "eye"), [("z", (0, 0, 1), (0, 2, 0)), ("y", (0, 1, 0), (0, 0, -2))])
def test_the_up_axis_reaches_the_top_of_the_field_of_view(up, axis, eye):
    (view,) = rig_views(Rig(distance=2.0, elevations=(0.0,), azimuths=(90.0,), fov=90.0, up=up, size=(64, 32)))
    assert view.camera.frame == (32, 64)
    assert np.array(view.camera.c2w)[:3, 3] == pytest.approx(eye)
    assert pixel(view.camera, 2 * np.array(axis)) == pytest.approx((32, 0), abs=1e-9)


@pytest.mark.parametrize("up", ["y", "z"])
def test_three_ways_to_give_one_camera(up):
    (by_angles,) = rig_views(Rig(cameras=(RigCamera(elevation=20.0, azimuth=70.0),), up=up))
    c2w = by_angles.camera.c2w
    poses = (RigCamera(position=tuple(row[3] for row in c2w[:3])), RigCamera(c2w=c2w[:3], tag="own", focal=9.0))
    by_position, by_matrix = rig_views(Rig(cameras=poses, up=up))
    assert np.array(by_position.camera.c2w) == pytest.approx(np.array(c2w))
    assert (by_matrix.tag, by_matrix.camera.c2w, by_matrix.camera.fx) == ("own", c2w, 9)


@pytest.mark.parametrize("elevation", [90.0, -90.0])
def test_a_camera_at_a_pole_keeps_its_azimuth(elevation):
    at_pole, near = rig_views(Rig(elevations=(elevation, elevation * 0.999999), azimuths=(30.0,)))
    assert np.array(at_pole.camera.c2w) == pytest.approx(np.array(near.camera.c2w), abs=1e-4)
