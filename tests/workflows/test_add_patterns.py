"""`{obj}` patterns in `forge add`, and what is said of a source that matches nothing."""

import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.registry_kit import NAMES, drain, make_scene, registry_fixture, state_of, write_photo  # noqa: F401
from tests.workflows.test_eval import write

SHAPES = ["outputs/{obj}/mesh.obj", "outputs/{obj}/0/mesh.glb", "outputs/{obj}_textured.glb"]


@pytest.mark.parametrize("pattern", SHAPES)
def test_a_folder_that_matches_nothing_offers_the_pattern_and_changes_no_cell(forge, registry, pattern):
    write(pattern, NAMES)
    drain(registry)
    offered = shlex.split(forge("add", "meshes", "fb", "4v", "a", "outputs", code=2).err.partition("try ")[2])
    assert offered == [pattern] and state_of(registry).final
    assert "3 of 3" in forge("add", "meshes", "fb", "4v", "b", pattern, "--place", "none").out
    drain(registry)
    assert state_of(registry, "b").final


def test_a_patterns_run_loses_a_deleted_mesh_and_survives_a_move(forge, registry):
    write(SHAPES[0], NAMES)
    forge("add", "meshes", "fb", "4v", "a", SHAPES[0], "--place", "none")
    drain(registry)
    shutil.move("outputs", "moved")
    assert "0 new or changed" in forge("add", "meshes", "fb", "4v", "a", "moved/{obj}/mesh.obj").out
    assert state_of(registry).final
    shutil.rmtree("moved/mug")
    forge("add", "meshes", "fb", "4v", "a", "moved/{obj}/mesh.obj")
    assert state_of(registry).missing == ["mug"]


def test_a_study_awaits_meshes_to_come_and_refuses_a_wrong_folder(forge, registry):
    write("runs/{obj}/x.glb", NAMES)
    study = '[[cells]]\ndataset = "fb"\nsetting = "4v"\nmethod = ["x", "y"]\nmeshes = "runs/{obj}/{method}.glb"\n'
    Path("study.toml").write_text(study)
    assert [line.split(": ")[1][:6] for line in forge("add", "study", "study.toml").out.splitlines()] == [
        "3 of 3",
        "0 of 3",
    ]
    write(SHAPES[1], NAMES)
    Path("study.toml").write_text('[[cells]]\ndataset = "fb"\nsetting = "4v"\nmethod = "z"\nmeshes = "outputs"\n')
    assert f"{SHAPES[1]}'" in forge("add", "study", "study.toml", code=2).err
    assert len(state_of(registry, "z").missing) == 3


def test_a_pattern_finds_each_scenes_images(forge, tmp_path):
    for scene in ("chair", "lego"):
        make_scene(tmp_path / "scenes" / scene)
        for index in range(3):
            write_photo(tmp_path / f"out/{scene}/ours_30000/renders/{index:05d}.png", 100 + index)
    forge("add", "dataset", "s", "--exp", "scenes")
    assert "2 of 2" in forge("add", "meshes", "s", "30k", "gs", "out/{obj}/ours_30000/renders").out
