"""Which work a job's metrics cause, what jobs share, and how one metric fails without the others."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import trimesh

from forgebench.evaluator.geometry import surfaces
from forgebench.evaluator.geometry.neighbours import Cloud
from forgebench.evaluator.render import drawing
from forgebench.evaluator.scoring import Evaluator
from forgebench.jobs import Failed, Prediction, Source, View
from forgebench.metrics import catalogue
from forgebench.metrics.declaration import IMAGE_OPTIONS, Better, Input, Metric
from forgebench.protocols.protocol import Protocol
from tests.evaluator.test_scoring import job as job
from tests.evaluator.test_scoring import write_damaged_ball, write_photo
from tests.support.sampling import sample_only
from tests.support.shapes import DEVICE


@pytest.fixture(autouse=True)
def few_points(monkeypatch):
    sample_only(monkeypatch, 4000)


def asking(job, metrics, **changes):
    return replace(job, protocol=Protocol.named("fb150", [f"metrics={metrics}"]), geometry=True, **changes)


def evaluate(*jobs):
    return Evaluator(DEVICE).evaluate(jobs)


@pytest.fixture
def declare(monkeypatch):
    def add(name, compute):
        metric = Metric(name, name, Input.IMAGES, Better.LOWER, IMAGE_OPTIONS, compute)
        monkeypatch.setitem(catalogue.shipped_metrics(), name, metric)

    yield add
    catalogue.find_metric.cache_clear()


def test_a_job_does_only_the_work_that_its_metrics_need(job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(surfaces.Surface, "of")
        (scores,) = evaluate(asking(job, "psnr"))
        assert (list(scores.views["front"]), scores.geometry, scores.f_curve) == (["psnr"], {}, None)
    monkeypatch.delattr(drawing, "render_atlas")
    monkeypatch.setattr("forgebench.evaluator.inputs.loading.read_photos", Mock(side_effect=AssertionError))
    search = Mock(side_effect=Cloud.nearest_in)
    monkeypatch.setattr(Cloud, "nearest_in", search)
    (scores,) = evaluate(asking(job, "cd_l1,f01,f@0.1,normal_consistency"))
    assert list(scores.geometry) == ["cd_l1", "f01", "normal_consistency", "f@0.1"]
    assert search.call_count == 2


def test_jobs_that_want_different_metrics_share_the_reference_s_features(job, declare):
    features = Mock(side_effect=lambda image, atlas: image.mean(0))
    declare("grey", lambda pair: pair.means((pair.reference_features(features) - pair.prediction.mean(0)).abs()))
    first, second = evaluate(asking(job, "grey,psnr"), asking(job, "grey,ssim", prediction=Prediction(job.gt)))
    assert sum(len(call.args[1].tiles) for call in features.call_args_list) == len(job.views)
    assert (list(first.views["side"]), list(second.views["side"])) == (["psnr", "grey"], ["ssim", "grey"])


def test_a_nan_in_one_view_fails_its_metric_in_all_of_them(job, declare):
    declare("odd", lambda pair: torch.tensor([np.nan if tile.height == 60 else 1.0 for tile in pair.tiles]))
    (scores,) = evaluate(asking(job, "odd,psnr"))
    assert [list(row) for row in scores.views.values()] == [["psnr"], ["psnr"]]
    assert "odd of side is nan" in scores.failures["odd"]
    assert isinstance(evaluate(asking(job, "odd"))[0], Failed)


@pytest.mark.parametrize(
    ("photo", "lost", "cause"),
    [({"size": (9, 40)}, {"ssim"}, "SSIM's 11 px"), ({"mode": "RGB"}, {"ssim", "psnr"}, "no alpha")],
)
def test_a_bad_photo_fails_only_the_metrics_that_it_touches(job, tmp_path, photo, lost, cause):
    bad = replace(job.views[1], photo=write_photo(tmp_path / "bad.png", **photo))
    (scores,) = evaluate(asking(job, "ssim,psnr,cd_l1", views=(job.views[0], bad)))
    assert scores.failures.keys() == lost
    assert all("bad.png" in text and cause in text for text in scores.failures.values())
    assert [row.keys() for row in scores.views.values()] == [{"ssim", "psnr"} - lost] * 2
    assert scores.geometry["cd_l1"] == pytest.approx(0.05, abs=0.01)


def test_forge_score_gives_the_geometry_of_a_mesh_whose_texture_is_damaged(forge, job, tmp_path):
    write_damaged_ball(tmp_path / "damaged.glb")
    result = forge("score", tmp_path / "damaged.glb", job.gt.path, "--set", "metrics=psnr,ssim,f@0.10", code=1)
    assert result.out.splitlines()[0].split() == ["f@0.1", "1.0000"]
    assert "no ssim, psnr: " in result.err
    assert "damaged.glb" in result.err


def test_f_at_any_distance_steps_at_the_gap_between_two_planes(job, tmp_path):
    for name, height in (("low", 0), ("high", 0.3)):
        corners = [(-0.5, -0.5, height), (0.5, -0.5, height), (0.5, 0.5, height), (-0.5, 0.5, height)]
        trimesh.Trimesh(corners, [(0, 1, 2), (0, 2, 3)]).export(tmp_path / f"{name}.ply")
    low, high = (Source(str(tmp_path / f"{name}.ply")) for name in ("low", "high"))
    (scores,) = evaluate(asking(job, "f@0.29,f@0.31", prediction=Prediction(high), gt=low, views=(View("orbit00"),)))
    assert scores.geometry == {"f@0.29": 0, "f@0.31": 1}
