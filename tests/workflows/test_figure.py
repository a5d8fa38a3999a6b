"""`forge figure`: which objects it picks, what its panels show, and the file that it writes."""

import shutil

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from forgebench.evaluator.scoring import Evaluator
from forgebench.evaluator.viewer import ObjectViewer, for_viewing
from forgebench.jobs import Prediction, ScoreJob, Source
from forgebench.protocols.protocol import Protocol
from forgebench.report.site.pictures import DISTANCE_RANGE
from forgebench.workflows.figure import run
from tests.support.shapes import camera
from tests.support.splat_cases import columns_of, random_scene, write_ply, write_scene
from tests.support.tiny_study import add_shapes, add_tiny_dataset, ball, score_all

# How far each ball of the method `big` stands out from its GT, whose longest side is 1.
GROWTH = {"a": 0.02, "b": 0.08, "c": 0.01, "d": 0.04, "e": 0.06}
SMALL = ("--dpi", 60, "--width", 4, "--cpu")


@pytest.fixture
def balls(forge, tmp_path):
    add_tiny_dataset(forge, tmp_path, dict.fromkeys(GROWTH, ball()))
    add_shapes(forge, tmp_path, "big", {f"{name}.glb": ball(0.5 + more, (0, 0, 200)) for name, more in GROWTH.items()})
    score_all(tmp_path)


@pytest.fixture
def grids(monkeypatch):
    """Collect each grid that is laid out."""
    grids, lay_out = [], run.figure_bytes
    monkeypatch.setattr(run, "figure_bytes", lambda grid, *rest: grids.append(grid) or lay_out(grid, *rest))
    return grids


@pytest.fixture
def figure(forge, grids, balls):
    """Run the command, and give its grid."""

    def draw(*words, code=0):
        result = forge("figure", "d", "1v", "--out", "f.png", *SMALL, *words, code=code)
        assert result.out.strip() == grids[-1].caption
        return grids[-1]

    return draw


def middle(panel):
    return np.array(panel.image.getpixel((panel.image.width // 2, panel.image.height // 2)))


def names(grid):
    return "".join(row.name for row in grid.rows)


def test_each_rule_picks_its_objects_and_says_so(figure, forge):
    for rule, count, expected in (("best", 2, "ca"), ("worst", 2, "be"), ("median", 1, "d"), ("median", 3, "ade")):
        grid = figure("--pick", rule, "-n", count, "--metric", "cd_l1")
        assert names(grid) == expected
        assert rule in grid.caption and "of 5" in grid.caption
    assert names(figure("--pick", "worst", "-n", 1, "--metric", "psnr")) == "b"
    seeded = [figure("--seed", seed, "-n", 2) for seed in (1, 1, 2, 3)]
    assert names(seeded[0]) == names(seeded[1]) and len(set(map(names, seeded))) > 1
    assert "seed 3" in seeded[3].caption
    forge("exclude", "d", "b", "--reason", "broken")
    assert names(figure("--pick", "worst", "-n", 1)) == "e"
    assert names(figure("--objects", "e,b")) == "eb"


def test_the_styles_show_colour_normals_and_the_true_distance(figure):
    grid = figure("--objects", "d", "--style", "color,normals,error,missing,overlay", "--error-max", 6)
    colour, normals, error, missing, overlay = (row.panels for row in grid.rows)
    assert grid.headings == ["big", "GT"] and grid.bar.top == pytest.approx(6)
    assert middle(colour[0]).tolist() == [0, 0, 200] and middle(colour[1]).tolist() == [200, 0, 0]
    assert middle(normals[0]) == pytest.approx([128, 128, 255], abs=15)
    for panel in (error[0], missing[0]):  # The gap is 4 of 6, and the light scales the bar's colour there.
        assert middle(panel) == pytest.approx(0.9 * grid.bar.colours[170], abs=10)
    assert middle(overlay[0])[0] > 2 * middle(overlay[0])[2]
    assert figure("--objects", "d", "--style", "error").bar.top == 100 * DISTANCE_RANGE


def test_every_kind_of_prediction_has_a_panel(figure, forge, tmp_path):
    cloud = trimesh.PointCloud(ball().sample(3000), colors=np.tile([0, 200, 0, 255], (3000, 1)))
    add_shapes(forge, tmp_path, "mixed", {"a.stl": ball(), "b.ply": cloud})
    write_ply(tmp_path / "mixed/c.ply", columns_of(random_scene(50, 0)))
    forge("add", "meshes", "d", "1v", "mixed", "mixed", "--place", "none")
    forge("fail", "d", "1v", "mixed", "d", "--reason", "crashed")
    score_all(tmp_path)
    grid = figure("mixed", "big", "--objects", "a,b,c,d,e", "--style", "colour,error", code=1)
    colour, error = ([row.panels[0] for row in grid.rows[start::2]] for start in (0, 1))
    assert colour[0].is_stand_in and "shown as clay" in grid.caption
    assert np.asarray(colour[1].image).reshape(-1, 3).min(0).tolist() == [0, 200, 0]
    assert np.asarray(colour[2].image).min() < 200
    assert [panel.text for panel in error] == ["", "", "no surface", "failed", "not scored"]
    assert "4 of 5 that every method has scored so far (not final)" in figure(code=1).caption


def test_a_folder_of_views_is_shown_from_one_of_them(figure, forge, tmp_path):
    for name in GROWTH:
        (tmp_path / "views" / name).mkdir(parents=True)
        for tag, shade in (("orbit00", 10), ("orbit01", 90)):
            Image.new("RGB", (32, 32), (shade, 0, 0)).save(tmp_path / f"views/{name}/{tag}.png")
    forge("add", "meshes", "d", "1v", "views", "views")
    score_all(tmp_path)
    assert middle(figure("views", "-n", 1).rows[0].panels[0]).tolist() == [90, 0, 0]
    assert middle(figure("views", "-n", 1, "--view", "orbit00").rows[0].panels[0]).tolist() == [10, 0, 0]
    assert "orbit00" in forge("figure", "d", "1v", "views", "--view", "0,0", "--out", "f.png", "--cpu", code=2).err


def test_a_gt_that_is_a_folder_of_views_is_shown_with_the_colour_error(forge, grids, tmp_path):
    for folder, shade in (("gt", 200), ("m", 140)):
        (tmp_path / folder / "a").mkdir(parents=True)
        Image.new("RGB", (32, 32), (shade,) * 3).save(tmp_path / folder / "a/000.png")
    forge("add", "dataset", "v", "--gt", "gt/{obj}", "--set", "metrics=psnr")
    forge("add", "meshes", "v", "1v", "m", "m")
    score_all(tmp_path)
    forge("figure", "v", "1v", "--out", "f.png", "--style", "colour,error", *SMALL)
    (image, gt), (error, _) = (row.panels for row in grids[0].rows)
    assert (middle(image)[0], middle(gt)[0], grids[0].bar.label) == (140, 200, "mean RGB error")
    assert middle(error) == pytest.approx(grids[0].bar.colours[round(60 / grids[0].bar.top)], abs=2)


def test_a_scene_shows_images_beside_its_photo(forge, grids, tmp_path):
    scene = write_scene(tmp_path / "scenes/lego")
    forge("add", "dataset", "n", "--exp", "scenes", "--set", "metrics=psnr")
    shutil.copytree(scene / "test", tmp_path / "copies/lego")
    forge("add", "meshes", "n", "full", "copies", "copies")
    score_all(tmp_path)
    forge("figure", "n", "full", "--out", "f.png", "--style", "colour,error", *SMALL)
    (copy, photo), (error, _) = ([np.asarray(panel.image, int) for panel in row.panels] for row in grids[0].rows)
    assert photo.min() < 200 and np.abs(copy - photo).max() <= 2 and error.min() > 240
    assert photo.shape[0] / photo.shape[1] == pytest.approx(24 / 32, abs=0.01)


def test_the_input_column_shows_the_settings_photos(forge, grids, shared, tmp_path):
    toys = shared / "fixtures/toys"
    forge("add", "dataset", "t", "--protocol", "toys300", "--exp", toys / "exp", "--set", "metrics=cd_l1")
    forge("add", "meshes", "t", "1v", "close", toys / "pred/close", "--place", "none")
    score_all(tmp_path)
    forge("figure", "t", "1v", "--objects", "spot_000", "--view", "front", "--out", "f.png", *SMALL)
    assert grids[0].headings == ["Input", "close", "GT"]
    shown = np.asarray(grids[0].rows[0].panels[0].image).reshape(-1, 3)
    photo = np.asarray(Image.open(toys / "exp/inputs/spot_000_front.png")).reshape(-1, 4)
    assert np.median(shown[shown.min(1) < 245], 0) == pytest.approx(np.median(photo[photo[:, 3] == 255, :3], 0), abs=8)


@pytest.mark.parametrize("suffix, start", [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_a_file_replaces_only_a_figure_and_names_stay_text(balls, forge, tmp_path, suffix, start):
    forge("add", "meshes", "d", "1v", "a$_$<b>", "big", "--place", "none")
    score_all(tmp_path)
    path = tmp_path / f"f.{suffix}"
    path.write_text("mine")
    forge("figure", "d", "1v", "--out", path, *SMALL, code=2)
    forge("figure", "d", "1v", "--out", path, *SMALL, "-n", 2, "--force")
    forge("figure", "d", "1v", "--out", path, *SMALL, "-n", 1)
    assert path.read_bytes().startswith(start) and b"Type3" not in path.read_bytes()
    assert suffix != "svg" or ">a$_$&lt;b&gt;</text>" in path.read_text()


def test_bad_options_are_refused_before_any_drawing(balls, forge, tmp_path):
    for words in (
        *("--style wire", "--pick nicest", "--objects zz", "--objects a --pick best", "-n 0", "--dpi 2400 --width 99"),
        *("--width nan", "--metric all", "--pick best --of nobody", "--view 100,0", "--up w", "--out f.gif", "nobody"),
    ):
        assert "error: " in forge("figure", "d", "1v", "--out", "f.png", "--cpu", *words.split(), code=2).err
    assert not list(tmp_path.glob("f.*"))


def test_a_protocols_own_alignment_is_drawn(tmp_path):
    gt = trimesh.creation.box((1, 0.6, 0.3)).subdivide().subdivide()
    gt.export(tmp_path / "gt.glb")
    gt.copy().apply_scale(3).apply_translation([2, 1, 0]).export(tmp_path / "p.glb")
    protocol = Protocol.named("general", ["points_frame=mean_xy", "points=vertices"])
    job = ScoreJob(
        "o", protocol, Prediction(Source(str(tmp_path / "p.glb"))), Source(str(tmp_path / "gt.glb")), (), True
    )
    viewer = ObjectViewer(Evaluator("cpu").prefetch([for_viewing(job)]).objects[0], torch.device("cpu"))
    view = camera((2, 1, 1))
    assert viewer.prediction(job).outline(view) == pytest.approx(viewer.gt.outline(view), abs=0.01)
