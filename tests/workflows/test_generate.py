import hashlib
import json
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from forgebench.formats.mesh.side_files import SideFiles
from forgebench.registry.db.connection import open_registry
from forgebench.registry.state.cells import cell_state
from forgebench.registry.state.history import object_record
from forgebench.workflows.generate.gpu_share import regroup

NAMES = [f"cube_{index}" for index in range(6)]
CELL = ("toys", "4v", "mine")
SHARDED = "driver.py --exp {exp} --out {out} --shard {shard} --nshards {nshards}"


@pytest.fixture
def lab(forge, tmp_path, monkeypatch):
    """A dataset of six objects, and a method `mine` that runs the stand-in driver."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    exp, mesh = tmp_path / "exp", trimesh.creation.box().export(file_type="glb")
    for folder in ("inputs", "renders", "pointmaps", *(f"gt/{name}" for name in NAMES)):
        (exp / folder).mkdir(parents=True)
    c2w = np.eye(4)
    c2w[2, 3] = -3
    for name in NAMES:
        (exp / f"gt/{name}/canon.glb").write_bytes(mesh)
        for tag in ("front", "side", "back", "oside", "top"):
            Image.new("RGBA", (16, 16), "red").save(exp / f"inputs/{name}_{tag}.png")
            camera = {"fx": 40, "fy": 40, "cx": 16, "cy": 16, "res": 32, "bbox": [8, 24, 8, 24], "c2w_cv": c2w}
            np.savez(exp / f"renders/{name}_{tag}.npz", **camera)
            (exp / f"pointmaps/{name}_{tag}.npy").touch()
    shutil.copyfile(Path(__file__).parents[1] / "support" / "stand_in_driver.py", "driver.py")
    Path("mesh.glb").write_bytes(trimesh.creation.box((1, 1, 0.99)).export(file_type="glb"))
    forge("add", "dataset", "toys", "--protocol", "toys300", "--exp", exp, code=None)

    def define(command=SHARDED, more="", method="mine"):
        keys = f"command = {json.dumps(command)}" if command else ""
        cell = f'[[cells]]\ndataset = "toys"\nsetting = "4v"\nmethod = "{method}"'
        Path("forge.toml").write_text(f"{cell}\n[methods.'{method}']\n{keys}\n{more}")
        forge("add", "study", "forge.toml")

    def plan(**faults):
        Path("plan.json").write_text(json.dumps(faults))

    def calls():
        return [json.loads(line) for line in Path("calls.jsonl").read_text().splitlines()]

    def todo(method="mine"):
        return next(cell for cell in json.loads(forge("todo", "--json").out)["cells"] if cell["method"] == method)

    define()
    plan()
    Path("calls.jsonl").touch()
    return SimpleNamespace(define=define, plan=plan, calls=calls, todo=todo, exp=exp)


def prediction(name, cell=CELL):
    with open_registry(Path("forge.db"), "read") as registry:
        return object_record(registry, cell_state(registry, *cell), name)["prediction"]


def add_by_hand(forge, names, *flags):
    Path("theirs").mkdir()
    for name in names:
        shutil.copyfile("mesh.glb", f"theirs/{name}.glb")
    forge("add", "meshes", *CELL, "theirs", *flags)


def test_one_launch_fills_the_cell_and_a_repeat_launches_nothing(forge, lab):
    assert forge("generate", *CELL, "--gpu", 3).out == "toys 4v mine: 6 generated, 0 missing\n"
    assert forge("generate", *CELL, "--gpu", 3).out == "toys 4v mine: 0 generated, 0 missing\n"
    assert [(call["names"], call["gpu"]) for call in lab.calls()] == [(NAMES, "3")]
    assert "6 to score" in forge("todo").out


def test_a_mesh_knows_its_command_seed_weights_commit_and_log(forge, lab):
    Path("weights.pt").write_bytes(b"weights")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], ["add", "driver.py"], ["commit", "-qm", "driver"]):
        subprocess.run(git + words, check=True)
    reference = Path("hub/models--some--model/refs/main")
    reference.parent.mkdir(parents=True)
    reference.write_text("abc123")
    more = f'seed = 7\ncheckpoints = ["weights.pt", "hf:some/model"]\nenv.HF_HUB_CACHE = "{Path("hub").absolute()}"'
    lab.define(SHARDED + " --seed {seed} {checkpoints}", more)
    forge("generate", *CELL)
    origin, weights = prediction("cube_0")["origin"], str(Path("weights.pt").absolute())
    assert lab.calls()[0]["rest"] == origin["command"][-4:] == ["--seed", "7", weights, "some/model"]
    assert origin["seed"] == 7
    assert origin["checkpoints"] == {weights: hashlib.sha256(b"weights").hexdigest(), "some/model": "abc123"}
    assert origin["upstream_commit"] == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert "--seed 7" in Path(origin["log"]).read_text()


def test_a_generator_sees_only_its_settings_input_views(forge, lab):
    lab.define("driver.py --exp {exp} --out {out} --selection {selection}", "batch = 1")
    forge("generate", "toys", "1v", "mine")
    views = ["inputs/cube_0_front.png", "pointmaps/cube_0_front.npy", "renders/cube_0_front.npz"]
    assert (lab.calls()[0]["seen"], len(lab.calls())) == ([*views, "selection.json"], 6)


def seen_among(forge, lab, paths, more=""):
    for path in paths:
        (lab.exp / path).parent.mkdir(parents=True, exist_ok=True)
        (lab.exp / path).touch()
    lab.define(more=f"batch = 1\n{more}")
    lab.plan(cube_1="vandal")
    forge("generate", *CELL)
    assert not any(path.read_bytes() == b"spoilt" for path in lab.exp.rglob("*") if path.is_file())
    return set(lab.calls()[0]["seen"]) & set(paths)


def test_a_generator_gets_copies_of_what_belongs_to_its_input_views_and_no_more(forge, lab):
    shown = ["depth/cube_0_front_full.npy", "depth/cube_0/side.npy", "cube_0/masks/back.png", "pointmaps/cube_0.npz"]
    withheld = ["depth/cube_1_front.npz", "depth/cube_0_top_full.npy", "depth/cube_0/top.npy", "depth/cube_0.npz"]
    withheld += ["heldout/inputs/cube_0_cam7.png", "novel/cube_0/front.png", "views/cube_0/007.png", "captions.csv"]
    withheld += ["scans/cube_0_front.obj", "gt/cube_0/front.png", "pointmaps/cube_0/cam7.npy", "depth/cube_0_back.npy"]
    (lab.exp / "depth").mkdir()
    (lab.exp / "depth/cube_0_back.npy").symlink_to(lab.exp / "gt/cube_0/canon.glb")
    (lab.exp / "depth/loop").symlink_to(lab.exp)
    assert seen_among(forge, lab, shown + withheld) == set(shown)


def test_extra_inputs_add_files_but_never_the_gt_or_another_view(forge, lab):
    shown = ["captions.csv", "config/model.yaml", "depth/cube_0.npz"]
    withheld = ["depth/cube_1.npz", "depth/cube_0_top.npy", "gt/cube_0/canon.glb", "notes.txt"]
    more = 'extra_inputs = ["*.csv", "config/", "depth", "gt"]'
    assert seen_among(forge, lab, shown + withheld, more) == set(shown)


@pytest.mark.parametrize("cached", [False, True])
def test_one_gpu_starts_first_on_a_cold_torch_hub_cache(forge, lab, monkeypatch, cached):
    monkeypatch.setenv("TORCH_HOME", str(Path.cwd()))
    Path("hub/some_model_main").mkdir(parents=True)
    Path("hub/some_model_main", "hubconf.py" if cached else "half").touch()
    lab.define(more='torch_hub = "some/model"')
    said = forge("generate", *CELL, "--gpu", "0,1").err
    assert ("some/model" in said) != cached
    assert cached or "on GPU 1" not in said.partition(" generated")[0]


def test_pixal3d_says_which_gated_model_it_needs(forge, lab, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(Path.cwd()))
    assert "gated model briaai/RMBG-2.0" in forge("generate", "toys", "4v", "pixal3d", "--dry-run").err


def test_a_template_with_the_eight_placeholders_makes_each_object_once(forge, lab):
    lab.define(SHARDED + " --selection {selection} {objects_file} {gpus} {scratch}")
    forge("generate", *CELL, "--gpu", "2,5")
    assert sorted(name for call in lab.calls() for name in call["names"]) == NAMES
    assert {(call["gpu"], call["rest"][1]) for call in lab.calls()} == {("2", "2"), ("5", "5")}


def test_a_command_that_is_told_no_objects_runs_on_one_gpu_only(forge, lab):
    lab.define(SHARDED.replace("{exp}", "exp"))
    assert "{objects_file}" in forge("generate", *CELL, "--gpu", "0,1", code=2).err
    assert "6 generated" in forge("generate", *CELL, "--gpu", "0").out


def test_a_command_may_start_in_the_home_folder(forge, lab, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    lab.define("~/" + SHARDED)
    assert "6 generated" in forge("generate", *CELL).out


def test_another_input_folder_is_used_and_a_gap_in_it_fails_one_object(forge, lab):
    shutil.copytree(lab.exp, "other", ignore=shutil.ignore_patterns("pointmaps", "cube_2_back.png"))
    lab.define(more='inputs = "other"')
    forge("generate", *CELL, code=1)
    assert not any("pointmaps" in file for file in lab.calls()[0]["seen"])
    assert lab.todo()["failed"] == {"cube_2": f"{Path('other/inputs/cube_2_back.png').absolute()}: no such file"}


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        ("cube_0", "oom", "exited with 1 and wrote no cube_0.glb: CUDA out of memory"),
        ("cube_2", "killed", "unusable mesh"),
        ("cube_3", "half an obj", "may be cut short"),
        ("cube_4", "truncate", "unusable mesh"),
        ("cube_5", "skip", "exited with 0 and wrote no cube_5.glb"),
    ],
)
def test_a_fault_on_one_object_loses_no_other(forge, lab, name, fault, cause):
    lab.plan(**{name: fault})
    assert "forge retry toys 4v mine" in forge("generate", *CELL, code=1).err
    left = lab.todo()
    assert left["missing"] == [name] and cause in left["failed"][name]
    lab.plan()
    forge("retry", *CELL)
    assert "1 generated, 0 missing" in forge("generate", *CELL).out


@pytest.mark.parametrize(("fault", "said"), [("cannot load", "No module named 'spconv'"), ("skip", "exited with 0")])
def test_a_method_that_never_works_blames_no_object(forge, lab, fault, said):
    lab.plan(**{"*": fault})
    assert said in forge("generate", *CELL, code=1).err
    assert (lab.todo()["missing"], lab.todo()["failed"]) == (NAMES, {})
    lab.plan()
    forge("generate", *CELL)


@given(st.integers(2, 40), st.sets(st.integers(0, 39)), st.sampled_from(["dies", "goes on", "writes at the end"]))
def test_regrouping_blames_exactly_the_bad_objects(count, bad, driver):
    groups, made, blamed, launches = [list(range(count))], [], [], 0
    while groups:
        asked, launches = groups.pop(), launches + 1
        first_bad = next((index for index, name in enumerate(asked) if name in bad), len(asked))
        done = {
            "dies": asked[:first_bad],
            "goes on": [name for name in asked if name not in bad],
            "writes at the end": asked if first_bad == len(asked) else [],
        }[driver]
        made += done
        left = [name for name in asked if name not in done]
        blamed, groups = (blamed + left, groups) if len(asked) == 1 else (blamed, groups + regroup(asked, left))
    assert sorted(blamed) == sorted(bad & set(range(count)))
    assert sorted(made + blamed) == list(range(count)) and launches < 2 * count


def test_every_gpu_drains_every_cell_and_names_those_it_cannot_run(forge, lab, monkeypatch):
    lab.define(method="second")
    lab.define(None, method="cupid")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    result = forge("generate", "--gpu", "all", code=1)
    assert result.out.count("6 generated, 0 missing") == 2 and "cupid needs `interpreter` and `workdir`" in result.err
    assert {call["gpu"] for call in lab.calls()} == {"4", "6"}
    assert sorted(name for call in lab.calls() for name in call["names"]) == sorted(NAMES * 2)


def test_forge3d_gets_all_gpus_in_one_call_and_a_fresh_scratch_folder_each_time(forge, lab):
    script = Path("code/ours/ours_combined_cell_batched.sh")
    script.parent.mkdir(parents=True)
    script.write_text(
        'test -z "$(ls -A "$7")" || exit 3\n'
        '"$PY" driver.py --exp "$2" --out "$7/runs/step_0032000/$3/seed/glb" "$1" "$S2B" "$7" $(cat "$OBJFILE")\n'
    )
    for step in ("0080000", "0032000"):
        Path(f"step_{step}.pt").write_text(step)
    lab.define(None, f'interpreter = "{sys.executable}"\nworkdir = "."\nbatch = 3', "forge3d")
    forge("generate", "toys", "4v", "forge3d", "--gpu", "0,2")
    first, second = (call["rest"] for call in lab.calls())
    assert (first[:2], first[3:] + second[3:]) == (["0 2", "4"], NAMES) and first[2] != second[2]
    assert Path(prediction("cube_5", ("toys", "4v", "forge3d"))["path"]).is_file()


def test_a_folder_added_by_hand_is_topped_up_only_when_asked(forge, lab):
    add_by_hand(forge, NAMES[:4])
    assert "--top-up" in forge("generate", *CELL, code=2).err
    assert "--top-up" in forge("generate", code=1).err
    assert not lab.calls()
    forge("generate", *CELL, "--top-up")
    forge("add", "meshes", *CELL, "theirs")
    assert lab.todo()["missing"] == []
    assert [call["names"] for call in lab.calls()] == [NAMES[4:]] and len(list(Path("theirs").iterdir())) == 4


def test_raw_meshes_never_join_placed_ones(forge, lab):
    add_by_hand(forge, NAMES[:4], "--placed-by", "align_v2")
    assert "placed by align_v2" in forge("generate", *CELL, "--top-up", code=2).err


def test_weights_replaced_in_place_do_not_top_up_their_old_run(forge, lab):
    Path("latest.pt").write_text("old")
    lab.define(more='checkpoints = "latest.pt"')
    lab.plan(cube_1="skip")
    forge("generate", *CELL, code=1)
    Path("latest.pt").write_text("newer")
    assert "other weights" in forge("generate", *CELL, code=2).err


@pytest.mark.parametrize("change", ["seed = 1", "args = '--fast'", "env.CKPT = 'other.pt'", "inputs = 'exp'"])
def test_an_edited_definition_does_not_top_up_its_old_run(forge, lab, change):
    lab.plan(cube_5="skip")
    forge("generate", *CELL, code=1)
    lab.define(more=change)
    assert "were made with" in forge("generate", *CELL, code=2).err
    assert "--top-up" in lab.todo()["obstacle"]


def test_a_checkpoint_overwritten_mid_run_stops_further_launches(forge, lab):
    lab.define(more='checkpoints = "calls.jsonl"\nbatch = 4')
    assert "overwritten mid-run" in forge("generate", *CELL, code=1).err
    assert lab.todo()["missing"] == NAMES[4:]


def test_two_workers_starting_together_share_one_run(lab):
    lab.define(more="batch = 2")
    workers = [subprocess.Popen([sys.executable, "-m", "forgebench", "generate", *CELL]) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    assert sorted(name for call in lab.calls() for name in call["names"]) == NAMES
    assert lab.todo()["missing"] == [] and len(list(Path("generated/toys/4v/mine").iterdir())) == 1


def test_a_name_with_a_slash_stays_inside_its_folder(forge, lab):
    lab.define(method="../x")
    forge("todo", "--out", "todo")
    forge("generate", "toys", "4v", "../x")
    assert Path("todo/missing_%2E.%2Fx_toys_4v.txt").is_file() and Path("generated/toys/4v/%2E.%2Fx").is_dir()


def test_all_starts_a_run_that_keeps_no_old_mesh(forge, lab):
    forge("generate", *CELL)
    old = prediction("cube_0")["path"]
    lab.plan(**{"*": "cannot load"})
    forge("generate", *CELL, "--all", code=1)
    assert lab.todo()["missing"] == NAMES and Path(old).is_file()
    lab.plan()
    forge("generate", *CELL)
    assert prediction("cube_0")["path"] != old


def test_all_starts_a_new_run_of_a_removed_cell_too(forge, lab):
    forge("generate", *CELL)
    forge("remove", *CELL)
    assert "0 generated, 0 missing" in forge("generate", *CELL).out
    forge("remove", *CELL)
    assert "6 generated, 0 missing" in forge("generate", *CELL, "--all").out


def copy_to(lab, pattern):
    Path("copy_to.py").write_text(
        "import pathlib, shutil, sys\n"
        "for name in open(sys.argv[1]).read().split():\n"
        "    target = pathlib.Path(sys.argv[2].replace('NAME', name))\n"
        "    target.parent.mkdir(exist_ok=True)\n"
        "    shutil.copyfile('mesh.glb', target)\n"
    )
    lab.define(f"copy_to.py {{objects_file}} {{out}}/{pattern}")


def test_a_suffix_may_be_in_capitals(forge, lab):
    copy_to(lab, "NAME.GLB")
    assert "6 generated" in forge("generate", *CELL).out


@pytest.mark.parametrize(("pattern", "found"), [("NAME_mesh.glb", "cube_0_mesh.glb"), ("NAME/mesh.glb", "cube_0")])
def test_a_misnamed_output_is_pointed_at(forge, lab, pattern, found):
    copy_to(lab, pattern)
    assert f"/meshes/{found}; have it write" in forge("generate", *CELL, code=1).err


def test_a_run_goes_on_however_its_study_file_is_named(forge, lab):
    lab.define(more='workdir = "."')
    forge("generate", *CELL)
    Path(prediction("cube_0")["path"]).unlink()
    forge("add", "meshes", *CELL, Path(prediction("cube_1")["path"]).parent)
    forge("add", "study", "exp/../forge.toml")
    assert "1 generated, 0 missing" in forge("generate", *CELL).out


def test_meshes_that_overwrite_one_material_file_are_pointed_out(forge, lab):
    Path("objs.py").write_text(
        "import sys, pathlib\n"
        "for name in open(sys.argv[1]).read().split():\n"
        "    pathlib.Path(sys.argv[2], 'material.mtl').write_text(f'newmtl m\\nKd 0.{name[-1]} 0 0\\n')\n"
        "    text = 'mtllib material.mtl\\nv 0 0 0\\nv 1 0 0\\nv 0 1 0\\nf 1 2 3\\n'\n"
        "    pathlib.Path(sys.argv[2], name + '.obj').write_text(text)\n"
    )
    lab.define("objs.py {objects_file} {out}")
    assert "6 meshes share" in forge("generate", *CELL).err


def test_a_dry_run_prints_each_gpus_command_and_changes_nothing(forge, lab):
    before = Path("forge.db").read_bytes()
    commands = [
        shlex.split(line) for line in forge("generate", *CELL, "--gpu", "0,1", "--all", "--dry-run").out.splitlines()
    ]
    assert [words[3:6] for words in commands] == [
        [f"CUDA_VISIBLE_DEVICES={gpu}", sys.executable, "driver.py"] for gpu in "01"
    ]
    assert (Path("forge.db").read_bytes(), lab.calls(), Path("generated").exists()) == (before, [], False)


@pytest.mark.parametrize("method", ["forge3d", "reconviagen", "amodal3r", "hunyuan3d-2mv", "cupid", "pixal3d"])
def test_a_dry_run_shows_a_shipped_method_that_is_not_set_up(forge, lab, method):
    result = forge("generate", "toys", "4v", method, "--gpu", "0", "--dry-run")
    assert result.out.startswith("cd WORKDIR && ") and "INTERPRETER" in result.out
    assert "set interpreter and workdir" in result.err


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["toys", "4v", "typo"], "needs a `driver` or `command`"),
        (["toys", "2v", "mine"], "4v, 1v"),
        (["--all"], "one cell"),
        ([*CELL, "--all", "--top-up"], "choose one"),
        ([*CELL, "--gpu", "0", "--cpu"], "pass one"),
        ([*CELL, "--out", "mesh.glb"], "cannot be created"),
    ],
)
def test_bad_usage_leaves_no_cell_behind(forge, lab, words, said):
    assert said in forge("generate", *words, code=2).err
    assert len(json.loads(forge("todo", "--json").out)["cells"]) == 1


@pytest.mark.parametrize("definition", [(SHARDED, 'interpreter = "absent/bin/python"'), ("absent/" + SHARDED,)])
def test_a_method_that_is_not_installed_does_not_cost_a_cell_its_run(forge, lab, definition):
    forge("generate", *CELL)
    lab.define(*definition)
    assert "absent/" in forge("generate", *CELL, "--all", code=2).err
    assert lab.todo()["missing"] == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_worker_loses_no_mesh_and_holds_no_object(forge, lab, number):
    lab.plan(cube_2="hang")
    worker = subprocess.Popen([sys.executable, "-m", "forgebench", "generate", *CELL])
    while not list(Path("generated").rglob("cube_1.glb")):
        assert worker.poll() is None
        time.sleep(0.05)
    driver = psutil.Process(lab.calls()[0]["pid"])
    assert "0 generated" in forge("generate", *CELL).out and len(lab.calls()) == 1
    first = next(Path("generated").rglob("cube_0.glb"))
    written = first.stat().st_mtime_ns
    worker.send_signal(number)
    worker.wait()
    if number == signal.SIGKILL:
        assert not psutil.wait_procs([driver], timeout=10)[1] or driver.status() == psutil.STATUS_ZOMBIE
    else:
        assert (worker.returncode, driver.is_running(), lab.todo()["missing"]) == (143, False, NAMES[2:])
    lab.plan()
    assert "0 missing" in forge("generate", *CELL).out
    assert (first.stat().st_mtime_ns, len(lab.calls())) == (written, 2)


def test_todo_writes_the_lists_and_removes_them_when_done(forge, lab):
    lab.plan(cube_1="skip", cube_4="skip")
    forge("generate", *CELL, code=1)
    assert "2/6 missing (2 failed)" in forge("todo", "--out", "todo").out
    assert Path("todo/missing_mine_toys_4v.txt").read_text() == "cube_1\ncube_4\n"
    assert json.loads(Path("todo/missing_mine_toys_4v.selection.json").read_text()) == {"objects": ["cube_1", "cube_4"]}
    record = json.loads(Path("todo/missing_mine_toys_4v.json").read_text())
    assert (record["missing"], record["n_existing"], record["placement"]) == (["cube_1", "cube_4"], 4, "none")
    assert json.loads(Path("todo/SUMMARY.json").read_text()) == {"n_missing": 2, "cells": [record]}
    lab.plan()
    forge("retry", *CELL)
    forge(*shlex.split(record["command"])[1:])
    forge("todo", "--out", "todo")
    assert [file.name for file in Path("todo").iterdir()] == ["SUMMARY.json"]


def test_todo_plans_a_full_regeneration_and_changes_nothing(forge, lab):
    forge("generate", *CELL)
    forge("todo", *CELL, "--all", "--out", "todo")
    assert Path("todo/missing_mine_toys_4v.txt").read_text().split() == NAMES and not lab.todo()["missing"]
    forge(*shlex.split(json.loads(Path("todo/missing_mine_toys_4v.json").read_text())["command"])[1:])
    assert [call["names"] for call in lab.calls()] == [NAMES, NAMES]


OWN_FOLDERS = """
import pathlib, sys
for name in pathlib.Path(sys.argv[1]).read_text().split()[:-1]:
    folder = pathlib.Path(sys.argv[2], "2027-01-01", name)
    folder.mkdir(parents=True)
    (folder / "mesh.obj").write_text("mtllib m.mtl\\nusemtl a\\nv 0 0 0\\nv 1 0 0\\nv 0 1 0\\nf 1 2 3\\n")
    (folder / "m.mtl").write_text(f"newmtl a\\nKd 0.{name[-1]} 0 0\\n")
"""


def test_collect_takes_a_pattern_and_each_obj_keeps_its_own_material(forge, lab):
    Path("own.py").write_text(OWN_FOLDERS)
    lab.define("own.py {objects_file} {scratch}", 'collect = "*/{obj}/mesh.obj"')
    result = forge("generate", *CELL, code=1)
    assert "5 generated, 1 missing" in result.out and "matches no mesh" in result.err
    for index, name in enumerate(NAMES[:-1]):
        (path,) = Path("generated").rglob(f"meshes/{name}.obj")
        with path.open("rb") as stream:
            (library,) = SideFiles(path).listed(stream)
        assert f"Kd 0.{index} " in library.read_text()


def test_the_visual_hull_goes_from_photos_to_a_final_table(forge, shared):
    dataset = ["omni", "--protocol", "omni300", "--set", "metrics=coverage,cd_l1"]
    forge("add", "dataset", *dataset, "--exp", shared / "fixtures/omni/exp")
    forge("generate", "omni", "4v", "visual-hull", "--cpu")
    forge("claim", "--cpu")
    assert "Visual hull" in forge("table", "omni", "4v").out
    forge("export", "omni", "4v", "visual-hull", "--out", "scores")
    means = json.loads(Path("scores/summary.json").read_text())["means"]
    # A hull holds the whole object, so it covers the silhouette from any side.
    assert min(means["iv"]["coverage"], means["nv"]["coverage"]) > 0.97 and means["geometry"]["cd_l1"] < 0.04


@pytest.mark.parametrize("change", ["seed", "weights in place"])
def test_a_complete_cell_does_not_take_the_label_of_another_seed_or_checkpoint(forge, lab, change):
    def holds():
        return list(json.loads(forge("status", "--json").out)["cells"][0]["holds"])

    Path("weights.pt").write_bytes(b"first")
    lab.define(more='checkpoints = ["weights.pt"]')
    forge("generate", *CELL)
    if change == "seed":
        lab.define(more='checkpoints = ["weights.pt"]\nseed = 7')
        assert holds() == ["other_recipe"]
    else:
        Path("weights.pt").write_bytes(b"second")
    assert "--all" in forge("generate", *CELL, code=2).err and holds() == ["other_recipe"]
    forge("generate", code=1)
    forge("generate", *CELL, "--all" if change == "seed" else "--top-up")
    assert "0 generated, 0 missing" in forge("generate", *CELL).out and holds() == []
    assert len(lab.calls()) == (2 if change == "seed" else 1)
    assert ("of an earlier seed" in forge("table", *CELL[:2], code=1).out) == (change != "seed")
