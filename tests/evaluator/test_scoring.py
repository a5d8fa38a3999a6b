"""The evaluator on plain jobs: what is shared, what fails alone, and what must never move."""

import json
import shutil
import sys
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from forgebench.errors import DeviceBroken, InputError, WorkerStopped
from forgebench.evaluator import scoring
from forgebench.evaluator.render.atlas import GPU_ATLAS_HEIGHT
from forgebench.evaluator.scoring import Evaluator
from forgebench.formats.hashing import sha256_file
from forgebench.jobs import Failed, Prediction, ScoreJob, Scores, Source, View
from forgebench.protocols.protocol import REVISION, Protocol
from tests.support.shapes import DEVICE, ORBIT, camera

PIXELS_ONLY = Protocol.named("fb150", ["metrics=psnr,ssim,coverage"])


@pytest.fixture(scope="module", params=["threads", "processes"])
def evaluator(request):
    evaluator = Evaluator(DEVICE)
    evaluator._decoders.in_processes = request.param == "processes"
    return evaluator


def write_ball(path, radius=0.45, centre=(0, 0, 0)):
    ball = trimesh.creation.icosphere(2, radius).apply_translation(centre)
    ball.visual.vertex_colors = (np.abs(ball.vertices - centre) / radius * 255).astype(np.uint8)
    ball.export(path)
    return Source(str(path), sha256_file(path))


def write_damaged_ball(path):
    ball, noise = trimesh.creation.icosphere(2, 0.45), np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.fromarray(noise))
    ball.visual = trimesh.visual.TextureVisuals(ball.vertices[:, :2], material=material)
    data = bytearray(ball.export(file_type="glb"))
    start = data.index(b"IDAT") + 4
    data[start : start + 64] = bytes(64)
    path.write_bytes(data)


def write_photo(path, size=(40, 48), alpha=255, mode="RGBA"):
    y, x = np.indices(size) / np.reshape(size, (2, 1, 1))
    disc = np.hypot(x - 0.5, y - 0.5) < 0.35
    Image.fromarray(np.dstack([x * 255, y * 255, x * y * 255, disc * alpha]).astype(np.uint8)).convert(mode).save(path)
    return Source(str(path), sha256_file(path))


@pytest.fixture
def job(tmp_path):
    views = (
        View("front", camera((2, 0.3, 0.4)), write_photo(tmp_path / "front.png")),
        View("side", camera((0.2, 21, 1), (60, 33)), write_photo(tmp_path / "side.png", (60, 33))),
    )
    pred = Prediction(write_ball(tmp_path / "pred.glb", 0.4, (0.02, 0, 0.03)))
    return ScoreJob("ball", PIXELS_ONLY, pred, write_ball(tmp_path / "gt.glb"), views, geometry=False)


def test_a_score_does_not_depend_on_its_batch_or_atlas(evaluator, job, monkeypatch, caplog):
    front = replace(job, views=job.views[:1])
    jobs = [front, replace(job, prediction=Prediction(job.gt)), replace(job, object_name="other"), job]
    alone = [evaluator.evaluate([each])[0] for each in jobs]
    monkeypatch.setattr(scoring, "atlas_height", lambda *_: GPU_ATLAS_HEIGHT)
    for together, expected in zip(evaluator.evaluate(jobs), alone, strict=True):
        assert together.views == {tag: pytest.approx(row, abs=1e-6) for tag, row in expected.views.items()}
    assert list(alone[0].views) == ["front"]
    assert alone[1].views != alone[3].views
    assert not caplog.records, "the batch fell back to single jobs"


def test_a_gt_s_texture_is_drawn_whatever_else_shares_its_batch(evaluator, job, tmp_path):
    ball = trimesh.creation.icosphere(2, 0.45)
    white = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.new("RGB", (4, 4), "white"))
    ball.visual = trimesh.visual.TextureVisuals(ball.vertices[:, :2], material=white)
    ball.export(tmp_path / "white.glb")
    shape_only = replace(job, gt=Source(str(tmp_path / "white.glb")))
    shutil.copy(tmp_path / "white.glb", tmp_path / "copy.glb")
    drawn = replace(shape_only, prediction=Prediction(Source(str(tmp_path / "copy.glb"))), views=(ORBIT[0],))
    ceiling = replace(shape_only, prediction=Prediction(shape_only.gt))
    assert evaluator.evaluate([shape_only, drawn])[1].views["orbit00"]["psnr"] == np.inf
    copy = replace(ceiling, prediction=drawn.prediction)
    assert evaluator.evaluate([shape_only, ceiling])[1].views == evaluator.evaluate([copy])[0].views


def test_a_gt_s_damaged_texture_fails_only_the_jobs_that_draw_it(evaluator, job, tmp_path):
    write_damaged_ball(tmp_path / "damaged.glb")
    shape_only = replace(job, gt=Source(str(tmp_path / "damaged.glb")))
    ceiling, orbit = (
        replace(shape_only, prediction=Prediction(shape_only.gt)),
        replace(shape_only, views=(ORBIT[0],)),
    )
    assert list(map(type, evaluator.evaluate([shape_only, ceiling, orbit]))) == [Scores, Failed, Failed]


def test_a_training_loop_s_autocast_changes_nothing(evaluator, job):
    (expected,) = evaluator.evaluate([job])
    with torch.autocast(torch.device(DEVICE).type):
        assert evaluator.evaluate([job]) == [expected]


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
def test_a_training_loop_s_backend_precision_is_set_aside_and_restored(evaluator):
    backends = torch.backends
    switches = backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv

    def precisions():
        return [switch.fp32_precision for switch in switches]

    before = precisions()
    try:
        backends.fp32_precision, backends.mkldnn.matmul.fp32_precision = "tf32", "bf16"
        with evaluator.computing():
            assert precisions() == ["ieee"] * 3
        assert precisions() == ["tf32", "bf16", "tf32"]
    finally:
        backends.fp32_precision = backends.mkldnn.matmul.fp32_precision = "none"
    assert precisions() == before


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
def test_several_cores_give_the_numbers_of_one_and_the_same_each_time(shared, job, torch_cores, mode, caplog):
    whole = replace(job, protocol=Protocol.named("fb150"), geometry=True)
    jobs = [whole, replace(whole, prediction=Prediction(job.gt))]
    torch_cores(1)
    alone = Evaluator("cpu").evaluate(jobs)
    torch_cores(3)
    with mode():
        evaluator = Evaluator("cpu")
        together = evaluator.evaluate(jobs)
        assert evaluator.evaluate(jobs) == together
    for got, expected in zip(together, alone, strict=True):
        assert got.views == {tag: pytest.approx(row, abs=1e-5) for tag, row in expected.views.items()}
        assert got.geometry == pytest.approx(expected.geometry, abs=1e-9)
    assert not caplog.records, "the batch fell back to single jobs"


def test_crops_wait_for_about_one_pass_of_clip_however_many_jobs_share_an_atlas(job, torch_cores, monkeypatch):
    backlog = [0]

    def crops(image, atlas):
        backlog.append(backlog[-1] + len(atlas.tiles))
        return torch.stack([tile.of(image).mean((1, 2)) for tile in atlas.tiles])

    def embed(crops):
        backlog.append(backlog[-1] - len(crops))
        return torch.nn.functional.normalize(crops)

    torch_cores(1)
    monkeypatch.setattr(scoring, "atlas_height", lambda *_: GPU_ATLAS_HEIGHT)
    network = Mock(large=False, batch=4, width=3, crops=crops, embed=embed, digests={})
    monkeypatch.setattr(scoring.Networks, "of", lambda *_: network)
    evaluator, job = Evaluator(DEVICE), replace(job, protocol=PIXELS_ONLY.with_overrides(["metrics=clip"]))
    moves = [tuple(map(tuple, trimesh.transformations.translation_matrix((0, 0, z / 20)))) for z in range(10)]
    jobs = [replace(job, prediction=replace(job.prediction, transform=move)) for move in moves]
    together = evaluator.evaluate(jobs)
    assert max(backlog) <= 4 + len(job.views)
    for scores, each in zip(together, jobs, strict=True):
        (alone,) = evaluator.evaluate([each])
        assert scores.views == {tag: pytest.approx(row, abs=1e-6) for tag, row in alone.views.items()}


def test_a_photo_larger_than_its_window_is_rendered_at_its_own_size(evaluator, job, tmp_path):
    view, photo = job.views[0], write_photo(tmp_path / "large.png", (80, 96))
    doubled = {name: 2 * getattr(view.camera, name) for name in ("fx", "fy", "cx", "cy")}
    cameras = view.camera, replace(view.camera, **doubled, frame=(80, 96), bbox=(0, 80, 0, 96))
    scaled, native = (evaluator.evaluate([replace(job, views=(View("front", each, photo),))])[0] for each in cameras)
    assert scaled.views["front"] == pytest.approx(native.views["front"], abs=1e-6)


@pytest.mark.parametrize(("photo", "cause"), [({"mode": "RGB"}, "no alpha"), ({"alpha": 127}, "mask is empty")])
def test_a_bad_photo_fails_only_the_jobs_that_use_it(evaluator, job, tmp_path, photo, cause):
    bad = replace(job.views[1], photo=write_photo(tmp_path / "bad.png", **photo))
    failed, scored = evaluator.evaluate([replace(job, views=(job.views[0], bad)), replace(job, views=job.views[:1])])
    assert "bad.png" in failed.cause
    assert cause in failed.cause
    assert isinstance(scored, Scores)


@pytest.mark.parametrize("name", ["pred.glb", "front.png"])
@pytest.mark.parametrize("valid", [True, False])
def test_a_file_changed_since_registration_is_reported_and_not_scored(evaluator, job, tmp_path, name, valid):
    if not valid:
        (tmp_path / name).write_bytes(b"half written")
    elif name == "pred.glb":
        write_ball(tmp_path / name, 0.3)
    else:
        write_photo(tmp_path / name, alpha=200)
    assert evaluator.evaluate([job])[0].changed == str(tmp_path / name)


@pytest.mark.parametrize(
    ("radius", "centre", "flagged"), [(0.4, (0, 0, 0), False), (2, (0, 0, 0), True), (0.4, (0, 0, 3), True)]
)
def test_a_prediction_in_another_frame_is_flagged(evaluator, job, tmp_path, radius, centre, flagged):
    pred = Prediction(write_ball(tmp_path / "moved.glb", radius, centre))
    protocol = PIXELS_ONLY.with_overrides(["metrics=psnr"])
    (scores,) = evaluator.evaluate([replace(job, protocol=protocol, prediction=pred)])
    assert ("other_frame" in scores.flags) == flagged


def test_a_colourless_gt_is_flagged_where_its_render_is_the_reference(evaluator, job, tmp_path):
    trimesh.creation.icosphere(2, 0.45).export(tmp_path / "bare.stl")
    photos = replace(job, gt=Source(str(tmp_path / "bare.stl")))
    outcomes = evaluator.evaluate([photos, replace(photos, views=(ORBIT[0],))])
    assert [list(scores.flags) for scores in outcomes] == [[], ["gt_no_colour"]]


def raise_from_run(monkeypatch, error, when):
    run = Evaluator._run

    def troubled(self, batch):
        if when(batch.jobs):
            raise error
        return run(self, batch)

    monkeypatch.setattr(Evaluator, "_run", troubled)


def test_a_batch_that_runs_out_of_memory_is_scored_in_smaller_pieces(evaluator, job, monkeypatch):
    jobs = [job, replace(job, object_name="other")]
    expected = evaluator.evaluate(jobs)
    raise_from_run(monkeypatch, torch.cuda.OutOfMemoryError("out of memory"), lambda jobs: len(jobs) > 1)
    for outcome, scores in zip(evaluator.evaluate(jobs), expected, strict=True):
        assert outcome.views == {tag: pytest.approx(row, abs=1e-6) for tag, row in scores.views.items()}


def test_an_unforeseen_error_fails_its_own_job(evaluator, job, monkeypatch):
    poison = replace(job, object_name="poison")
    raise_from_run(monkeypatch, ValueError("odd"), lambda jobs: poison in jobs)
    assert [type(outcome) for outcome in evaluator.evaluate([poison, job])] == [Failed, Scores]


def test_an_unforeseen_error_in_a_metric_fails_that_metric_alone(evaluator, job, monkeypatch):
    protocol = job.protocol.with_overrides(["metrics=psnr,ssim,cd_l1,vol_iou", "samples=500"])
    job = replace(job, protocol=protocol, geometry=True)
    (sound,) = evaluator.evaluate([job])
    monkeypatch.setattr("forgebench.evaluator.appearance.pixel_metrics.ssim", Mock(side_effect=KeyError("odd")))
    monkeypatch.setattr("forgebench.evaluator.geometry.holes.Holes.caps", Mock(side_effect=IndexError("odder")))
    evaluator.check_device(job.protocol)
    (scores,) = evaluator.evaluate([job])
    assert scores.failures.keys() == {"ssim", "vol_iou"} and "IndexError: odder" in scores.failures["vol_iou"]
    assert scores.geometry == {"cd_l1": sound.geometry["cd_l1"]}
    assert scores.views == {tag: {"psnr": pytest.approx(row["psnr"])} for tag, row in sound.views.items()}


@pytest.mark.parametrize(
    ("error", "stop"),
    [(RuntimeError("CUDA error: illegal address"), DeviceBroken), (torch.cuda.OutOfMemoryError(), WorkerStopped)],
)
def test_a_fault_of_the_device_within_a_metric_is_not_that_metric_s(evaluator, job, monkeypatch, error, stop):
    monkeypatch.setattr("forgebench.evaluator.appearance.pixel_metrics.ssim", Mock(side_effect=error))
    with pytest.raises(stop):
        evaluator.evaluate([replace(job, protocol=job.protocol.with_overrides(["metrics=psnr,ssim"]))])


@pytest.mark.parametrize("error", [torch.cuda.OutOfMemoryError("no room"), OSError(28, "No space left")])
def test_a_full_card_or_disk_blames_no_mesh(evaluator, job, monkeypatch, error):
    raise_from_run(monkeypatch, error, lambda jobs: True)
    monkeypatch.setattr(scoring, "Reference", Mock(side_effect=error))
    with pytest.raises(WorkerStopped) as stop:
        evaluator.evaluate([job])
    assert not isinstance(stop.value, DeviceBroken)


def test_a_lasting_error_asks_for_a_fresh_process(evaluator, job, monkeypatch):
    error = RuntimeError("CUDA error: device-side assert triggered")
    raise_from_run(monkeypatch, error, lambda jobs: True)
    monkeypatch.setattr(scoring, "Reference", Mock(side_effect=error))
    with pytest.raises(DeviceBroken, match="device-side assert"):
        evaluator.evaluate([job])


def test_the_reference_engine_says_where_to_get_its_libraries(evaluator, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvdiffrast.torch", None)
    with pytest.raises(InputError, match=r"github\.com/NVlabs/nvdiffrast"):
        evaluator.require(PIXELS_ONLY.with_overrides(["engine=reference"]))


def test_forge_score_gives_a_mesh_against_itself_the_perfect_score(forge, job):
    result = json.loads(forge("score", job.gt.path, job.gt.path, "--json", "--set", "metrics=psnr,ssim,geometry").out)
    assert result["nv"] == {"ssim": 1, "psnr": "inf"}
    perfect = dict.fromkeys(["f01", "f02", "f05", "f01_rel", "vol_iou", "f@0.1", "f@0.2"], 1) | {
        "cd_l1": 0,
        "cd_l1_rel": 0,
    }
    assert result["geometry"] == perfect | {"normal_consistency": pytest.approx(1, abs=1e-6)}
    assert "absent.glb" in forge("score", "absent.glb", job.gt.path, "--set", "metrics=psnr", code=2).err


# Not evidence that these are right (test_fixtures.py is that), only that they have not moved within a revision.
PINNED = {
    1: [
        0.467342, 0.290677, 10.585926, 0.792874, 0.699042,
        0.044596, 0.960766, 23.993089, 0.951046,
        0.005797, 0.874045, 0.997715, 1.0, 0.982609, 0.936029, 0.005797, 0.874045,
    ],
}  # fmt: skip


def test_a_change_that_moves_a_number_raises_the_revision(shared, job):
    whole = replace(job, protocol=Protocol.named("fb150"), views=(job.views[0], ORBIT[5]), geometry=True)
    pred, gt = (
        Source(str(shared / "fixtures/toys" / path))
        for path in ("pred/close/spot_000.glb", "exp/gt/spot_000/canon.glb")
    )
    (scores,) = Evaluator("cpu").evaluate([replace(whole, prediction=Prediction(pred), gt=gt)])
    numbers = [value for row in (*scores.views.values(), scores.geometry) for value in row.values()]
    assert numbers == pytest.approx(PINNED[REVISION], abs=3e-5)
