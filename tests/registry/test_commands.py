"""`forge add`, `status`, `retry`, `exclude` and `rescore`, as a user types them."""

import json
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest

from forgebench.jobs import Failed
from forgebench.registry.catalog import get_cell, list_cells
from forgebench.registry.queue.commands import queue_work
from forgebench.registry.state.cells import cell_state
from forgebench.registry.state.means import means
from forgebench.registry.state.results import object_means
from tests.support.registry_kit import (
    NAMES,
    drain,
    fake_outcome,
    make_dataset,
    make_meshes,
    make_scene,
    registry_fixture,  # noqa: F401
    state_of,
    write_photo,
)

STUDY = """
[datasets.fb]
exp = "../exp"
protocol = "fb150"
heldout_root = "../heldout"
heldout_index = "../index.json"
set = { min_vis = 0.6, antialias = false, metrics = ["psnr", "geometry"] }

[methods.mine]
label = "Mine (ours)"
command = "python run.py {exp} {out}"
[methods.cupid]

[[cells]]
dataset = "fb"
setting = ["4v", "1v"]
method = ["cupid", "mine"]
meshes = "../{method}/{setting}"

[[cells]]
dataset = "fb"
setting = "4v"
method = "gt"
pred_is_gt = true
"""
SPLAT_HEADER = "ply\nformat ascii 1.0\nelement vertex 0\n{}end_header\n".format(
    "".join(
        f"property float {name}\n"
        for name in "x y z f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3".split()  # noqa: SIM905
    )
)


def cells(forge, *args):
    return {cell["method"]: cell for cell in json.loads(forge("status", "--json", *args).out)["cells"]}


def test_the_real_fixtures_give_the_views_of_the_reference_evaluator(forge, registry, shared):
    root = shared / "fixtures"
    heldout = ["--heldout-root", root / "fb/heldout", "--heldout-index", root / "fb/heldout_index.json"]
    expected = json.loads((root / "expected.json").read_text())
    for name, protocol, options in [("fb", "fb150", heldout), ("omni", "omni300", []), ("toys", "toys300", [])]:
        forge("add", "dataset", protocol, "--exp", root / name / "exp", *options)
        forge("add", "meshes", protocol, "4v", "close", root / name / "pred/close")
        objects = cell_state(registry, protocol, "4v", "close").objects
        assert {key: {view.tag for view in each.views} for key, each in objects.items()} == {
            key: {*groups["iv"], *groups["nv"]} for key, groups in expected[name]["close"].items()
        }


def test_status_names_each_gap_and_a_command_that_works(forge, registry, tmp_path):
    folder = make_meshes(tmp_path / "my runs [é]", NAMES[:2])
    forge("add", "meshes", "fb", "1v", "[bold]x|=1+1", folder)

    def score(job):
        flagged = replace(fake_outcome(job), flags={"other_frame": "coverage 0"})
        return Failed("[red]no\x1b[2J triangles") if job.object_name == "cup_1" else flagged

    drain(registry, score=score)
    out = forge("status").out
    assert "[bold]x|=1+1   -" in out and "1/3, 1 missing, 1 failed, 1 in another frame" in out
    assert "cup_1: [red]no\\x1b[2J triangles" in out and "\x1b" not in out
    assert f"forge add meshes fb 4v a {tmp_path / 'a'} --place fit" in out
    steps = cells(forge)["[bold]x|=1+1"]["next"]
    make_meshes(folder, ["mug"])
    for step in steps:
        forge(*shlex.split(step)[1:])
    drain(registry)
    assert cells(forge)["[bold]x|=1+1"]["final"]
    assert cells(forge, "--set", "ref=gtrender")["a"]["next"] == ["forge claim --set ref=gtrender"]


def test_exclude_needs_a_reason_and_a_known_object(forge, registry, tmp_path):
    assert "--reason" in forge("exclude", "fb", "mug", code=2).err
    assert "no object 'mugg'" in forge("exclude", "fb", "cup_1", "mugg", "--reason", "x", code=2).err
    assert forge("exclude", "fb").out == ""
    (tmp_path / "bad.txt").write_bytes(b"\xef\xbb\xbf# checked\r\n\r\nmug frame_offset \r\n")
    assert forge("exclude", "fb", "--file", "bad.txt").out == "mug\tframe_offset\n"
    assert "2 objects (+1 excluded)" in forge("status").out
    assert forge("exclude", "fb", "mug", "--undo").out == ""


def test_rescore_queues_a_variant_and_leaves_the_default_final(forge, registry):
    drain(registry)
    assert forge("rescore", "fb", "4v", "a", "mug", "--set", "antialias=off").out == "1 object queued\n"
    assert [claim.job.protocol.antialias for claim in drain(registry)] == [False]
    assert state_of(registry).final


def test_a_variant_that_no_worker_could_run_or_that_was_cancelled_is_left_alone(forge, registry):
    assert len(queue_work(registry, ["engine=reference"])) == 1
    forge("rescore", "fb", "--set", "antialias=off")
    assert forge("rescore", "fb", "--set", "antialias=off", "--cancel").out == "3 objects taken off the queue\n"
    assert [claim.job.protocol.overrides for claim in drain(registry)] == [[]] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("add dataset fb150 --exp exp", "no novel (NV) views"),
        ("add dataset toys300 --exp nowhere", "no such folder"),
        ("add dataset toys300 --exp exp --gt 'typo/{obj}.glb'", "no GT mesh found"),
        ("add meshes fc 4v b a", "no dataset 'fc' (there is: fb)"),
        ("add meshes fb 2v b a", "4v or 1v"),
        ("add meshes fb 4v b", "--pred-is-gt"),
        ("add meshes fb 4v b nowhere", "no such folder"),
        ("add meshes fb 4v b a/mug.glb", "is a file"),
        ("add meshes fb 4v b a --place icp", "choose from none, align"),
        ("add meshes fb 4v b a --place align --placed-by icp", "not both"),
        ("add meshes fb 4v b a --top-up", "register the first without it"),
        ("add meshes fb 4v b a --set min_viz=1", "min_vis"),
        ("add meshes fb 4v b --pred-is-gt --place align", "where it lies"),
        ("status fc", "no dataset"),
        ("rescore fb 4v b", "no method 'b' in fb"),
    ],
)
def test_bad_input_is_refused_and_registers_nothing(forge, registry, arguments, message):
    before = forge("status").out
    assert message in forge(*shlex.split(arguments), code=2).err
    assert forge("status").out == before


def test_stray_names_are_listed_and_two_files_for_one_object_are_refused(forge, registry, tmp_path):
    folder = make_meshes(tmp_path / "b", ["cup_1", "Mug_final"])
    assert "Mug_final.glb (did you mean mug?)" in forge("add", "meshes", "fb", "4v", "b", folder).err
    (folder / "cup_1.obj").write_text("")
    assert "cup_1.glb and cup_1.obj" in forge("add", "meshes", "fb", "4v", "b", folder, code=2).err


def test_placement_defaults_to_the_methods_own(forge, registry):
    forge("add", "meshes", "fb", "4v", "Pixal3D", "a")
    forge("add", "meshes", "fb", "4v", "cupid", "a", "--placed-by", "align_v2", "--note", "from the paper")
    assert [(cell.label, cell.run.placement, cell.source) for cell in list_cells(registry)] == [
        ("a", "none", "none"),
        ("Pixal3D", "cammap-recenter", "cammap-recenter"),
        ("Cupid", "none", "align_v2; from the paper"),
    ]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda root: write_photo(root / "exp/inputs/mug_side.png", mode="RGB"), "mug_side.png: has no alpha"),
        (lambda root: write_photo(root / "exp/inputs/mug_side.png", mask_rows=0), "mug_side.png: its mask is empty"),
        (lambda root: (root / "heldout/inputs/mug_cam00.png").unlink(), "mug_cam00.png: cannot be read"),
        (lambda root: (root / "exp/renders/mug_back.npz").write_text("?"), "mug_back.npz: is truncated"),
        (lambda root: (root / "exp/gt/mug/canon.glb").unlink(), "canon.glb: the GT mesh is missing"),
    ],
)
def test_an_object_with_a_bad_file_is_named_and_stays_expected_as_a_failure(forge, registry, tmp_path, spoil, cause):
    root = tmp_path / "spoilt"
    options = [word for key, path in make_dataset(root).items() for word in (f"--{key.replace('_', '-')}", path)]
    spoil(root)
    assert cause in forge("add", "dataset", "new", *options).err
    forge("add", "meshes", "new", "4v", "a", "a")
    drain(registry)
    cell = cells(forge, "new")["a"]
    assert cell["failed_objects"] == ["mug"] and cause in cell["causes"]["mug"]
    make_dataset(root)
    assert cells(forge, "new")["a"]["pending_objects"] == ["mug"]


def test_a_study_sets_flags_labels_row_order_and_cells_and_can_be_repeated(forge, registry, tmp_path):
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/forge.toml").write_bytes(b"\xef\xbb\xbf" + STUDY.replace("\n", "\r\n").encode())
    make_meshes(tmp_path / "cupid/4v")
    assert "mine/1v does not exist" in forge("add", "study", "paper/forge.toml").err
    drain(registry)
    before = forge("status").out
    assert "next" not in forge("add", "study", "paper/forge.toml").err and forge("status").out == before
    assert "min_vis=0.6" in before and "antialias=off" in before and "forge generate fb 1v mine" in before
    listed = list_cells(registry, "fb", "4v")
    assert [(cell.label, cell.source) for cell in listed] == [
        ("Mine (ours)", "none"),
        ("Cupid", "align"),
        ("gt", "GT mesh"),
        ("a", "none"),
    ]
    assert listed[0].stored_method.config["command"] == ["python", "run.py", "{exp}", "{out}"]
    (tmp_path / "paper/forge.toml").write_text(STUDY.replace("[methods.cupid]", '[methods.cupid]\nplacement = "none"'))
    forge("add", "study", "paper/forge.toml")
    assert get_cell(registry, "fb", "4v", "cupid").run.placement == "none"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[datasets.fb]", "[dataset.fb]", "did you mean `datasets`"),
        ("[datasets.fb]", "[datasets]", "tables headed [datasets.NAME]"),
        ("heldout_root", "heldout_rot", "[datasets.fb]: unknown key `heldout_rot`"),
        ('exp = "../exp"', "exp = 3", "`exp` must be text"),
        ('exp = "../exp"', "exp = ../exp", "not valid TOML"),
        ("min_vis = 0.6", "min_vis = 6", "from 0 to 1"),
        ('method = "gt"', "", "number 2: needs `method`"),
        ('method = "gt"', 'method = "mine"', "declared twice"),
        ("{method}/", "", "share one folder"),
        ("pred_is_gt = true", 'place = "icp"', "one of none, align"),
    ],
)
def test_a_faulty_study_is_refused_before_anything_is_written(forge, tmp_path, old, new, message):
    (tmp_path / "forge.toml").write_text(STUDY.replace(old, new))
    error = forge("add", "study", "forge.toml", code=2).err
    assert "forge.toml" in error and message in error and not (tmp_path / "forge.db").exists()


def test_a_folder_of_images_counts_for_one_split_and_must_be_whole(forge, registry, tmp_path):
    assert "nerf rev=" in forge("add", "dataset", "chair", "--exp", make_scene(tmp_path / "chair")).out
    renders = shutil.copytree(tmp_path / "chair/test", tmp_path / "renders")
    (renders / "r_2.png").unlink()
    forge("add", "meshes", "chair", "30k", "brush", renders)
    assert "no image for 1 of 3 views" in cells(forge, "chair")["brush"]["causes"]["chair"]
    write_photo(renders / "r_2.png")
    forge("add", "meshes", "chair", "30k", "brush", renders)
    job = drain(registry)[-1].job
    assert (job.prediction.kind, job.gt, job.geometry, job.prediction.premultiplied) == ("images", None, False, False)
    assert (
        [tag for tag, _ in job.prediction.images] == [view.tag for view in job.views] == [f"test_r_{i}" for i in "012"]
    )
    state = cell_state(registry, "chair", "30k", "brush")
    result = means(object_means(registry, state), state.scored).as_json()
    assert (result["iv"]["n_objects"], result["nv"]["n_views_total"], result["geometry"]) == (0, 3, {})
    assert cells(forge, "chair", "--set", "split=val")["brush"]["missing_objects"] == ["chair"]
    write_photo(renders / "r_0.png", 77)
    assert cells(forge, "chair")["brush"]["stale_objects"] == ["chair"]
    drain(registry)
    forge("add", "meshes", "chair", "30k", "brush", renders, "--alpha", "premultiplied")
    assert [claim.job.prediction.premultiplied for claim in drain(registry)] == [True]


def test_an_array_with_alpha_must_declare_its_kind(forge, registry, tmp_path):
    forge("add", "dataset", "chair", "--exp", make_scene(tmp_path / "chair", frames=1))
    (tmp_path / "renders").mkdir()
    np.save(tmp_path / "renders/r_0.npy", np.full((24, 24, 4), 0.5))
    assert "--alpha" in forge("add", "meshes", "chair", "test", "m", "renders", code=2).err
    assert "1 of 1" in forge("add", "meshes", "chair", "test", "m", "renders", "--alpha", "straight").out


def test_a_scenes_splats_go_stale_with_its_cameras(forge, registry, tmp_path):
    forge("add", "dataset", "chair", "--exp", make_scene(tmp_path / "chair"))
    (tmp_path / "point_cloud.ply").write_text(SPLAT_HEADER)
    forge("add", "meshes", "chair", "test", "m", "point_cloud.ply")
    assert drain(registry)[-1].job.prediction.kind == "splats"
    cameras = tmp_path / "chair/transforms_test.json"
    cameras.write_text(cameras.read_text() + "\n")
    assert cells(forge, "chair")["m"]["final"]
    cameras.write_text(cameras.read_text().replace("0.7", "0.8"))
    assert cells(forge, "chair")["m"]["stale_objects"] == ["chair"]


def test_splats_among_meshes_leave_the_cell_without_a_geometry_mean(forge, registry, tmp_path):
    (tmp_path / "a/mug.glb").unlink()
    (tmp_path / "a/mug.ply").write_text(SPLAT_HEADER)
    forge("add", "meshes", "fb", "4v", "a", "a", "--top-up")
    assert [claim.job.geometry for claim in drain(registry)] == [True, True, False]
    state = state_of(registry)
    assert state.final and means(object_means(registry, state), state.scored).geometry.values == {}
