"""A cell is one run, however its folders are moved, shared, topped up or awaited."""

import json
import shutil

from forgebench.jobs import Failed
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.merge.run import merge_registry
from forgebench.registry.queue.commands import queue_work
from tests.support.registry_kit import (
    NAMES,
    drain,
    make_dataset,
    make_meshes,
    registry_fixture,  # noqa: F401
    state_of,
    write_photo,
)

STUDY = '[[cells]]\ndataset = "fb"\nsetting = "4v"\nmethod = "a"\nmeshes = "{}"'


def folders_behind(state):
    return [each.artifact and each.artifact.path.split("/")[-2] for each in state.objects.values()]


def test_a_top_up_shows_in_the_table_and_its_folder_added_alone_replaces_the_run(registry, tmp_path):
    (tmp_path / "a/mug.glb").unlink()
    add_meshes(registry, "fb", "4v", "a", make_meshes(tmp_path / "b"), top_up=True)
    assert (folders_behind(state_of(registry)), state_of(registry).cell.source) == (["a", "a", "b"], "none; topped up")
    add_meshes(registry, "fb", "4v", "a", tmp_path / "b")
    assert (folders_behind(state_of(registry)), state_of(registry).cell.source) == (["b", "b", "b"], "none")


def test_a_refilled_folder_is_not_completed_by_its_past_in_a_cell_that_shares_it(registry, tmp_path):
    add_meshes(registry, "fb", "4v", "aligned", tmp_path / "a", "align")
    drain(registry)
    shutil.rmtree(tmp_path / "a")
    add_meshes(registry, "fb", "4v", "a", make_meshes(tmp_path / "a", NAMES[:2], "second try"))
    drain(registry)
    assert state_of(registry, "aligned").missing == ["mug"]


def test_a_moved_run_keeps_its_options_and_another_run_does_not_get_them(registry, tmp_path):
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a", "align", note="seed 0")
    drain(registry)
    add_meshes(registry, "fb", "4v", "a", shutil.move(tmp_path / "a", tmp_path / "moved"))
    assert (drain(registry), state_of(registry).final, state_of(registry).cell.source) == ([], True, "align; seed 0")
    add_meshes(registry, "fb", "4v", "a", make_meshes(tmp_path / "b"))
    assert state_of(registry).cell.source == "none"


def test_a_merged_shard_follows_its_run_when_it_moves_and_never_joins_another(registry, tmp_path):
    with open_registry(registry.backup(), "write") as other:
        add_meshes(other, "fb", "4v", "a", make_meshes(tmp_path / "there", ["mug"], "a"))
        drain(other)
        shutil.rmtree(tmp_path / "there")
        (tmp_path / "a/mug.glb").unlink()
        with registry.writing() as db:
            db.execute("UPDATE run SET created = 1")  # the two servers began their runs apart
        add_meshes(registry, "fb", "4v", "a", tmp_path / "a")
        drain(registry)
        merge_registry(registry, other)
    add_meshes(registry, "fb", "4v", "a", shutil.move(tmp_path / "a", tmp_path / "moved"))
    assert state_of(registry).final
    add_meshes(registry, "fb", "4v", "a", make_meshes(tmp_path / "b", NAMES[:2]))
    assert state_of(registry).missing == ["mug"]


def test_a_study_that_names_a_folder_still_to_come_withdraws_the_old_numbers_and_awaits_it(forge, registry, tmp_path):
    drain(registry)
    (tmp_path / "forge.toml").write_text(STUDY.format("next"))
    assert "next does not exist" in forge("add", "study", "forge.toml").err
    assert state_of(registry).count == "pending 0/3"
    make_meshes(tmp_path / "next")
    queue_work(registry)
    assert len(drain(registry)) == 3 and state_of(registry).final


def test_a_study_leaves_a_cell_alone_on_a_machine_that_lacks_its_meshes(forge, registry, tmp_path):
    drain(registry)
    shutil.rmtree(tmp_path / "a")
    (tmp_path / "forge.toml").write_text(STUDY.format("elsewhere"))
    forge("add", "study", "forge.toml")
    assert state_of(registry).final


def test_a_failed_mesh_is_tried_again_once_its_material_arrives(registry, tmp_path):
    (tmp_path / "a/mug.glb").unlink()
    (tmp_path / "a/mug.obj").write_text("mtllib mug.mtl\nv 0 0 0\n")
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a")
    drain(registry, score=lambda job: Failed("missing material"))
    (tmp_path / "a/mug.mtl").write_text("newmtl red\nKd 1 0 0\n")
    assert [claim.object_name for claim in drain(registry)] == ["mug"]


def test_a_repeated_add_dataset_says_what_it_kept_and_what_it_no_longer_selects(registry, tmp_path):
    (tmp_path / "bad.txt").write_text("mug offset\ncup_1 offset\n")
    add_dataset(registry, "fb", tmp_path / "exp", exclude=tmp_path / "bad.txt")
    (tmp_path / "bad.txt").write_text("mug offset\n")
    options = make_dataset(tmp_path / "moved")
    index = json.loads(options["heldout_index"].read_text())
    index["cup_1"][0]["vis"] = 0.1
    options["heldout_index"].write_text(json.dumps(index))
    (tmp_path / "moved/exp/inputs/mug_side.png").unlink()
    excluded, stayed, unselected = add_dataset(registry, "fb", **options, exclude=tmp_path / "bad.txt").notes
    assert excluded.startswith("still excluded") and "cup_1" in excluded
    assert "at the new place for mug side" in stayed
    assert unselected == "1 NV view no longer selected: cup_1 cam00"


def test_the_whole_pool_of_views_is_not_claimed_for_the_saved_ones(forge, registry, tmp_path):
    add_dataset(registry, "omni", **make_dataset(tmp_path / "omni", protocol="omni300"))
    add_meshes(registry, "omni", "4v", "a", tmp_path / "a")
    drain(registry)
    assert "saved views alone" in forge("table", "omni", "4v", "--set", "nv_set=all").out


def test_meshes_that_share_one_material_are_pointed_out(registry, tmp_path):
    (folder := tmp_path / "objs").mkdir()
    (folder / "material.mtl").write_text("newmtl red\nKd 1 0 0\n")
    for name in NAMES:
        (folder / f"{name}.obj").write_text("mtllib material.mtl\nv 0 0 0\n")
    (note,) = add_meshes(registry, "fb", "4v", "b", folder).notes
    assert note.startswith(f"3 meshes share {folder / 'material.mtl'}")


def test_a_folder_that_cannot_be_listed_does_not_end_a_watch(registry, tmp_path):
    drain(registry)
    shutil.rmtree(tmp_path / "a")
    (tmp_path / "a").touch()
    assert queue_work(registry) == []


def test_claim_names_an_object_that_no_job_can_score(forge, registry, tmp_path):
    drain(registry)
    write_photo(tmp_path / "exp/inputs/mug_side.png", mask_rows=0)
    assert "mug_side.png: its mask is empty" in forge("claim").err


def test_text_that_is_not_utf8_is_refused_and_a_folder_without_meshes_is_pointed_out(forge, registry, tmp_path):
    assert "is not UTF-8" in forge("add", "meshes", "fb", "4v", "b", "a", "--note", "r\udce9sultats", code=2).err
    (tmp_path / "empty").mkdir()
    assert "such as cup_1.glb" in forge("add", "meshes", "fb", "4v", "b", "empty").err
