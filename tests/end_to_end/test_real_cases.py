"""The files of ../shared/real-cases, each scored against its plain twin."""

import pytest

from forgebench.evaluator.scoring import Evaluator
from forgebench.formats.dataset.rig import rig_views
from forgebench.jobs import Prediction, ScoreJob, Source
from forgebench.protocols.protocol import Protocol
from tests.support.shapes import DEVICE


@pytest.fixture(scope="module")
def score(shared):
    evaluator, folder = Evaluator(DEVICE), shared / "real-cases"

    def run(file, gt=None, overrides=(), kind="mesh"):
        protocol = Protocol.named("general", ["metrics=psnr,f02,vol_iou", *overrides])
        gt = gt or file.replace("/", ".").partition(".")[0] + ".ref.glb"
        prediction, views = Prediction(Source(str(folder / file)), kind), tuple(rig_views(protocol.preset.rig))[1::20]
        job = ScoreJob("case", protocol, prediction, Source(str(folder / gt)), views, geometry=kind == "mesh")
        return evaluator.evaluate([job])[0]

    return run


def lowest_psnr(scores):
    return min(view["psnr"] for view in scores.views.values())


@pytest.mark.parametrize(
    "file", ["doubled_faces.obj", "alpha_cutout.glb", "colour_twice.ply", "emissive.glb", "linear_colour.glb"]
)
def test_colour_rules_apply_as_authored_and_not_as_stored(score, file):
    authored = score(file)
    assert lowest_psnr(authored) > 30 > lowest_psnr(score(file, overrides=["materials=stored", "metrics=-geometry"]))
    assert authored.geometry["f02"] > 0.95


@pytest.mark.parametrize("file", ["texture_folder/meshes/model.obj", "meshopt.glb", "small_hole.glb"])
def test_these_are_read_under_every_protocol(score, file):
    scores = score(file, overrides=["materials=stored"])
    assert lowest_psnr(scores) > 30
    assert min(scores.geometry["f02"], scores.geometry["vol_iou"]) > 0.95


def test_without_its_library_an_obj_has_geometry_alone(score):
    scores = score("no_material.obj")
    assert scores.geometry["f02"] > 0.95
    assert "missing material library not_shipped.mtl" in scores.failures["psnr"]
    assert "no_colour" not in scores.flags


def test_nan_splats_are_left_out_and_counted(score):
    bad, twin = (score(file, "nan_splat.gt.glb", kind="splats") for file in ("nan_splat.ply", "nan_splat.ref.ply"))
    assert lowest_psnr(bad) == pytest.approx(lowest_psnr(twin), abs=0.05)
    assert bad.flags["bad_splats"].startswith("1 of 3,000")
