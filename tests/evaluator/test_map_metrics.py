"""The metrics of normal, depth and silhouette maps, against ray casting and the plain formulas."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from skimage.metrics import peak_signal_noise_ratio

from forgebench.evaluator import weights
from forgebench.evaluator.appearance.lpips_net import hub_file
from forgebench.evaluator.inputs.device_mesh import stage_mesh
from forgebench.evaluator.render.maps import view_maps
from forgebench.evaluator.scoring import Evaluator
from forgebench.formats.mesh.read import read_shape
from forgebench.jobs import Prediction, ScoreJob, Source, View
from forgebench.protocols.protocol import Protocol
from tests.evaluator.test_scoring import write_damaged_ball
from tests.support.ray_casting import cast_maps
from tests.support.shapes import DEVICE, camera

PIXEL_METRICS = "normal_psnr,normal_angle,depth_error,silhouette_iou"
VIEWS = (View("a", camera((2, 1, 0.7), (96, 112))), View("b", camera((-0.4, -1.6, -1.1), (96, 96))))
GT, PRED = trimesh.creation.box((0.8, 0.6, 0.5)), trimesh.creation.icosphere(1, 0.42)


def job_for(folder, pred, metrics=PIXEL_METRICS):
    if isinstance(pred, trimesh.Trimesh):
        pred.export(pred := folder / "pred.ply")
    GT.export(gt := folder / "gt.ply")
    protocol = Protocol.named("toys300", [f"metrics={metrics}"])
    return ScoreJob("box", protocol, Prediction(Source(str(pred))), Source(str(gt)), VIEWS, geometry=False)


def score(job):
    return Evaluator(DEVICE).evaluate([job])[0]


def lpips_package():
    import lpips

    model = lpips.LPIPS(net="alex", pnet_rand=True, verbose=False)
    trunk = weights.load("lpips", "alexnet", "features.", hub_file("alex"))[0]
    model.net.load_state_dict({key: trunk["features." + key.partition(".")[2]] for key in model.net.state_dict()})
    return lambda *images: model(*images, normalize=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_normal_lpips_is_the_lpips_package_on_the_two_maps(tmp_path, shared):
    job, lpips = job_for(tmp_path, PRED, "normal_lpips"), lpips_package()
    meshes = [stage_mesh(read_shape(path), torch.device("cpu")) for path in (job.prediction.source.path, job.gt.path)]
    scores = score(job)
    for view in VIEWS:
        drawn = [view_maps(mesh, [view.camera])[0].normal_image() for mesh in meshes]
        expected = lpips(*(image[:3] + 1 - image[3] for image in drawn)).item()
        assert scores.views[view.tag]["normal_lpips"] == pytest.approx(expected, abs=1e-4)


def test_each_metric_agrees_with_ray_casting(tmp_path):
    scores = score(job_for(tmp_path, PRED))
    for view in VIEWS:
        (ours, depth), (theirs, gt_depth) = (cast_maps(each.vertices, each.faces, view.camera) for each in (PRED, GT))
        both = (depth > 0) & (gt_depth > 0)
        images = [
            np.where(z[..., None] > 0, (normals + 1) / 2, 1) for normals, z in ((ours, depth), (theirs, gt_depth))
        ]
        expected = {
            "normal_psnr": peak_signal_noise_ratio(*images, data_range=1),
            "normal_angle": np.degrees(np.arccos((ours * theirs).sum(-1)[both])).mean(),
            "depth_error": np.abs(depth - gt_depth)[both].mean(),
            "silhouette_iou": both.sum() / ((depth > 0) | (gt_depth > 0)).sum(),
        }
        # The rasteriser snaps vertices to a sixteenth of a pixel, which moves a few pixels across an edge.
        assert scores.views[view.tag] == pytest.approx(expected, rel=0.01)


def test_the_gt_turned_inside_out_is_perfect(tmp_path):
    scores = score(job_for(tmp_path, trimesh.Trimesh(GT.vertices, GT.faces[:, ::-1])))
    perfect = {"normal_psnr": np.inf, "normal_angle": 0, "depth_error": 0, "silhouette_iou": 1}
    assert scores.views == {"a": pytest.approx(perfect, abs=1e-6), "b": pytest.approx(perfect, abs=1e-6)}


def test_a_prediction_that_misses_the_gt_gets_bad_scores_and_not_none(tmp_path):
    row = score(job_for(tmp_path, PRED.copy().apply_translation((0, 0, 9)))).views["a"]
    assert (row["normal_angle"], row["depth_error"], row["silhouette_iou"]) == pytest.approx((90, 0.8, 0))


def test_a_damaged_texture_fails_only_the_metrics_of_colour(tmp_path):
    write_damaged_ball(ball := tmp_path / "ball.glb")
    scores = score(job_for(tmp_path, ball, "psnr,silhouette_iou"))
    assert (list(scores.failures), list(scores.views["a"])) == (["psnr"], ["silhouette_iou"])
    assert not score(job_for(tmp_path, ball, "silhouette_iou")).flags


def test_the_maps_join_the_other_metrics_of_a_view(tmp_path):
    job = job_for(tmp_path, PRED, "psnr,depth_error")
    apart = [score(replace(job, protocol=replace(job.protocol, metrics=(name,)))) for name in job.protocol.metrics]
    assert score(job).views["b"] == apart[0].views["b"] | apart[1].views["b"]
