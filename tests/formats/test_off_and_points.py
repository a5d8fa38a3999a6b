"""OFF meshes and point clouds."""

import numpy as np
import pytest
import trimesh

from forgebench.errors import InputError
from forgebench.formats.mesh.points import is_point_cloud, read_points
from forgebench.formats.mesh.read import read_mesh
from tests.support.mesh_files import SQUARE, TOP_LEFT, area, colour_at

POINTS = np.array([[0.5, -1.25, 2], [1, 0, 0.125], [3, 2, 1]])
NORMALS, COLOURS = np.array([[0, 0, -1], [0.6, 0.8, 0], [1, 0, 0]]), np.array([[255, 0, 51], [0, 102, 0], [9, 9, 9]])


def corners(more=""):
    return "".join(f"{x} {y} {z}{more}\n" for x, y, z in SQUARE)


def table(*columns, delimiter=" "):
    return "".join(delimiter.join(f"{value:g}" for value in row) + "\n" for row in np.hstack(columns))


def written(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    ("text", "colour"),
    [
        (f"OFF\n4 1 0\n{corners()}4 0 1 2 3\n", None),
        (f"OFF4 2 0\n{corners()}3 0 1 2\n3 0 2 3", None),
        (f"\ufeff# a square\nOFF\n\n# sizes\n4 1 4\n{corners()}4 0 1 2 3 # one face\n\n".replace("\n", "\r\n"), None),
        (f"COFF\n4 1 0\n{corners(' 255 51 0 255')}4 0 1 2 3\n", (255, 51, 0)),
        (f"CNOFF\n4 1 0\n{corners(' 0 0 1 1 0.2 0 1')}4 0 1 2 3\n", (255, 51, 0)),
        (f"OFF\n4 2 0\n{corners()}3 0 1 2 0 0 255\n3 0 2 3 255 51 0\n", (255, 51, 0)),
    ],
)
def test_off(tmp_path, text, colour):
    mesh = read_mesh(written(tmp_path / "a.off", text))
    assert area(mesh) == 1
    assert "no_colour" in mesh.flags if colour is None else colour_at(mesh, TOP_LEFT) == pytest.approx(colour, abs=0.1)


def test_off_as_trimesh_writes_it(tmp_path):
    (shape := trimesh.creation.icosphere(2)).export(tmp_path / "a.off")
    vertices, faces = read_mesh(tmp_path / "a.off").geometry()
    np.testing.assert_allclose(vertices[faces], shape.triangles, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"OFF\n4 2 0\n{corners()}3 0 1 2\n", "truncated"),
        (f"OFF\n4 1 0\n{corners()}3 0 1", "too few numbers"),
        (f"OFF\n4 1 0\n{corners()}3 0 1 4\n", "index out of range"),
        (f"OFF\n4 0 0\n{corners()}", "no triangles"),
        ("OFF\n1e30 nan 0\n", "malformed"),
        ("OFF BINARY\n", "binary OFF"),
        ("solid\n", "not a mesh"),
    ],
)
def test_a_bad_off_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"a\.off: .*{cause}"):
        read_mesh(written(tmp_path / "a.off", text))


@pytest.mark.parametrize(
    "text",
    [
        table(POINTS, NORMALS, COLOURS),
        "\ufeff# a scan\n3\n" + table(POINTS, COLOURS / 255, NORMALS, delimiter="\t").replace("\n", "\r\n"),
        "//X,Y,Z,R,G,B,Nx,Ny,Nz\n" + table(POINTS, COLOURS, NORMALS, delimiter=","),
        ",x,y,z,red,green,blue,nx,ny,nz\n" + table(POINTS[:, :1] * 0, POINTS, COLOURS, NORMALS, delimiter=","),
        table(POINTS, NORMALS, COLOURS, delimiter=";").replace(".", ","),
        table(POINTS, NORMALS, COLOURS, delimiter=", "),
    ],
)
def test_points_as_text(tmp_path, text):
    cloud = read_points(written(tmp_path / "a.xyz", text))
    np.testing.assert_allclose(
        [cloud.points, cloud.normals, cloud.colours], [POINTS, NORMALS, COLOURS / 255], atol=1e-6
    )


@pytest.mark.parametrize("layout", [np.array, np.transpose, np.float32, lambda points: points[None]])
def test_points_as_an_array(tmp_path, layout):
    points = np.tile(POINTS, (4, 1))
    np.save(tmp_path / "a.npy", layout(points))
    cloud = read_points(tmp_path / "a.npy")
    assert (cloud.points.tolist(), cloud.normals, cloud.colours) == (points.tolist(), None, None)


def test_a_ply_with_no_faces_and_no_splats_is_a_point_cloud(shared, tmp_path):
    trimesh.PointCloud(POINTS, COLOURS.astype(np.uint8)).export(path := tmp_path / "a.ply")
    cloud = read_points(path)
    np.testing.assert_allclose([cloud.points, cloud.colours], [POINTS, COLOURS / 255], atol=1e-6)
    others = [shared / "real-cases" / name for name in ("nan_splat.ply", "colour_twice.ply", "emissive.glb")]
    assert [is_point_cloud(each) for each in (path, *others)] == [True, False, False, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2 3\n4 5", "point 2 has 2 numbers"),
        ("3\n1 2 3\n4 5 6\n", "declares 3 points"),
        ("1 2 3\n4 5 nan\n", "non-finite points"),
        ("1 2\n4 5\n", "2 columns"),
        ("1 2 3\n1 2 3\n", "no extent"),
        ("", "no extent"),
        ("1,2,3\n#N/A,5,6\n7,8,9\n", "#N/A stands"),
        ("C 1 2 3\n", "stands where a number should"),
    ],
)
def test_bad_points_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"a\.xyz: .*{cause}"):
        read_points(written(tmp_path / "a.xyz", text))
