"""Where a run's folder is present and holds predictions, it is the truth, and two runs never make up one mean."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from forgebench.jobs import Failed
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.merge.run import merge_registry
from tests.support.registry_kit import drain, fake_outcome, fresh_registry, make_dataset, state_of

NAMES = ["cup", "jug", "mug", "pot"]
SOURCES = ["{obj}.glb", "{obj}/mesh.glb"]
_dates = count(1_700_000_000)


def write(folder, names, version, layout="{obj}.glb"):
    """Each file gets a later date than the last, whatever the file system's tick."""
    for name in names:
        path = Path(folder, layout.replace("{obj}", name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{name} by {version}")
        os.utime(path, (date := next(_dates), date))


def source(folder, layout):
    return Path(folder, layout) if "/" in layout else Path(folder)


def project(root, layout="{obj}.glb", names=NAMES, **options):
    """Make a registry in `root` whose cell `fb 4v a` is scored, from the folder `a` beside it."""
    root.mkdir(exist_ok=True)
    write(root / "a", names, "v1", layout)
    with fresh_registry(root / "forge.db") as registry:
        add_dataset(registry, "fb", **make_dataset(root, NAMES))
        add_meshes(registry, "fb", "4v", "a", source(root / "a", layout), **options)
        drain(registry)
    return root


def scored(root, score=fake_outcome):
    with open_registry(root / "forge.db", "write") as registry:
        drain(registry, score=score)
        return state_of(registry)


def seen(root):
    with open_registry(root / "forge.db") as registry:
        return state_of(registry)


def causes(state):
    return [hold.cause for hold in state.holds]


def merge(root, other):
    with open_registry(root / "forge.db", "write") as ours, open_registry(other / "forge.db") as theirs:
        return merge_registry(ours, theirs)


@pytest.mark.parametrize("layout", SOURCES)
def test_a_link_that_is_pointed_elsewhere_is_followed(forge, tmp_path, layout):
    project(tmp_path, layout)
    Path("latest").symlink_to("a")
    forge("add", "meshes", "fb", "4v", "a", source("latest", layout))
    write("b", NAMES[:3], "v2", layout)
    Path("latest").unlink()
    Path("latest").symlink_to("b")
    forge("table", "fb", "4v", code=1)
    assert (seen(tmp_path).stale, seen(tmp_path).missing) == (NAMES[:3], ["pot"])
    write("b", ["pot"], "v2", layout)
    assert scored(tmp_path).final


@pytest.mark.parametrize(
    ("carry", "layout", "has_home"),
    [
        (shutil.move, SOURCES[0], True),
        (shutil.move, SOURCES[1], False),
        (shutil.copytree, SOURCES[1], True),
        (shutil.copytree, SOURCES[0], False),
    ],
)
def test_paths_beside_the_registry_follow_it(tmp_path, carry, layout, has_home):
    old, new = project(tmp_path / "old", layout), tmp_path / "new"
    if not has_home:  # as in a registry that 0.1 wrote
        with closing(sqlite3.connect(old / "forge.db")) as db, db:
            db.execute("DELETE FROM home")
    carry(old, new)
    write(new / "a", NAMES, "v2", layout)
    assert seen(new).stale == NAMES and scored(new).final
    (new / "exp/gt/mug/canon.glb").write_text("another GT")
    assert seen(new).stale == ["mug"]


def test_a_copy_with_fresh_dates_does_not_pass_for_a_rerun(tmp_path):
    shutil.copytree(project(tmp_path / "old"), new := tmp_path / "new", copy_function=shutil.copyfile)
    write(new / "a", NAMES[:2], "v2")
    assert causes(scored(new)) == ["mixed"]


def test_a_registry_that_is_moved_alone_still_watches_its_data(tmp_path):
    project(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    shutil.move(tmp_path / "forge.db", tmp_path / "elsewhere")
    write(tmp_path / "a", NAMES, "v2")
    with open_registry(tmp_path / "elsewhere/forge.db", "write") as registry:
        assert state_of(registry).stale == NAMES


def test_a_run_that_is_made_again_in_another_format_replaces_the_old_one(forge, tmp_path):
    project(tmp_path)
    write("a", NAMES, "v2", "{obj}.stl")
    assert "cup.glb and cup.stl" in forge("status").out and causes(seen(tmp_path)) == ["unclear_files"]
    for name in NAMES:
        Path(f"a/{name}.glb").unlink()
    assert seen(tmp_path).stale == NAMES and scored(tmp_path).final


@pytest.mark.parametrize("layout", SOURCES)
def test_a_deleted_mesh_is_missing_until_it_is_restored_and_a_gone_folder_is_said_to_be(forge, tmp_path, layout):
    project(tmp_path, layout)
    mug = Path("a", layout.replace("{obj}", "mug"))
    mug.rename("aside")
    assert seen(tmp_path).missing == ["mug"]
    Path("aside").rename(mug)
    assert "gone" not in forge("table", "fb", "4v").out
    shutil.rmtree("a")
    assert "gone or empty" in forge("table", "fb", "4v", "--latex").out
    Path("a").mkdir()
    assert "gone or empty" in forge("table", "fb", "4v", "--csv").out


@pytest.mark.parametrize("layout", SOURCES)
def test_half_a_rerun_is_held_until_it_is_accepted_and_is_then_counted(forge, tmp_path, layout):
    project(tmp_path, layout)
    write("a", NAMES[:2], "v2", layout)
    forge("add", "meshes", "fb", "4v", "a", source("a", layout), "--place", "align")
    assert scored(tmp_path).held == NAMES
    table = json.loads(forge("table", "fb", "4v", "--json", "--partial", code=1).out)
    assert table["rows"][0]["means"] is None and "mixed" in " ".join(table["notes"])
    forge("add", "meshes", "fb", "4v", "a", source("a", layout), "--top-up")
    assert "2 replaced" in forge("table", "fb", "4v", "--md").out
    write("a", NAMES, "v3", layout)
    assert scored(tmp_path).final and "replaced" not in forge("table", "fb", "4v").out


@pytest.mark.parametrize("rest", ["v2", "v1"])
def test_a_rerun_that_is_finished_is_final_even_where_it_wrote_the_same_bytes(tmp_path, rest):
    project(tmp_path)
    for name, version in zip(NAMES, ["v2", "v2", rest, rest], strict=True):
        write(tmp_path / "a", [name], version)
        assert scored(tmp_path).final == (name == "pot")


def test_a_mix_survives_a_move_and_a_merge_and_a_mesh_that_is_put_back(tmp_path):
    root, other = project(tmp_path / "ours"), tmp_path / "other"
    write(root / "a", NAMES[:3], "v2")
    (root / "a/pot.glb").rename(root / "pot.glb")
    assert scored(root).missing == ["pot"]
    (root / "pot.glb").rename(root / "a/pot.glb")
    assert causes(seen(root)) == ["mixed"]
    with open_registry(root / "forge.db", "write") as registry:
        add_meshes(registry, "fb", "4v", "a", shutil.copytree(root / "a", root / "b", copy_function=shutil.copyfile))
    assert causes(seen(root)) == ["mixed"]
    open_registry(other / "forge.db", "create").close()
    merge(other, root)
    assert causes(seen(other)) == ["mixed"]


def test_mending_a_failed_mesh_or_finishing_a_half_written_one_is_no_rerun(tmp_path):
    project(tmp_path, names=NAMES[:2])
    write(tmp_path / "a", ["mug"], "a crash")
    assert scored(tmp_path, lambda job: Failed("no triangles")).failed == ["mug"]
    write(tmp_path / "a", ["pot"], "v")
    assert seen(tmp_path).pending == ["pot"]
    write(tmp_path / "a", ["mug", "pot"], "v1")
    assert scored(tmp_path).final


def test_a_copy_of_the_gt_is_held(forge, tmp_path):
    project(tmp_path, names=NAMES[:3])
    shutil.copyfile("exp/gt/pot/canon.glb", "a/pot.glb")
    assert scored(tmp_path).held == ["pot"]
    assert "copy of the GT" in forge("table", "fb", "4v", code=1).out


def test_an_edited_index_or_list_is_followed_unless_it_would_drop_something(forge, tmp_path):
    project(tmp_path)
    index = json.loads(Path("index.json").read_text())
    index["mug"][1]["vis"] = 0.8
    Path("index.json").write_text(json.dumps(index))
    assert seen(tmp_path).pending == ["mug"]
    Path("bad.txt").write_text("mug offset\n")
    forge("add", "dataset", "fb", "--exclude", "bad.txt")
    Path("bad.txt").write_text("mug offset\npot offset\n")
    assert scored(tmp_path).count == "2 (+2 excluded)"
    Path("bad.txt").write_text("mug offset\n")
    assert "bad.txt was edited" in forge("table", "fb", "4v", code=1).out
    forge("add", "dataset", "fb")
    forge("table", "fb", "4v")


def test_shards_with_different_notes_are_not_joined(tmp_path):
    ours = project(tmp_path / "ours", names=NAMES[:2], note="seed 0")
    notes = merge(ours, project(tmp_path / "theirs", names=NAMES[2:], note="seed 1")).notes
    assert "notes differ" in notes[0] and len(seen(ours).missing) == 2


@pytest.mark.parametrize("merged_first", [True, False])
def test_a_shards_old_meshes_do_not_complete_a_run_that_was_made_again(tmp_path, merged_first):
    ours, theirs = project(tmp_path / "ours", names=NAMES[:2]), project(tmp_path / "theirs", names=NAMES[2:])
    if merged_first:
        merge(ours, theirs)
        assert seen(ours).final
    write(ours / "a", NAMES[:2], "v2")
    scored(ours)
    merge(ours, theirs)
    assert seen(ours).missing == NAMES[2:]


def test_merge_says_when_two_names_have_one_fingerprint(tmp_path):
    ours, theirs = project(tmp_path / "ours"), tmp_path / "theirs"
    with open_registry(theirs / "forge.db", "create") as registry:
        add_dataset(registry, "same", **make_dataset(theirs, NAMES))
    (note,) = merge(ours, theirs).notes
    assert "fb and same" in note and seen(ours).dataset_summary.fingerprint in note
