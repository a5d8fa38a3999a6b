"""`forge eval` with a stand-in scorer: what a second run does, and what is refused."""

import json
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest

import forgebench
from forgebench.workflows.claim import claim
from forgebench.workflows.eval import run as eval_run
from forgebench.workflows.eval.methods import read_methods
from tests.support.registry_kit import PROVENANCE, fake_outcome

GT, OURS, BASE = "gso/{obj}/meshes/model.obj", "out/{obj}/mesh.obj", "b/{obj}_textured.glb"
NAMES = ("cup", "mug", "vase")


def write(pattern, names=NAMES, version=""):
    for name in names:
        path = Path(pattern.replace("{obj}", name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{pattern} {name} {version}")


@pytest.fixture
def jobs(forge, monkeypatch):
    """Lay out the files, and give the list of the jobs that reach the scorer."""
    seen = []

    class Recorder:
        def __init__(self, device):
            self.require, self.prefetch = lambda protocol: PROVENANCE, lambda batch: batch

        def run(self, batch):
            seen.extend(batch)
            return [fake_outcome(job) for job in batch]

    in_process = partial(claim, make_evaluator=Recorder, in_process=True)
    monkeypatch.setattr("forgebench.workflows.claim.claim", in_process)  # for the command
    monkeypatch.setattr(eval_run, "claim", in_process)  # for `evaluate`
    for pattern in (GT, OURS, BASE):
        write(pattern)
    return seen


@pytest.fixture
def run(forge, jobs):
    def evaluate(*arguments, gt=GT, code=0):
        jobs.clear()
        return json.loads(forge("eval", "--gt", gt, *arguments, "--cpu", "--json", code=code).out)

    return evaluate


def statuses(table):
    return {row["method"]: row["status"] for row in table["rows"]}


def test_it_prints_what_table_does_and_a_second_run_scores_only_what_is_new(forge, run, jobs):
    first = run(f"ours={OURS}")
    assert [job.placement for job in jobs if hasattr(job, "placement")] == ["fit"] * 3 and len(jobs) == 6
    assert first == json.loads(forge("table", "gso", "default", "--json").out)
    assert run(f"ours={OURS}") == first and not jobs
    assert forge("eval", "--gt", GT, f"ours={OURS}").out == forge("table", "gso", "default").out

    assert statuses(run(f"base={BASE}")) == {"ours": "final", "base": "final"} and len(jobs) == 6
    write(OURS, ["mug"], "again")
    assert statuses(run(f"ours={OURS}", f"base={BASE}", code=1)) == {"ours": "pending", "base": "final"}
    assert [job.object_name for job in jobs] == ["mug", "mug"]
    write(OURS, ["cup", "vase"], "again")
    assert statuses(run(f"ours={OURS}"))["ours"] == "final" and len(jobs) == 4


def test_a_missing_object_withholds_its_row_alone_until_it_comes(run, jobs):
    shutil.rmtree("out/mug")
    table = run(f"ours={OURS}", f"base={BASE}", code=1)
    assert statuses(table) == {"ours": "pending", "base": "final"} and not table["rows"][0]["means"]
    write(OURS, ["mug"])
    assert statuses(run(f"ours={OURS}"))["ours"] == "final" and len(jobs) == 2


@pytest.mark.parametrize(
    ("change", "gt", "name"),
    [
        ((), "v2/gso/{obj}.obj", "gso-2"),
        ((), "abo/meshes/{obj}.obj", "abo"),
        (("--protocol", "eschernet"), GT, "gso-eschernet"),
        (("--objects", "two.txt"), GT, "gso-two"),
    ],
)
def test_another_gt_list_or_protocol_leaves_the_first_table_alone(run, jobs, change, gt, name):
    write(gt) if gt != GT else Path("two.txt").write_text("cup\nmug\n")
    first = run(f"ours={OURS}")
    second = run(f"ours={OURS}", *change, gt=gt)
    assert second["dataset"] == name and jobs
    assert run(f"ours={OURS}") == first and not jobs
    assert run(f"ours={OURS}", *change, gt=gt) == second and not jobs


def test_flags_hold_for_one_run_and_a_hand_made_dataset_keeps_its_own(forge, run, jobs):
    forge("add", "dataset", "gso", "--gt", GT, "--set", "antialias=off")
    assert "metrics=-clip" in run(f"ours={OURS}", "--set", "metrics=-clip")["signature"]
    table = run(f"ours={OURS}")
    assert table["dataset"] == "gso-2" and "-clip" not in table["signature"]
    assert {job.protocol.metrics for job in jobs} == {("clip",)}
    assert "antialias=off" in forge("add", "dataset", "gso").out


def test_a_moved_project_and_a_mended_placement_are_kept(forge, run, jobs, tmp_path):
    run(f"ours={OURS}")
    forge("add", "meshes", "gso", "default", "ours", OURS, "--place", "fit", "--mirror")
    first = run(f"ours={OURS}")
    assert "mirror" in first["rows"][0]["source"]
    for folder in ("gso", "out"):
        shutil.move(folder, f"moved-{folder}")
    assert run(f"ours=moved-{OURS}", gt=f"moved-{GT}")["rows"] == first["rows"] and not jobs


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ours=out"], "try 'out/{obj}/mesh.obj'"),
        ([f"ours={OURS}", "base=b/{obj}.glb"], "try 'b/{obj}_textured.glb'"),
        (["ours=nowhere/{obj}.glb"], "nowhere: no such folder"),
        ([OURS], "expected METHOD=PATTERN"),
        ([f"ours={OURS}", f"ours={BASE}"], "twice"),
        ([f"ours={OURS}", "--gt", "gso"], "gso/{obj}/meshes/model.obj'"),
        ([f"ours={OURS}", "--protocol", "fb150"], "compares with photos"),
        ([f"ours={OURS}", "--place", "icp"], "choose from"),
    ],
)
def test_bad_input_registers_nothing(forge, jobs, arguments, message):
    assert message in forge("eval", "--gt", GT, *arguments, code=2).err
    assert not Path("forge.db").exists()


def test_predictions_that_the_gt_pattern_takes_for_objects_are_refused(forge, jobs):
    write("b/{obj}.glb")
    assert "an object called cup_textured" in forge("eval", "--gt", "b/{obj}.glb", f"base={BASE}", code=2).err


def test_a_studys_own_metric_outlasts_a_second_run(forge, run):
    run(f"ours={OURS}")
    Path("m.py").write_text("def l1(a, b): return 0")
    Path("study.toml").write_text('[metrics.l1]\nfunction = "m.py:l1"\non = "images"\nbetter = "lower"')
    forge("add", "study", "study.toml")
    assert "l1" in run(f"ours={OURS}")["rows"][0]["means"]["nv"]


def test_advice_names_the_registry_that_was_given(forge, jobs):
    shutil.rmtree("out/mug")
    evaluating = ("eval", "--gt", GT, f"ours={OURS}", "--cpu", "--db", "my study.db")
    forge(*shlex.split(forge(*evaluating, code=1).err.splitlines()[-1])[1:])
    assert "3 (1 failed)" in forge(*evaluating).out


def test_names_may_have_tags_and_patterns_may_hold_equals_signs():
    given = ["a=lr=0.1/{obj}.glb", "b:seed=0,step=5=s{seed}/x=1/{obj}.glb", "c=d:e=f/{obj}.glb"]
    expected = {"a": "lr=0.1/{obj}.glb", "b:seed=0,step=5": "s{seed}/x=1/{obj}.glb", "c": "d:e=f/{obj}.glb"}
    assert read_methods(given) == expected


def test_a_list_of_seeds_makes_a_cell_for_each(forge, jobs, tmp_path):
    root = tmp_path / OURS.partition("/")[0]
    for seed in (0, 1):
        shutil.copytree(root, f"{root}{seed}")
    seeded = OURS.replace("/", "{seed}/", 1)
    assert "{seed}" in forge("eval", "--gt", GT, f"ours:seed=0,1={OURS}", code=2).err
    assert "twice" in forge("eval", "--gt", GT, f"ours:seed=0,1={seeded}", f"ours:seed=1={seeded}", code=2).err
    done = forge("eval", "--gt", GT, f"ours:seed=0,1,k=v={seeded}", "--json", "--cpu")
    assert "forge table gso default --over seed --latex" in done.err
    rows = json.loads(done.out)["rows"]
    assert [row["method"] for row in rows] == ["ours:k=v,seed=0", "ours:k=v,seed=1"]


def test_a_second_run_skips_no_change_to_the_folders(forge, jobs, tmp_path):
    evaluating = "eval", "--gt", GT, f"ours={OURS}", "--cpu"
    for _ in range(2):
        forge(*evaluating)
    forge("remove", "gso", "default", "ours")
    assert "ours" in forge(*evaluating).out
    for path in tmp_path.glob(OURS.replace("{obj}", "*")):
        path.unlink()
    assert "matches none" in forge(*evaluating, code=2).err


def test_python_gives_the_same_rows(forge, jobs):
    done = forgebench.evaluate(GT, {"ours": OURS}, cpu=True)
    assert (done.dataset, done.setting, done.final, done.progress.scored) == ("gso", "default", True, 3)
    (row,) = json.loads(forge("table", "gso", "default", "--json").out)["rows"]
    assert done.rows[0]["cd_l1"] == row["means"]["geometry"]["cd_l1"]
