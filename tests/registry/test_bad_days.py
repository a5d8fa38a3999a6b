"""Runs that are undone, copied, begun again or sharded: no false final, and no hold of an innocent study."""

import os
import shutil
from pathlib import Path

import pytest

from forgebench.jobs import Failed
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.state.cells import cell_states
from tests.registry.test_folder_truth import NAMES, causes, merge, project, scored, seen, write
from tests.support.registry_kit import drain, fresh_registry, make_dataset, make_scene, write_photo


def link(name, target):
    Path(name).unlink(missing_ok=True)
    Path(name).symlink_to(target)


def fails(job):
    return Failed("no triangles")


@pytest.mark.parametrize("scores_the_rerun", [True, False])
def test_going_back_to_a_whole_run_after_half_a_new_one_is_final(forge, tmp_path, scores_the_rerun):
    project(tmp_path)
    link("latest", "a")
    forge("add", "meshes", "fb", "4v", "a", "latest")
    write("b", NAMES[:2], "v2")
    link("latest", "b")
    assert not (scored if scores_the_rerun else seen)(tmp_path).final
    link("latest", "a")
    assert seen(tmp_path).final


def test_new_dates_on_every_file_release_no_mix(tmp_path):
    project(tmp_path)
    write(tmp_path / "a", NAMES[:2], "v2")
    scored(tmp_path)
    for path in (tmp_path / "a").iterdir():
        os.utime(path)
    assert causes(seen(tmp_path)) == ["mixed"]
    write(tmp_path / "a", NAMES[2:], "v2")
    assert scored(tmp_path).final


def test_two_unfinished_reruns_do_not_make_a_whole_one(tmp_path):
    project(tmp_path)
    for names, version in [(NAMES[:3], "v2"), (NAMES[:1], "v3"), (NAMES[3:], "v3")]:
        write(tmp_path / "a", names, version)
        state = scored(tmp_path)
    assert [hold.objects for hold in state.holds] == [NAMES[1:3]]
    write(tmp_path / "a", NAMES[1:3], "v3")
    assert scored(tmp_path).final


def test_a_failed_object_may_take_several_tries(tmp_path):
    project(tmp_path, names=NAMES[:3])
    for version, look in [("a crash", lambda root: scored(root, fails)), ("another crash", seen), ("v1", scored)]:
        write(tmp_path / "a", ["pot"], version)
        state = look(tmp_path)
    assert state.final


def test_replacing_a_copy_of_the_gt_is_no_rerun(tmp_path):
    project(tmp_path, names=NAMES[:3])
    shutil.copyfile(tmp_path / "exp/gt/pot/canon.glb", tmp_path / "a/pot.glb")
    assert causes(scored(tmp_path)) == ["is_gt"]
    write(tmp_path / "a", ["pot"], "v1")
    assert scored(tmp_path).final


@pytest.mark.parametrize("merges_between", [True, False])
def test_shards_that_are_all_made_again_join_again(tmp_path, merges_between):
    ours, theirs = project(tmp_path / "ours", names=NAMES[:2]), project(tmp_path / "theirs", names=NAMES[2:])
    merge(ours, theirs)
    write(ours / "a", NAMES[:2], "v2")
    if merges_between:
        merge(ours, theirs)
    assert not scored(ours).final
    write(theirs / "a", NAMES[2:], "v2")
    scored(theirs)
    merge(ours, theirs)
    assert seen(ours).final


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_registry_in_a_subfolder_follows_its_project(tmp_path, carry):
    old, new = tmp_path / "old", tmp_path / "new"
    write(old / "a", NAMES, "v1")
    (old / "results").mkdir()
    with fresh_registry(old / "results/forge.db") as registry:
        add_dataset(registry, "fb", **make_dataset(old, NAMES))
        add_meshes(registry, "fb", "4v", "a", old / "a")
        drain(registry)
    carry(old, new)
    assert seen(new / "results").final
    write(new / "a", NAMES, "v2")
    assert seen(new / "results").stale == NAMES


@pytest.mark.parametrize(("before", "after"), [("{obj}/mesh.glb", "{obj}/mesh.ply"), ("{obj}.glb", "{obj}.fbx")])
def test_a_run_that_is_made_again_in_a_format_that_is_passed_over_is_held(forge, tmp_path, before, after):
    project(tmp_path, before)
    shutil.rmtree("a")
    write("a", NAMES, "v2", after)
    assert after.replace("{obj}", "cup") in forge("table", "fb", "4v", code=1).out


def test_by_products_that_outlast_their_meshes_hold_nothing(tmp_path):
    write(tmp_path / "a", NAMES, "splats", "{obj}/mesh.ply")
    project(tmp_path, "{obj}/mesh.glb")
    for name in NAMES:
        (tmp_path / "a" / name / "mesh.glb").unlink()
    assert seen(tmp_path).final


@pytest.mark.parametrize("source", [{"exp": Path("data/exp")}, {"gt": "data/exp/gt/{obj}/canon.glb"}])
@pytest.mark.parametrize(
    ("names", "count"), [(NAMES, "4"), ([*NAMES, "urn"], "pending 4/5"), (NAMES[:3], "pending 0/4")]
)
def test_a_link_to_a_dataset_that_is_pointed_elsewhere_is_followed(forge, tmp_path, source, names, count):
    make_dataset("first", NAMES, "toys300")
    make_dataset("second", names, "toys300")
    link("data", "first")
    write("a", NAMES, "v1")
    with fresh_registry(tmp_path / "forge.db") as registry:
        add_dataset(registry, "fb", protocol="general", **source)
        add_meshes(registry, "fb", "4v", "a", Path("a"), "none")
        drain(registry)
    link("data", "second")
    assert seen(tmp_path).count == count


@pytest.mark.parametrize("change", ["edited", "absent"])
def test_a_link_to_scenes_that_is_pointed_elsewhere_is_followed(forge, tmp_path, change):
    for root in ("first", "second"):
        make_scene(Path(root, "lego"))
    photo = Path("second/lego/test/r_1.png")
    photo.unlink() if change == "absent" else write_photo(photo, 200)
    link("data", "first")
    shutil.copytree("first/lego/test", "renders/lego")
    with fresh_registry(tmp_path / "forge.db") as registry:
        add_dataset(registry, "nerf", Path("data"))
        add_meshes(registry, "nerf", "full", "a", Path("renders"))
        drain(registry)
        assert cell_states(registry)[0].final
    link("data", "second")
    with open_registry(tmp_path / "forge.db") as registry:
        (state,) = cell_states(registry)
    assert (state.held if change == "absent" else state.stale) == ["lego"]
