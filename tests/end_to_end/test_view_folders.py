"""Folders of views as predictions and as the GT, and the image rules of syncdreamer and eschernet."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from tests.end_to_end.test_general import SMALL, save
from tests.support.hub_weights import small_dinov2_fixture, vgg_fixture  # noqa: F401
from tests.support.registry_kit import NAMES, drain, make_meshes, registry_fixture, state_of  # noqa: F401

# From EscherNet's metrics/eval_2D_NVS.py at 569240f, run on the folders of the `eschernet_views` fixture.
ESCHERNET = {"lpips": 0.0640199, "ssim": 0.8903618, "psnr": 25.887247}


@pytest.fixture
def chicken(shared):
    return shared / "field/chicken"


@pytest.fixture
def eschernet_views(chicken, tmp_path):
    """25 views, with the GT's at twice the size."""
    folders = tmp_path / "ours/chicken", tmp_path / "gt/chicken"
    for folder in folders:
        folder.mkdir(parents=True)
    for number in range(25):
        name = f"{number % 16:03d}.png"
        shutil.copy(chicken / "pred_views" / name, folders[0] / f"{number}.png")
        large = Image.open(chicken / "gt_views" / name).resize((512, 512), Image.Resampling.NEAREST)
        large.save(folders[1] / f"{number:03d}.png", compress_level=1)
    return folders


def write_views(folder, names, seed=0, size=32):
    folder.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(40, 200, (len(names), size, size, 3), np.uint8)
    for name, image in zip(names, pixels, strict=True):
        Image.fromarray(image).save(folder / f"{name}.png")
    return pixels


def score(forge, *arguments):
    return json.loads(forge("score", *arguments, "--cpu", "--json").out)


def test_syncdreamer_gives_the_authors_values(forge, chicken, vgg):
    expected = json.loads((chicken.parent / "expected.json").read_text())["chicken"]["syncdreamer_views"]
    result = score(forge, chicken / "pred_views", chicken / "gt_views", "--protocol", "syncdreamer")
    assert result["nv"] == pytest.approx({name: each["value"] for name, each in expected.items()}, abs=0.002)
    # expected.json's SSIM holds float32's rounding. This is torchmetrics 0.11.4's value in float64.
    assert result["nv"]["ssim"] == pytest.approx(0.8855252, abs=1e-6)
    assert (len(result["views"]), list(result["not_applicable"])) == (16, ["chamfer", "iou"])


def test_eschernet_gives_the_authors_values(forge, eschernet_views):
    result = score(forge, *eschernet_views, "--protocol", "eschernet")
    assert result["nv"] == pytest.approx(ESCHERNET, abs=1e-5)
    assert list(result["views"]) == [f"{number:03d}" for number in range(10, 25)] and not result["flags"]


def test_syncdreamers_ssim_takes_its_range_from_the_images(forge, tmp_path):
    images = [write_views(tmp_path / name, ["000"], seed)[0] / 255 for seed, name in enumerate(["ours", "gt"])]
    result = score(forge, "ours", "gt", "--protocol", "syncdreamer", "--set", "metrics=-lpips")
    form = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": max(map(np.ptp, images))}
    assert result["nv"]["ssim"] == pytest.approx(structural_similarity(*images, channel_axis=2, **form), abs=1e-5)
    assert "lacks 001" in result["flags"]["fewer_views"]


def test_images_are_paired_by_number_or_by_name(forge, tmp_path):
    psnr = ("--set", "metrics=psnr")
    ours, gt = write_views(tmp_path / "ours", range(11)), write_views(tmp_path / "gt", ["010", "002", "002-depth"], 1)
    expected = {"002": peak_signal_noise_ratio(gt[1], ours[2]), "010": peak_signal_noise_ratio(gt[0], ours[10])}
    assert {tag: row["psnr"] for tag, row in score(forge, "ours", "gt", *psnr)["views"].items()} == pytest.approx(
        expected
    )
    write_views(tmp_path / "named", ["top", "left"])
    assert list(score(forge, "named", "named", *psnr)["views"]) == ["left", "top"]
    assert "no image for 2 of the GT's 2 views" in forge("score", "ours", "named", *psnr, code=2).err
    write_views(tmp_path / "ours", ["02"])
    assert "two images for one view" in forge("score", "ours", "gt", *psnr, code=2).err


def test_views_meet_a_mesh_only_through_the_rigs_cameras(forge, tmp_path):
    (tmp_path / "small.toml").write_text(SMALL)
    mesh, small = save(tmp_path / "box.ply", "box"), ("--protocol", "small.toml")
    write_views(tmp_path / "views", ["000", "001"])
    as_prediction, as_gt = score(forge, "views", mesh, *small), score(forge, mesh, "views", *small)
    assert as_prediction["nv"] == pytest.approx(as_gt["nv"], abs=1e-4)
    assert as_prediction["geometry"] == {} and "cd_l1" in as_prediction["not_applicable"]
    assert "cannot be used with a folder" in forge("score", "views", mesh, *small, "--place", "fit", code=2).err
    assert "no cameras" in forge("score", "views", mesh, "--protocol", "eschernet", code=2).err
    write_views(tmp_path / "views", ["002"])
    assert "numbered 0 to 1" in forge("score", "views", mesh, *small, code=2).err
    assert "cannot be drawn" in forge("score", mesh, "views", *small, code=2).err


def test_two_folders_get_the_set_metrics_and_their_sample_size(forge, tmp_path, small_dinov2):
    write_views(tmp_path / "ours", range(2))
    result = score(forge, "ours", "ours", "--set", "metrics=fd_dinov2", "--set", small_dinov2)
    assert result["nv"] == pytest.approx({"fd_dinov2": 0}, abs=1e-4)
    assert "over 2 views, which is too small" in result["flags"]["fd_dinov2_sample"]


def table(forge, *cell):
    return {row["method"]: row for row in json.loads(forge("table", *cell, "--json").out)["rows"]}


def test_a_registry_gives_eschernets_values_and_follows_the_gts_images(forge, eschernet_views):
    evaluate = ("eval", "--gt", "gt/{obj}", "ours=ours/{obj}", "--protocol", "eschernet", "--cpu", "--name", "gso")
    forge(*evaluate)
    assert table(forge, "gso", "default")["ours"]["means"]["nv"] == pytest.approx(ESCHERNET, abs=1e-5)
    forge("check", "gso", "--cpu")
    assert "no GT meshes" in forge("add", "meshes", "gso", "default", "gt", "--pred-is-gt", code=2).err
    shutil.copy(eschernet_views[1] / "003.png", eschernet_views[1] / "012.png")
    assert "pending 0/1" in forge("table", "gso", "default", code=1).out
    (eschernet_views[1] / "013.png").rename(eschernet_views[1] / "013.bak")
    assert "013.png" in forge("add", "dataset", "other", "--gt", "gt", "--protocol", "eschernet", code=None).err


def test_views_stand_beside_meshes_with_no_geometry(forge, tmp_path):
    (tmp_path / "small.toml").write_text(
        'base = "syncdreamer"\nmetrics = ["iou"]\nrig = { size = 32, azimuths = [0, 90], focal = 30 }\n'
        'view_folders = { metrics = ["psnr"], numbers = [0, 1] }'
    )
    for seed, name in enumerate("ab"):
        save(tmp_path / f"gt/{name}.ply", "box")
        save(tmp_path / f"meshes/{name}.ply", "ball")
        write_views(tmp_path / "views" / name, ["000", "001"], seed)
    (tmp_path / "views/b/001.png").rename("later.png")
    forge("add", "dataset", "d", "--gt", "gt", "--protocol", "small.toml")
    forge("add", "meshes", "d", "1v", "mesh", "meshes", "--place", "none")
    assert "now scores psnr" in forge("add", "meshes", "d", "1v", "views", "views", "--place", "fit").err
    forge("claim", "--cpu", code=None)
    assert "pending 1/2" in forge("table", "d", "1v", code=1).out
    (tmp_path / "later.png").rename("views/b/001.png")
    forge("claim", "--cpu")
    rows = table(forge, "d", "1v")
    alone = [score(forge, f"views/{name}", f"gt/{name}.ply", "--protocol", "small.toml")["nv"]["psnr"] for name in "ab"]
    assert rows["views"]["means"] == {"nv": {"psnr": pytest.approx(np.mean(alone))}, "geometry": {"iou": None}}
    assert rows["mesh"]["means"]["geometry"]["iou"] > 0 and rows["views"]["source"] == "none"
    assert "images have no geometry" in forge("table", "d", "1v").out
    forge("report", "--out", "site", "--cpu")
    forge("export", "--out", "export")


def test_views_on_a_benchmark_of_photos_may_leave_out_the_inputs(forge, registry, tmp_path):
    for name in NAMES:
        write_views(tmp_path / "views" / name, ["cam00", f"{name}_cam02"], size=24)
    forge("add", "meshes", "fb", "4v", "views", "views")
    drain(registry)
    means = table(forge, "fb", "4v")["views"]["means"]
    assert means["nv"]["psnr"] and not any(
        [*means["iv"].values(), *means["geometry"].values(), means["nv"].get("coverage")]
    )
    # They were previews after all, and must not count for the meshes that are still to come.
    make_meshes(tmp_path / "views", NAMES[:1])
    assert state_of(registry, "views").missing == list(NAMES[1:])
