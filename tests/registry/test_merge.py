"""`forge merge`: by content hash, repeatable, and never mixing protocols or runs."""

import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from forgebench.jobs import Placed, PlaceJob
from forgebench.registry.catalog import get_cell
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.exclusions import exclude_objects
from forgebench.registry.ingest.imported import load_imported, store_imported
from forgebench.registry.ingest.runs import add_meshes, remove_cell, start_run
from forgebench.registry.merge.run import merge_registry
from forgebench.registry.state.history import cell_conflicts, cell_provenance
from forgebench.registry.state.results import view_results
from tests.support.registry_kit import (
    NAMES,
    PROVENANCE,
    drain,
    fake_outcome,
    fresh_registry,
    make_dataset,
    make_meshes,
    make_scene,
    query,
    registry_fixture,  # noqa: F401
    state_of,
    write_photo,
)


@pytest.fixture
def other(tmp_path):
    """A second server, with its own copy of the dataset, registered in another order."""
    with fresh_registry(tmp_path / "server2.db") as opened:
        add_dataset(opened, "fb", **make_dataset(tmp_path / "server2", ["mug"]))
        add_dataset(opened, "fb", **make_dataset(tmp_path / "server2"))
        yield opened


def results(registry, method="a"):
    return view_results(registry, state_of(registry, method))


def merge_twice(ours, theirs):
    def dump():
        with closing(sqlite3.connect(ours.path)) as db:
            return sorted(db.iterdump())

    merged, before = merge_registry(ours, theirs), dump()
    again = merge_registry(ours, theirs)
    assert (again.n_scores, again.conflicts, dump()) == (0, merged.conflicts, before)
    return merged


def test_merging_into_an_empty_registry_carries_everything(registry, tmp_path, forge):
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a", "align", note="seed 42")
    add_meshes(registry, "fb", "4v", "gt", None)
    exclude_objects(registry, "fb", {"mug": "frame offset"})
    store_imported(registry, "fb", "4v", "a", "original", {"mug": {}}, [])
    drain(registry)
    assert forge("merge", "forge.db", "--db", "new.db").out == "6 object scores merged, 0 conflicts\n"
    assert forge("status", "--json", "--db", "new.db").out == forge("status", "--json").out
    with open_registry(tmp_path / "new.db") as new:
        assert results(new) == results(registry) and load_imported(new) == load_imported(registry)
        assert cell_provenance(new, state_of(new)) == [vars(PROVENANCE)]
    assert "is the registry in use" in forge("merge", "forge.db", code=2).err


def test_image_folders_are_carried_too(forge, tmp_path):
    for name in ("chair", "lego"):
        make_scene(tmp_path / "nerf" / name)
        for index in range(3):
            write_photo(tmp_path / "images" / name / f"r_{index}.png", 100 + index)
    forge("add", "dataset", "nerf", "--exp", "nerf")
    forge("add", "meshes", "nerf", "nvs", "m", "images")
    with open_registry("forge.db", "write") as registry:
        drain(registry)
    forge("merge", "forge.db", "--db", "new.db")
    for command in (["table", "nerf", "nvs"], ["show", "nerf", "nvs", "m", "lego"]):
        assert forge(*command, "--json", "--db", "new.db").out == forge(*command, "--json").out


def test_scores_of_a_cell_that_was_removed_here_are_pointed_out(registry, other, tmp_path):
    add_meshes(other, "fb", "4v", "a", make_meshes(tmp_path / "server2/a"))
    drain(other)
    remove_cell(registry, get_cell(registry, "fb", "4v", "a"))
    (note,) = merge_twice(registry, other).notes
    assert note.startswith("fb 4v a was removed here")
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a")
    assert results(registry) == results(other)


def test_a_mistyped_file_is_not_blamed_on_db(forge):
    assert "--db" not in forge("merge", "sever2.db", code=2).err


def test_shards_of_one_run_are_joined_and_survive_a_repeated_add(registry, other, tmp_path):
    add_meshes(registry, "fb", "4v", "b", make_meshes(tmp_path / "b", NAMES[:2]))
    add_meshes(other, "fb", "4v", "b", make_meshes(tmp_path / "server2/b", NAMES[2:]))
    drain(registry)
    drain(other)
    expected = results(registry, "b") | results(other, "b")
    shutil.rmtree(tmp_path / "server2")
    assert merge_twice(registry, other).conflicts == []
    add_meshes(registry, "fb", "4v", "b", tmp_path / "b")
    assert state_of(registry, "b").final and results(registry, "b") == expected


@pytest.mark.parametrize("theirs_is_later", [False, True])
def test_the_last_complete_row_wins_and_the_conflict_is_listed(registry, other, tmp_path, theirs_is_later):
    def shifted(job):
        scores = fake_outcome(job)
        if job.object_name == "mug":
            scores.views["front"]["psnr"] += 0.5
        return scores

    add_meshes(other, "fb", "4v", "a", make_meshes(tmp_path / "server2/a"))
    earlier, later = (registry, other) if theirs_is_later else (other, registry)
    drain(earlier)
    drain(later, score=shifted)
    expected = results(later)
    (conflict,) = merge_twice(registry, other).conflicts
    assert conflict.startswith("fb 4v a mug: psnr differs by 0.5") and results(registry) == expected
    assert [each["object"] for each in cell_conflicts(registry, get_cell(registry, "fb", "4v", "a"))] == ["mug"]
    values = "result JOIN result_value ON result_id = id GROUP BY score_id, metric_id, view_id"
    assert len(query(registry, f"SELECT DISTINCT score_id FROM {values} HAVING min(value) < max(value)")) == 1


def test_a_placement_made_twice_keeps_its_own_score(registry, other, tmp_path):
    def nudged(job):
        outcome = fake_outcome(job)
        return Placed(((1, 0, 0, 7), *outcome.transform[1:])) if isinstance(job, PlaceJob) else outcome

    for each, score in ((registry, fake_outcome), (other, nudged)):
        add_meshes(each, "fb", "4v", "a", tmp_path / "a", "align")
        drain(each, score=score)
    assert len(merge_twice(registry, other).conflicts) == 3
    assert state_of(registry).final and results(registry) == results(other)


def test_two_runs_never_complete_each_other(registry, other, tmp_path):
    drain(registry)
    add_meshes(other, "fb", "4v", "a", make_meshes(tmp_path / "server2/newer", NAMES[:2]))
    drain(other)
    assert len(merge_twice(registry, other).conflicts) == 2
    assert state_of(registry).missing == ["mug"] and results(registry) == results(other)


def test_an_old_backup_does_not_fill_a_new_run(registry, tmp_path):
    drain(registry)
    with open_registry(registry.backup()) as backup:
        start_run(registry, get_cell(registry, "fb", "4v", "a"), tmp_path / "new", "none", "driver")
        merge_twice(registry, backup)
    assert state_of(registry).missing == list(NAMES)


def test_another_protocol_or_another_gt_never_counts(registry, other, tmp_path):
    add_dataset(other, "fb", tmp_path / "server2/exp", overrides=["antialias=off"])
    add_meshes(other, "fb", "4v", "a", make_meshes(tmp_path / "server2/a"))
    (tmp_path / "server2/exp/gt/mug/canon.glb").write_text("another GT")
    drain(other)
    notes = merge_twice(registry, other).notes
    assert "kept apart" in notes[0] and "have other files: mug" in notes[1]
    assert state_of(registry).scored == []
    assert state_of(registry, overrides=["antialias=off"]).scored == ["cup_1", "cup_1_b"]


@pytest.mark.parametrize("method", ["a", "only_there"])
def test_a_copys_score_does_not_undo_an_overwrite_on_the_same_disk(registry, tmp_path, method):
    with open_registry(registry.backup(), "write") as copy:
        add_meshes(copy, "fb", "4v", method, tmp_path / "a")
        drain(copy)
        time.sleep(0.02)  # file times advance in ticks
        (tmp_path / "a/mug.glb").write_text("made again")
        merge_registry(registry, copy)
    assert (state_of(registry, method).held, state_of(registry, method).scored) == (["cup_1", "cup_1_b"], [])
