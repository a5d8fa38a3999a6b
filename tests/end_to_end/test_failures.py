"""`forge fail`: what an empty prediction scores, and where the failure shows."""

import json
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
import trimesh
from PIL import Image

from forgebench.evaluator.scoring import Evaluator
from forgebench.jobs import Prediction, ScoreJob, Source, View
from forgebench.metrics.catalogue import shipped_metrics
from forgebench.metrics.declaration import Input
from forgebench.protocols.protocol import Protocol
from tests.end_to_end.test_general import SMALL, save
from tests.support.registry_kit import drain, make_meshes, registry_fixture, state_of  # noqa: F401
from tests.support.shapes import DEVICE, camera

PRESETS = sorted(file.name.removesuffix(".toml") for file in files("forgebench.protocols.presets").iterdir())
EMPTY = Prediction(Source(""), "empty")


@pytest.fixture(scope="module")
def evaluator():
    return Evaluator(DEVICE)


@pytest.fixture(scope="module")
def ball(tmp_path_factory):
    """A sphere of radius 0.5, a little off the origin."""
    path = tmp_path_factory.mktemp("gt") / "ball.ply"
    trimesh.creation.icosphere(4, 0.5).apply_translation([0.03, 0, 0]).export(path)
    return Source(str(path))


@pytest.mark.parametrize("name", PRESETS)
def test_every_protocol_measures_a_sphere_from_its_centre(evaluator, ball, name):
    protocol = Protocol.named(name)
    if protocol.has_scenes:
        assert not protocol.geometry_metrics
        return
    wanted = ",".join([*protocol.geometry_metrics, "cd_l1", "accuracy", "f@0.9", "recall@0.9", "hausdorff95"])
    protocol = protocol.with_overrides([f"metrics={wanted}", "samples=2000"])
    (scores,) = evaluator.evaluate([ScoreJob("ball", protocol, EMPTY, ball, (), True)])
    assert not scores.failures and list(scores.geometry) == list(protocol.metrics) and not any(scores.f_curve)
    for metric in ("cd_l1", "accuracy", "hausdorff95"):
        assert scores.geometry[metric] == pytest.approx(0.5 * protocol.points_scale, rel=0.02)
    assert not any(value for key, value in scores.geometry.items() if not protocol.metric(key).lower_is_better)


def test_no_metric_rewards_a_failure_with_a_free_zero():
    for metric in shipped_metrics().values():
        assert not (metric.lower_is_better and metric.empty_value == 0), f"give {metric.name} a `when_empty`"
        assert metric.on is not Input.MESHES or metric.empty_value is not None


def test_every_view_metric_has_a_value_for_a_blank_render(evaluator, ball, tmp_path):
    pixels = np.zeros((40, 48, 4), np.uint8)
    pixels[:20] = (0, 0, 0, 255)
    Image.fromarray(pixels).save(tmp_path / "half.png")
    names = [name for name, metric in shipped_metrics().items() if metric.per_view and not metric.network]
    protocol = Protocol.named("general").with_overrides([f"metrics={','.join(names)}"])
    view = View("front", camera((0, -2, 0)), Source(str(tmp_path / "half.png")))
    job = ScoreJob("ball", protocol, EMPTY, ball, (view,), False)
    scores, alone = evaluator.evaluate([job, replace(job, gt=None, protocol=protocol.with_overrides(["metrics=psnr"]))])
    assert set(scores.views["front"]) == set(names) and "other_frame" not in scores.flags
    assert scores.views["front"]["coverage"] == 0
    # Half of the pixels are black where the render is white.
    assert scores.views["front"]["psnr"] == alone.views["front"]["psnr"] == pytest.approx(10 * np.log10(2), abs=1e-4)


def test_the_networks_score_a_failure_as_they_would_a_mesh_that_is_out_of_sight(evaluator, ball, tmp_path):
    trimesh.creation.icosphere(0, 0.1).apply_translation([0, -50, 0]).export(tmp_path / "behind.ply")
    protocol = Protocol.named("general", ["metrics=lpips,clip"])
    job = ScoreJob("ball", protocol, EMPTY, ball, (View("front", camera((0, -2, 0), (64, 64))),), False)
    unseen = replace(job, prediction=Prediction(Source(str(tmp_path / "behind.ply")), "mesh"))
    empty, expected = (scores.views["front"] for scores in evaluator.evaluate([job, unseen]))
    assert empty == pytest.approx(expected, abs=1e-5) and empty["lpips"] > 0.1 and empty["clip"] < 0.99


def test_a_failure_makes_the_cell_final_and_shows_everywhere(forge, tmp_path):
    for name in ("a", "b", "c"):
        save(tmp_path / f"gt/{name}.ply", "ball", 7, 3)
    save(tmp_path / "ours/a.ply", "ball", 2, 1)
    (tmp_path / "ours/b.ply").write_text("cut short")
    (tmp_path / "small.toml").write_text(SMALL)
    forge("add", "dataset", "d", "--gt", "gt", "--protocol", "small.toml")
    forge("add", "meshes", "d", "1v", "ours", "ours", "--place", "fit")
    forge("add", "meshes", "d", "1v", "gt", "--pred-is-gt")
    forge("claim", "--cpu", code=None)
    cell = ("d", "1v", "ours")
    assert "did not fail" in forge("fail", *cell, "a", "c", "--reason", "x", code=2).err
    assert "--reason" in forge("fail", *cell, "c", code=2).err
    assert "forge claim" in forge("fail", *cell, "b", "c", "--reason", "50% & out of memory").err
    forge("table", "d", "1v", code=1)
    forge("claim", "--cpu")

    for style in ([], ["--md"], ["--latex"], ["--csv"], ["--json"]):
        assert "3 (2 failed)" in forge("table", "d", "1v", *style).out
    for command in (["compare", *cell, "gt"], ["compare", *cell, "gt", "--json"], ["status", "--json"]):
        assert "3 (2 failed)" in forge(*command).out
    assert "3 (2 failed)" in forge("show", *cell, "c", "--png", "c.png", "--cpu").out
    assert "3/3 final (2 failed)" in forge("status").out
    forge("export", *cell, "--out", "x")
    summary = json.loads((tmp_path / "x/summary.json").read_text())
    assert (summary["count"], summary["declared_failures"]["b"]) == ("3 (2 failed)", "50% & out of memory")
    assert summary["means"]["geometry"]["f05"] == pytest.approx(1 / 3)
    assert summary["means"]["geometry"]["cd_l1"] == pytest.approx(2 * 0.5 / 3, abs=0.01)
    forge("report", "--out", "site", "--cpu")
    assert "3 (2 failed)" in (tmp_path / "site/index.html").read_text()
    forge("audit", *cell, "--cpu")

    assert forge("fail", *cell, "c", "--undo").out == "b\t50% & out of memory\n"
    assert "pending 2/3 (1 failed)" in forge("table", "d", "1v", code=1).out


def test_a_later_prediction_takes_the_failures_place(forge, registry, tmp_path):
    forge("add", "meshes", "fb", "4v", "b", make_meshes(tmp_path / "b", ["cup_1", "cup_1_b"]))
    forge("fail", "fb", "4v", "b", "mug", "--reason", "crashed")
    drain(registry)
    assert state_of(registry, "b").count == "3 (1 failed)"
    forge("add", "meshes", "fb", "4v", "b", make_meshes(tmp_path / "b", ["mug"]))
    assert state_of(registry, "b").count == "pending 2/3"
