import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forgebench.formats.dataset.patterns import fill, lies_in, root_of, suggest_patterns
from forgebench.formats.dataset.predictions import match_predictions, no_prediction_found
from forgebench.formats.mesh.read import MESH_SUFFIXES, mesh_files
from tests.formats.test_gt_meshes import touch

SHAPES = ["{obj}/mesh.obj", "{obj}/0/mesh.glb", "{obj}_textured.glb", "run/{obj}/it [5]/mesh_{obj}.ply"]
ODD_NAMES = st.text("ab1 []*?{}()+^$\\'é", min_size=1, max_size=6) | st.sampled_from(["{obj}", "{seed}", "a.b"])


@given(st.sampled_from(SHAPES), st.lists(ODD_NAMES, min_size=1, max_size=4, unique=True))
def test_any_name_is_found_at_its_own_path_and_no_other(shape, names):
    with tempfile.TemporaryDirectory(prefix="[x]*{y} ") as folder:
        paths = {name: Path(folder, name.join(shape.split("{obj}"))) for name in names}
        pattern = touch(Path(folder), *paths.values()) / shape
        assert match_predictions(pattern, names).files == paths
        assert all(fill(pattern, name) == path and lies_in(path, pattern) for name, path in paths.items())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("given_as", ["", "{obj}.glb", "{obj}"])
def test_the_pattern_that_would_match_is_offered(tmp_path, shape, given_as):
    names = ["0", "cup", "cup_1", "red [big] mug"]
    touch(tmp_path, *(shape.replace("{obj}", name) for name in names), "cup/debug.ply", "._0.glb")
    assert not match_predictions(tmp_path / given_as, names).files
    assert str(no_prediction_found(tmp_path / given_as, names)).endswith(f"try '{tmp_path / shape}'")


def test_equally_good_patterns_are_all_offered_even_with_no_names(tmp_path):
    touch(tmp_path, *(f"set/{name}/{file}" for name in "ab" for file in ("mesh.obj", "mesh.glb")))
    assert suggest_patterns(tmp_path, MESH_SUFFIXES) == [tmp_path / f"set/{{obj}}/mesh.{end}" for end in ("glb", "obj")]


def test_a_pattern_reports_strays_and_unread_formats(tmp_path):
    touch(tmp_path, "cup/m.glb", "Mug/m.GLB", "mug/m.fbx")
    assert match_predictions(tmp_path / "{obj}/m.glb", ["cup", "mug"]).unmatched == {tmp_path / "Mug/m.GLB": "mug"}
    assert match_predictions(tmp_path / "{obj}/m.fbx", ["cup", "mug"]).unsupported == {"mug": tmp_path / "mug/m.fbx"}


def test_a_pattern_holds_its_own_matches_alone():
    assert root_of("/runs/a/x_{obj}/mesh.obj") == root_of("/runs/a") == Path("/runs/a")
    assert lies_in("/runs/cup/renders/r_0.png", "/runs/{obj}/renders")
    assert not lies_in("/runs/cup/1/mesh.glb", "/runs/{obj}/0/mesh.glb")


def test_a_linked_obj_finds_the_side_files_of_its_target_though_those_are_links_to_blobs(tmp_path):
    touch(tmp_path, "blobs/1", "blobs/2", "blobs/3", "snapshot/keep", "links/keep")
    (tmp_path / "blobs/1").write_text("mtllib m.mtl\n")
    (tmp_path / "blobs/2").write_text("newmtl a\nmap_Kd t.png\n")
    for number, name in enumerate(["mesh.obj", "m.mtl", "t.png"], 1):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{number}")
    (tmp_path / "links/cup.obj").symlink_to("../snapshot/mesh.obj")
    assert mesh_files(tmp_path / "links/cup.obj")[1:] == [tmp_path / "snapshot/m.mtl", tmp_path / "snapshot/t.png"]
