"""`forge audit` on a scene's folder, with no registry."""

import json
import shutil
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from forgebench.errors import WeightsUnavailable
from forgebench.evaluator import scoring
from forgebench.evaluator.networks import Networks
from forgebench.evaluator.render import drawing
from forgebench.evaluator.scoring import Evaluator
from forgebench.protocols.conventions import CONVENTION_OPTIONS, CONVENTIONS
from forgebench.protocols.options import CHOICES
from forgebench.report.audit.findings import shapley_values, subsets
from forgebench.workflows.audit.choose import choose_audit
from forgebench.workflows.audit.plan import Request
from tests.support.splat_cases import (
    columns_of,
    numpy_psnr,
    photos_and_renders,
    preset_pair,
    trained_scene,
    write_ply,
    write_scene,
)

LEGACY_TO_BRUSH = ("--from", "legacy_splat", "--to", "brush")
GOOD, POOR = trained_scene(0.01), trained_scene(0.1)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = write_scene(tmp_path_factory.mktemp("audit") / "toy")
    write_ply(folder / "good.ply", columns_of(GOOD))
    write_ply(folder / "poor.ply", columns_of(POOR))
    return folder


@pytest.fixture
def run(forge, scene):
    return lambda *words: json.loads(forge("audit", scene, *words, "--json").out)


def expected_psnr(scene, splats, preset, split="test"):
    return np.mean([numpy_psnr(*preset_pair(preset, *pair)) for pair in photos_and_renders(scene, split, splats)])


def save_renders(scene, split, folder):
    folder.mkdir(parents=True)
    for index, (_, render) in enumerate(photos_and_renders(scene, split, GOOD)):
        np.save(folder / f"r_{index}.npy", render)


def mean_over_orders(axes, worth):
    effects = {axis: [] for axis in axes}
    for order in permutations(axes):
        for place, axis in enumerate(order):
            effects[axis].append(worth(set(order[: place + 1])) - worth(set(order[:place])))
    return {axis: np.mean(values) for axis, values in effects.items()}


@given(st.integers(0, 5), st.randoms())
def test_shapley_values_are_the_mean_over_all_orders(count, random):
    axes = list("abcde"[:count])
    worth = {chosen: random.uniform(0, 40) for chosen in subsets(axes)}
    assert shapley_values(axes, worth) == pytest.approx(mean_over_orders(axes, lambda chosen: worth[frozenset(chosen)]))


def test_presets_and_axes_equal_numpy(run, scene, tmp_path):
    pairs = list(photos_and_renders(scene, "test", GOOD))

    def worth(axes):
        def psnr(photo, render):
            alpha = photo[..., 3:] / 255
            covered = photo[..., :3] * alpha
            truth = (np.rint(covered) if "alpha" in axes else covered) / 255 + (1 - alpha) * (
                "ref_background" not in axes
            )
            return numpy_psnr(np.rint(render[..., :3] * 255) / 255 if "quantise" in axes else render[..., :3], truth)

        return np.mean([psnr(*pair) for pair in pairs])

    found, axes = run(scene / "good.ply", *LEGACY_TO_BRUSH), ["alpha", "ref_background", "quantise"]
    idle = {"psnr_cap": 0, "ssim_border": 0}
    assert found["shapley"] == pytest.approx(mean_over_orders(axes, worth) | idle, abs=1e-3)
    assert found["one_at_a_time"] == pytest.approx({axis: worth({axis}) - worth(()) for axis in axes} | idle, abs=1e-3)
    assert sum(found["shapley"].values()) == pytest.approx(found["to"]["psnr"] - found["from"]["psnr"], abs=1e-12)
    presets = {preset: expected_psnr(scene, GOOD, preset) for preset in CONVENTIONS}
    assert {row["preset"]: row["psnr"] for row in found["presets"]} == pytest.approx(presets, abs=2e-3)
    assert not list(tmp_path.iterdir())


_FLAGS = {flag: st.sampled_from(CHOICES[flag]) for flag in CONVENTION_OPTIONS if flag in CHOICES}
_FLAGS |= {"clamp": st.sampled_from(["on", "off"]), "psnr_cap": st.sampled_from(["none", "20"])}
_SIDES = st.fixed_dictionaries(_FLAGS).map(lambda flags: ",".join(map("=".join, flags.items())))


@given(start=_SIDES, end=_SIDES, atlas_height=st.just(0))
@example(start="forge3d,psnr_pool=channel", end="brush", atlas_height=528)
def test_any_two_sides_equal_the_evaluators_own_scores(scene, start, end, atlas_height):
    request = Request(start, end, "val", "val", ["metrics=psnr,ssim"])
    chosen = choose_audit([str(scene), str(scene / "poor.ply")], request, Path("absent.db"))
    plan = chosen.plan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scoring, "atlas_height", lambda *_: atlas_height)  # views share an atlas on a GPU
        gap, (job,) = chosen.run("cpu").gap, chosen.subjects.audited[0].jobs["val"]
    protocols = [plan.start, plan.end, *(plan.switched([axis]) for axis in plan.axes)]
    outcomes = Evaluator("cpu").evaluate([replace(job, protocol=protocol) for protocol in protocols])
    for metric in ("psnr", "ssim"):
        first, last, *singles = (np.mean([row[metric] for row in each.views.values()]) for each in outcomes)
        assert (gap.start.values[metric], gap.end.values[metric]) == pytest.approx((first, last), abs=1e-6)
        assert [axis.alone[metric] + first for axis in gap.axes] == pytest.approx(singles, abs=1e-6)
    assert gap.convention == pytest.approx(gap.end.values["psnr"] - gap.start.values["psnr"], abs=1e-12)


def test_each_view_is_rendered_once_and_no_network_is_loaded(run, scene, monkeypatch):
    cameras, render_splats = [], drawing.render_splats
    monkeypatch.setattr(drawing, "render_splats", lambda *given: cameras.append(given[1]) or render_splats(*given))
    monkeypatch.delattr(Networks, "of")
    assert len(run(scene / "good.ply", "--from", "forge3d", "--to", "inria")["shapley"]) == 8
    assert len(cameras) == len(set(cameras)) == 3


def test_lpips_is_left_out_where_its_weights_are_missing(run, scene, monkeypatch):
    def unavailable(*_):
        raise WeightsUnavailable("lpips", "offline")

    monkeypatch.setattr(Networks, "of", unavailable)
    found = run(scene / "good.ply", *LEGACY_TO_BRUSH, "--set", "metrics=all")
    assert {"psnr", "ssim", "lpips"} & found["to"].keys() == {"psnr", "ssim"}
    assert "offline" in found["notes"][0]


def test_lpips_equals_the_evaluators(shared, tmp_path, monkeypatch):
    def alex_only(networks, declared, protocol, load=Networks.of):
        if protocol.lpips_net == "vgg":
            raise WeightsUnavailable("lpips", "offline")
        return load(networks, declared, protocol)

    monkeypatch.setattr(Networks, "of", alex_only)
    words = [str(write_scene(tmp_path / "toy", [("test", 1)])), str(write_ply(tmp_path / "a.ply", columns_of(POOR)))]
    chosen = choose_audit(words, Request(overrides=["metrics=lpips"]), Path("absent.db"))
    scores = {row.preset: row.values.get("lpips") for row in chosen.run("cpu").gap.presets}
    assert scores.pop("inria") is None
    (job,) = chosen.subjects.audited[0].jobs["test"]
    jobs = [replace(job, protocol=chosen.plan.base.with_overrides([f"convention={preset}"])) for preset in scores]
    expected = [each.views["test_r_0"]["lpips"] for each in Evaluator("cpu").evaluate(jobs)]
    assert list(scores.values()) == pytest.approx(expected, abs=1e-6)


def test_the_split_is_an_axis(run, scene):
    found = run(scene / "good.ply", *LEGACY_TO_BRUSH, "--from-split", "val", "--to-split", "test")
    start, end = expected_psnr(scene, GOOD, "legacy_splat", "val"), expected_psnr(scene, GOOD, "brush")
    assert (found["from"]["psnr"], found["to"]["psnr"]) == pytest.approx((start, end), abs=1e-3)
    assert (found["from"]["n_views"], found["to"]["n_views"]) == (2, 3)
    assert found["one_at_a_time"]["split"] == pytest.approx(
        expected_psnr(scene, GOOD, "legacy_splat") - start, abs=1e-3
    )
    assert sum(found["shapley"].values()) == pytest.approx(end - start, abs=1e-3)


def test_two_predictions(run, forge, scene):
    found = run(scene / "poor.ply", scene / "good.ply", "--from", "gsplat", "--to", "brush")
    (poor_from, poor_to), (good_from, good_to) = (
        [expected_psnr(scene, splats, preset) for preset in ("gsplat", "brush")] for splats in (POOR, GOOD)
    )
    expected = {
        "gap": good_to - poor_from,
        "real_under_from": good_from - poor_from,
        "real_under_to": good_to - poor_to,
        "real": (good_from - poor_from + good_to - poor_to) / 2,
        "convention": (poor_to - poor_from + good_to - good_from) / 2,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-3)
    assert sum(found["shapley"].values()) == pytest.approx(found["to"]["psnr"] - found["from"]["psnr"], abs=1e-12)
    printed = forge("audit", scene, scene / "poor.ply", scene / "good.ply", "--from", "gsplat", "--to", "brush").out
    assert f"{expected['convention']:+.2f} is convention and {expected['real']:+.2f} is real" in printed


def test_a_prediction_against_itself_is_all_convention(run, scene):
    found = run(scene / "good.ply", scene / "good.ply", *LEGACY_TO_BRUSH)
    assert (found["real"], found["convention"]) == (0, pytest.approx(found["gap"]))


def test_a_folder_of_renders_equals_the_splats(run, forge, scene, tmp_path):
    save_renders(scene, "test", tmp_path / "renders")
    assert "--alpha" in forge("audit", scene, "renders", code=2).err
    found = run("renders", *LEGACY_TO_BRUSH, "--alpha", "premultiplied")
    assert found["shapley"] == pytest.approx(run(scene / "good.ply", *LEGACY_TO_BRUSH)["shapley"], abs=1e-3)


def test_loose_images_never_serve_two_splits(run, forge, scene, tmp_path):
    options = ("--from-split", "val", "--alpha", "premultiplied")
    for split, folder in [("test", "loose"), ("test", "both/test"), ("val", "both/val")]:
        save_renders(scene, split, tmp_path / folder)
    assert "loose/val/r_0.png" in forge("audit", scene, "loose", *options, code=2).err
    assert "named after split test" in forge("audit", scene, "both/test", "--split", "val", code=2).err
    assert run("both", *options)["from"]["psnr"] == pytest.approx(expected_psnr(scene, GOOD, "brush", "val"), abs=1e-3)


def test_images_with_their_own_background_are_pointed_out(run, scene, tmp_path):
    (tmp_path / "opaque").mkdir()
    for index in range(3):
        Image.open(scene / "test" / f"r_{index}.png").convert("RGB").save(tmp_path / "opaque" / f"{index:05d}.png")
    found = run("opaque", "--from", "gsplat", "--to", "gsplat,pred_background=white,quantise=truncate")
    assert (found["to"]["psnr"], found["shapley"]) == ("inf", {"pred_background": 0, "quantise": 0})
    assert "covers 100% of the photos' transparent area" in found["notes"][0]


def test_splats_in_another_frame_are_pointed_out(run, scene, tmp_path):
    write_ply(tmp_path / "moved.ply", columns_of(GOOD | {"means": GOOD["means"] + 50}))
    assert "another frame" in run("moved.ply")["notes"][0]
    assert not run(scene / "good.ply")["notes"]


def test_photos_with_no_alpha(forge, scene, tmp_path):
    shutil.copytree(scene, tmp_path / "opaque")
    for path in (tmp_path / "opaque" / "test").iterdir():
        Image.open(path).convert("RGB").save(path)
    found = json.loads(forge("audit", "opaque", scene / "good.ply", "--from", "brush_masked", "--json").out)
    assert found["gap"] == 0


def test_waterfall(run, forge, scene, tmp_path):
    hostile = shutil.copy(scene / "good.ply", tmp_path / "<b>&[red]x.ply").name
    words = (scene / "poor.ply", hostile, *LEGACY_TO_BRUSH)
    found, printed = run(*words), forge("audit", scene, *words, "--svg", "chart.svg").out
    assert f"{hostile}, brush" in printed
    assert any(line.startswith("ref_background") and "▶▶" in line for line in printed.splitlines())
    svg = ElementTree.parse(tmp_path / "chart.svg")
    assert f"{hostile}, brush" in [text.text for text in svg.iterfind("{*}text")]
    widths = np.array([float(bar.get("width")) for bar in svg.findall("{*}rect")[1:]])
    values = np.abs([found["from"]["psnr"], *found["shapley"].values(), found["to"]["psnr"]])
    assert widths == pytest.approx(values * widths[-1] / values[-1], abs=1.1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["good.ply", "--from", "brsh"], "expected a preset (forge3d, brush"),
        (["good.ply", "--to", "brush,inria"], "two presets"),
        (["good.ply", "--to", "brush,min_px=4"], "FLAG from"),
        (["good.ply", "--to", "brush,clamp=maybe"], "clamp is one of"),
        (["good.ply", "--split", "train"], "has no train split"),
        (["good.ply", "--from-split", "dev"], "no split 'dev'"),
        (["good.ply", "--svg", "absent/chart.svg"], "folder that exists"),
        (["good.ply", "--alpha", "yes"], "straight, premultiplied"),
        (["absent.ply"], "no such file"),
        (["transforms_test.json"], "transforms_test.json"),
        (["short"], "no image for 1 of the 3 test views (r_2)"),
        ([], "SCENE_DIR PRED"),
        (["good.ply"] * 3, "SCENE_DIR PRED"),
    ],
)
def test_bad_input(forge, scene, tmp_path, words, cause):
    shutil.copytree(scene, tmp_path, dirs_exist_ok=True)
    shutil.copytree(scene / "test", tmp_path / "short", ignore=shutil.ignore_patterns("r_2.png"))
    result = forge("audit", ".", *words, code=2)
    assert cause in result.err
    assert not result.out
