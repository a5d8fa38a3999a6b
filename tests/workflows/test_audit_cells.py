"""Splats and images through `add`, `claim` and `table`, and `forge audit` on registered cells."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from forgebench.evaluator.scoring import Evaluator
from forgebench.formats.dataset.cameras import read_camera
from forgebench.metrics.catalogue import find_metric
from forgebench.registry.db.connection import open_registry
from forgebench.registry.state.cells import cell_state
from forgebench.registry.state.history import score_jobs
from forgebench.report.audit.findings import Audit, Choices, audit_json
from forgebench.report.audit.text import print_audit
from forgebench.report.table.columns import Column
from tests.support.splat_cases import (
    columns_of,
    numpy_psnr,
    preset_pair,
    slow_render,
    trained_scene,
    write_ply,
    write_scene,
)
from tests.workflows.test_audit import GOOD, LEGACY_TO_BRUSH, POOR, expected_psnr, save_renders

QUICK = ("--set", "metrics=psnr,ssim")


def summary(forge, *cell):
    forge("export", *cell, "--out", "export")
    return json.loads(Path("export/summary.json").read_text())["means"]


@pytest.fixture
def scenes(forge, tmp_path):
    """Two scenes with different numbers of views, so that the order of the means matters."""
    folders = [
        write_scene(tmp_path / "nerf" / "one"),
        write_scene(tmp_path / "nerf" / "two", [("val", 1), ("test", 1)]),
    ]
    (tmp_path / "splats").mkdir()
    for folder, splats in zip(folders, (GOOD, POOR), strict=True):
        write_ply(tmp_path / "splats" / f"{folder.name}.ply", columns_of(splats))
        save_renders(folder, "test", tmp_path / "images" / folder.name)
    forge("add", "dataset", "nerf", "--exp", "nerf", *QUICK)
    forge("add", "meshes", "nerf", "nvs", "splats", "splats")
    return folders


def of_splats(scenes, preset, split="test"):
    return np.mean([expected_psnr(*pair, preset, split) for pair in zip(scenes, (GOOD, POOR), strict=True)])


def test_splats_and_images_are_claimed_and_tabled(forge, scenes):
    forge("add", "meshes", "nerf", "nvs", "images", "images", "--alpha", "premultiplied")
    assert "pending 0/2" in forge("table", "nerf", "nvs", code=1).out
    forge("claim", "--cpu")
    table = forge("table", "nerf", "nvs").out
    assert "PSNR (brush)" in table
    assert "convention=brush" in table
    of_images = np.mean([expected_psnr(scene, GOOD, "brush") for scene in scenes])
    for method, psnr in [("splats", of_splats(scenes, "brush")), ("images", of_images)]:
        assert summary(forge, "nerf", "nvs", method)["nv"]["psnr"] == pytest.approx(psnr, abs=2e-3)
    found = json.loads(forge("audit", "nerf", "nvs", "splats", "images", "--json").out)
    assert (found["real"], found["convention"]) == pytest.approx((of_images - of_splats(scenes, "brush"), 0), abs=2e-3)


def test_a_registered_cell(forge, scenes):
    found = json.loads(forge("audit", "nerf", "nvs", "splats", *LEGACY_TO_BRUSH, "--from-split", "val", "--json").out)
    expected = of_splats(scenes, "legacy_splat", "val"), of_splats(scenes, "brush")
    assert (found["from"]["psnr"], found["to"]["psnr"]) == pytest.approx(expected, abs=2e-3)
    assert sum(found["shapley"].values()) == pytest.approx(found["gap"], abs=1e-12)
    assert "no method 'other'" in forge("audit", "nerf", "nvs", "other", code=2).err


def test_an_incomplete_cell_gives_no_number(forge, scenes, tmp_path):
    (tmp_path / "images" / "one" / "r_1.npy").unlink()
    forge("add", "meshes", "nerf", "nvs", "images", "images", "--alpha", "premultiplied", code=None)
    result = forge("audit", "nerf", "nvs", "images", *LEGACY_TO_BRUSH, code=1)
    assert "1 of 2 objects ready: one is missing" in result.err
    assert not result.out
    assert "name the METHOD" in forge("audit", "nerf", "nvs", code=2).err


@pytest.fixture
def omni(forge, shared):
    folder = shared / "fixtures" / "omni"
    forge("add", "dataset", "omni", "--protocol", "omni300", "--exp", folder / "exp", "--set", "metrics=psnr,ssim,f01")
    return folder


def test_splats_on_a_mesh_benchmark_have_no_geometry(forge, omni, tmp_path):
    splats = trained_scene(0)
    splats |= {"means": splats["means"] / 3, "scales": splats["scales"] - 1}
    (tmp_path / "splats").mkdir()
    expected = []
    for name in [path.name for path in (omni / "exp" / "gt").iterdir()]:
        write_ply(tmp_path / "splats" / f"{name}.ply", columns_of(splats))
        camera = read_camera(omni / "exp" / "renders" / f"{name}_front.npz")
        top, bottom, left, right = camera.bbox
        render = slow_render(splats, camera)[0][top:bottom, left:right]
        photo = np.asarray(Image.open(omni / "exp" / "inputs" / f"{name}_front.png"))
        expected.append(numpy_psnr(*preset_pair("forge3d", photo, render)))
    forge("add", "meshes", "omni", "1v", "splats", "splats", "--place", "none")
    forge("claim", "--cpu")
    assert "n/a" in forge("table", "omni", "1v").out
    assert summary(forge, "omni", "1v", "splats")["iv"]["psnr"] == pytest.approx(np.mean(expected), abs=1e-3)


def test_mesh_choices_equal_the_scores_under_those_settings(forge, shared, omni, tmp_path):
    shutil.copytree(omni / "pred" / "close", "part", ignore=lambda _, names: sorted(names)[:1])
    for method, folder in [("close", omni / "pred" / "close"), ("rough", omni / "pred" / "rough"), ("part", "part")]:
        forge("add", "meshes", "omni", "1v", method, folder, code=None)
    found = json.loads(forge("audit", "omni", "1v", "rough", "--json").out)
    assert list(found["choices"]) == list(found["shapley"]) == ["antialias", "masking", "background", "ssim_border"]
    assert found["baseline"]["ranking"]["nv"]["psnr"] == ["close", "rough"]
    assert any("omni 1v part has 1 of 2 objects ready" in note for note in found["notes"])

    reference = json.loads((shared / "fixtures" / "expected.json").read_text())["omni"]["rough"]
    psnr = np.mean([[view["psnr"] for view in each["nv"].values()] for each in reference.values()])
    assert found["from"]["psnr"] == pytest.approx(psnr, abs=0.08)

    with open_registry("forge.db") as registry:
        jobs = score_jobs(registry, cell_state(registry, "omni", "1v", "rough", ["metrics=psnr,ssim"])).values()
    for choice in found["choices"].values():
        varied = [replace(job, protocol=job.protocol.with_overrides(choice["settings"].split(", "))) for job in jobs]
        outcomes = Evaluator("cpu").evaluate(varied)
        for metric in ("psnr", "ssim"):
            values = np.array([[view[metric] for view in each.views.values()] for each in outcomes])
            means = choice["means"]["rough"]
            assert (means["iv"][metric], means["nv"][metric]) == pytest.approx(
                (values[:, 0].mean(), values[:, 1:].mean())
            )
        assert choice["means"]["rough"] != found["baseline"]["means"]["rough"]


def test_a_broken_peer_is_left_out_and_a_broken_subject_is_an_error(forge, omni, tmp_path):
    for method in ("empty", "junk"):
        (tmp_path / method).mkdir()
        for path in (omni / "pred" / "rough").iterdir():
            (tmp_path / method / path.name).write_text("" if method == "empty" else "junk")
        forge("add", "meshes", "omni", "1v", method, method)
    forge("add", "meshes", "omni", "1v", "rough", omni / "pred" / "rough")
    found = json.loads(forge("audit", "omni", "1v", "--set", "metrics=psnr", "--json").out)
    assert (list(found["baseline"]["means"]), found["ranking_changes"]) == (["rough"], None)
    for method in ("empty", "junk"):
        assert any(f"ranking: {method}: {tmp_path / method}" in note for note in found["notes"])
    assert str(tmp_path / "junk") in forge("audit", "omni", "1v", "junk", "--set", "metrics=psnr", code=2).err


def test_a_choice_changes_the_ranking_only_if_a_method_overtakes_another(capsys):
    lpips, psnr = Column("nv", find_metric("lpips")), Column("nv", find_metric("psnr"))

    def means(*rows):
        return {name: {lpips: row[0], psnr: row[1]} for name, row in zip(("a", "b", "gt"), rows, strict=True)}

    varied = {
        "antialias": means((0.3, 21), (0.2, 20), (0, np.inf)),
        "masking": means((0.2, np.inf), (0.2, np.inf), (0.9, 5)),  # ties, and the ceiling, which is not ranked
    }
    baseline = means((0.1, 21), (0.2, 20), (0, np.inf))
    audit = Audit(None, Choices([lpips, psnr], baseline, varied, dict.fromkeys(varied, "x=y"), ["a", "b"]))
    found = audit_json(audit)
    assert [choice["reordered"] for choice in found["choices"].values()] == [["nv_lpips"], []]
    assert found["ranking_changes"]
    print_audit(audit)
    assert "NV LPIPS: a, b becomes b, a" in capsys.readouterr().out
