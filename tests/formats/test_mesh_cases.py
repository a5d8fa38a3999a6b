"""Every file in ../shared/mesh-cases, against the answers that come with it."""

import json

import numpy as np
import pytest

from forgebench.errors import InputError
from forgebench.evaluator.render.mesh import render_views
from forgebench.formats.dataset.rig import look_at
from forgebench.formats.hashing import bundle_sha256, sha256_file
from forgebench.formats.mesh.read import mesh_files, read_mesh
from forgebench.jobs import Camera
from tests.conftest import SHARED
from tests.support.mesh_files import area, colour_at, face_normals, locate

FOLDER = SHARED / "mesh-cases"
EXPECTED = json.loads((FOLDER / "expected.json").read_text()) if FOLDER.is_dir() else {"cases": []}
NOT_DECODED = ("gltf/texture_ktx2.glb",)
REFUSED = [case for case in EXPECTED["cases"] if case["outcome"] == "refuse" or case["file"] in NOT_DECODED]
LOADED = [case for case in EXPECTED["cases"] if case not in REFUSED]
COLOURED = [case for case in LOADED if case["has_colour"]]
CAUSE_WORDS = {"non_finite": "non-finite", "unreadable_texture": "unreadable image", "missing_uv": "missing UV"}


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case["file"] for case in cases])


def tolerance(case, name):
    return case.get(name, EXPECTED[name])


def test_every_case_is_here(shared):
    assert (len(LOADED), len(REFUSED)) == (90, 25)


@each(LOADED)
def test_geometry_hash_and_flags(case):
    path = FOLDER / case["file"]
    mesh = read_mesh(path)
    vertices, faces = mesh.geometry()
    assert len(faces) == case["triangles"]
    bounds = [vertices.min(0), vertices.max(0)]
    np.testing.assert_allclose(bounds, case["bounds"], rtol=0, atol=tolerance(case, "position_tolerance"))
    assert area(mesh) == pytest.approx(case["area"], rel=tolerance(case, "area_relative_tolerance"))
    if "normal" in case:
        normals = face_normals(mesh)
        assert normals @ case["normal"] == pytest.approx(np.linalg.norm(normals, axis=1))
    assert ("no_colour" not in mesh.flags) == case["has_colour"]
    assert ("grey_factor_ignored" in mesh.flags) == any("rgb_texture_only" in p for p in case.get("probes", []))
    assert mesh.sha256 == bundle_sha256([sha256_file(file) for file in mesh_files(path)])
    for part in mesh.parts:
        assert (part.vertices.dtype, part.faces.dtype) == (np.float32, np.int32)
        assert all(array.flags.writeable and array.flags.c_contiguous for array in (part.vertices, part.faces))


@each(COLOURED)
def test_colour(case):
    mesh = read_mesh(FOLDER / case["file"])
    for probe in case["probes"]:
        expected = probe.get("rgb_texture_only", probe["rgb"])
        assert colour_at(mesh, probe["point"]) == pytest.approx(expected, abs=tolerance(case, "colour_tolerance"))


@each(REFUSED)
def test_refusal_names_the_file_and_the_cause(case):
    path = FOLDER / case["file"]
    with pytest.raises(InputError) as refusal:
        read_mesh(path)
    file, _, cause = str(refusal.value).partition(": ")
    assert file == str(path)
    assert CAUSE_WORDS.get(case["cause"], case["cause"].replace("_", " ")) in cause
    assert case.get("names", "") in cause
    assert mesh_files(path)[0] == path


@each(COLOURED)
def test_colour_through_the_renderer(case):
    mesh = read_mesh(FOLDER / case["file"])
    cameras = []
    for probe in case["probes"]:
        part, face, _ = locate(mesh, probe["point"])
        a, b, c = part.vertices[face]
        normal = np.cross(b - a, c - a)
        c2w = look_at(probe["point"] + 0.02 * normal / np.linalg.norm(normal), probe["point"])
        cameras.append(Camera(10, 10, 1.5, 1.5, c2w, (3, 3), (0, 3, 0, 3)))
    for probe, image in zip(case["probes"], render_views(mesh, cameras, "cpu", antialias=False), strict=True):
        expected = [*probe.get("rgb_texture_only", probe["rgb"]), 255]
        assert (image[1, 1] * 255).tolist() == pytest.approx(expected, abs=tolerance(case, "colour_tolerance"))
