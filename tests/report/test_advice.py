"""Each command that `forge status` advises is run here, and must help."""

import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from forgebench.errors import InputError
from forgebench.evaluator.placement.cammap import camera_map
from forgebench.jobs import Failed, PlaceJob
from tests.support.registry_kit import NAMES, drain, fake_outcome, registry_fixture, state_of  # noqa: F401


def follow(forge):
    """Run the advice for the one cell, except `claim`, and give each command's name."""
    (cell,) = json.loads(forge("status", "--json").out)["cells"]
    steps = [shlex.split(step)[1:] for step in cell["next"]]
    for step in steps:
        if step[0] != "claim":
            forge(*step)
    return [step[0] for step in steps]


def failing_mug(cause):
    return lambda job: Failed(cause(job)) if job.object_name == "mug" else fake_outcome(job)


@pytest.mark.parametrize(("other", "hint"), [(None, "mug: expected {}/mug.glb"), ("Mug.glb", "is it {}/Mug.glb?"),
                                             ("mug.fbx", "{}/mug.fbx is in a format")])  # fmt: skip
def test_a_missing_mesh_is_located_and_can_be_declared_a_failure(forge, registry, tmp_path, other, hint):
    (tmp_path / "a/mug.glb").rename(tmp_path / "a" / other if other else tmp_path / "gone")
    forge("add", "meshes", "fb", "4v", "a", "a")
    drain(registry)
    assert hint.format(tmp_path / "a") in forge("status").out
    assert follow(forge) == ["fail"]
    drain(registry)
    assert state_of(registry).final and list(state_of(registry).failures) == ["mug"]


@pytest.mark.parametrize(
    ("cause", "advised"),
    [
        (lambda job: f"{job.prediction.source.path}: not a mesh", "fail"),
        (lambda job: f"{job.gt.path}: not a mesh", "exclude"),
        (lambda job: f"{job.prediction.source.path}: RuntimeError: a bug", "retry"),
        (lambda job: "killed its worker 3 times while running alone", "retry"),
        (lambda job: "ran past the time limit of 60 s", "retry"),
    ],
)
def test_retry_is_advised_only_where_another_try_can_help(forge, registry, cause, advised):
    drain(registry, score=failing_mug(cause))
    assert follow(forge) == [advised]
    # A file that was at fault would fail again, so only the empty prediction may now reach the scorer.
    claims = drain(registry)
    assert state_of(registry).final
    assert [claim.job.prediction.kind for claim in claims] == {"fail": ["empty"], "retry": ["mesh"]}.get(advised, [])


@pytest.mark.parametrize("folder", ["time limit", "out of memory", "ValueError"])
def test_a_folders_name_does_not_change_the_advice(forge, registry, tmp_path, folder):
    forge("add", "meshes", "fb", "4v", "a", (tmp_path / "a").rename(tmp_path / folder))
    drain(registry, score=failing_mug(lambda job: f"{job.prediction.source.path}: not a mesh"))
    assert follow(forge) == ["fail"]


def test_a_wrong_camera_map_is_replaced_by_the_one_that_the_meshes_record(forge, registry, tmp_path):
    record = {"pipeline": "recentered", "c2w_cv": np.eye(4).tolist(), "distance": 2, "scale": 1}
    for name in NAMES:
        (tmp_path / f"a/{name}.cams.json").write_text(json.dumps(record))

    def score(job):
        try:
            return camera_map(job) if isinstance(job, PlaceJob) else fake_outcome(job)
        except InputError as error:
            return Failed(str(error))

    forge("add", "meshes", "fb", "4v", "a", "a", "--place", "cammap")
    drain(registry, score=score)
    assert follow(forge) == ["add"]
    drain(registry, score=score)
    assert state_of(registry).final and state_of(registry).cell.run.placement == "cammap-recenter"


@pytest.mark.parametrize("cause", ["mixed", "is_gt"])
def test_the_advice_for_a_held_cell_releases_it(forge, registry, tmp_path, cause):
    drain(registry)
    if cause == "mixed":
        (tmp_path / "a/mug.glb").write_text("from a rerun")
    else:
        for name in NAMES:
            shutil.copyfile(tmp_path / f"exp/gt/{name}/canon.glb", tmp_path / f"a/{name}.glb")
    drain(registry)
    assert [hold.cause for hold in state_of(registry).holds] == [cause] and not state_of(registry).final
    assert follow(forge) == ["add"]
    drain(registry)
    assert state_of(registry).final


def test_a_photo_that_is_gone_can_be_excluded(forge, registry, tmp_path):
    (tmp_path / "exp/inputs/mug_front.png").write_text("no image")
    drain(registry)
    assert follow(forge) == ["exclude"] and state_of(registry).final


def test_a_kind_that_no_metric_takes_is_blamed_on_neither_the_method_nor_the_dataset(forge, registry, shared, tmp_path):
    (tmp_path / "a/mug.glb").unlink()
    shutil.copyfile(shared / "real-cases/nan_splat.ref.ply", tmp_path / "a/mug.ply")
    (cell,) = json.loads(forge("status", "--json", "--set", "metrics=cd_l1").out)["cells"]
    assert cell["failed_objects"] == ["mug"] and cell["next"][-1] == "forge add meshes fb 4v a DIR"


def test_one_failed_metric_leaves_a_table_of_the_others(forge, registry):
    def score(job):
        return replace(fake_outcome(job), failures={"ssim": "the crop is under 11 px"})

    drain(registry, score=score)
    assert follow(forge) == ["table"]


def test_rescore_says_so_and_excluding_all_can_be_undone(forge, registry):
    drain(registry)
    forge("rescore", "fb")
    assert "0/3, 3 pending rescore" in forge("status").out and "stale" not in forge("status").out
    assert "3 pending rescore" in forge("table", "fb", "4v", code=1).err
    forge("exclude", "fb", *NAMES, "--reason", "a test")
    assert follow(forge) == ["exclude"] and len(state_of(registry).expected) == 3


WITHOUT_TORCH = """
import sys
class Refuser:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("torch", "torchvision", "lpips", "open_clip"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
sys.meta_path.insert(0, Refuser())
"""


@pytest.mark.parametrize("arguments", ["claim", "score a/mug.glb a/mug.glb"])
def test_a_command_that_needs_torch_says_so(registry, tmp_path, monkeypatch, arguments):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(WITHOUT_TORCH)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
    command = [sys.executable, "-m", "forgebench", "--db", "forge.db", *arguments.split()]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 2 and "pip install torch" in run.stderr and "Traceback" not in run.stderr
