"""`forge audit` for geometry. Small point clouds keep it quick, and give exact values that SciPy can check."""

import json
import math
from itertools import permutations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from forgebench import Scorer

PUBLISHED = {"syncdreamer", "eschernet", "convonet", "partcrafter", "dso", "zeroshape", "meshrcnn"}
GT = trimesh.sample.sample_surface(trimesh.creation.box([1, 0.6, 0.3]), 150, seed=0)[0]
NOISE = np.random.default_rng(0).normal(0, 0.01, GT.shape)
# The first has the right shape at the wrong size, so it wins only where each mesh gets its own box.
METHODS = {"small": 0.6 * GT + 0.1 * NOISE, "noisy": GT + NOISE}


def boxed(points, by):
    return (points - (by.min(0) + by.max(0)) / 2) / np.ptp(by, axis=0).max()


def chamfer(points, frame="gt_box", points_scale=1, chamfer_distances="plain", chamfer_sides="mean"):
    ours, theirs = boxed(points, points if frame == "own_box" else GT), boxed(GT, GT)
    power = 2 if chamfer_distances == "squared" else 1
    sides = [np.mean((points_scale * KDTree(b).query(a)[0]) ** power) for a, b in ((ours, theirs), (theirs, ours))]
    return sum(sides) / (2 if chamfer_sides == "mean" else 1)


@pytest.fixture
def audit(forge):
    np.save("gt.npy", GT)
    for name, points in METHODS.items():
        np.save(f"{name}.npy", points)
    return lambda *words: json.loads(forge("audit", *words, "--cpu", "--json").out)


def test_shares_are_the_mean_effect_over_every_order(audit):
    found = audit("small.npy", "gt.npy", "--from", "eschernet", "--to", "meshrcnn")
    changes = {"frame": "gt_box", "points_scale": 10, "chamfer_distances": "squared", "chamfer_sides": "sum"}
    steps = {option: [] for option in changes}
    for order in permutations(changes):
        rules = {"frame": "own_box"}
        for option in order:
            before = chamfer(METHODS["small"], **rules)
            rules[option] = changes[option]
            steps[option].append((before, chamfer(METHODS["small"], **rules)))
    for option, pairs in steps.items():
        assert found["shapley"][option] == pytest.approx(np.diff(pairs).mean(), rel=1e-3)
        assert found["factors"][option] == pytest.approx(np.exp(np.diff(np.log(pairs)).mean()), rel=1e-3)
    assert found["shapley"].keys() == {*changes, "points", "samples", "sample_draws"}
    assert found["to"]["chamfer"] == pytest.approx(chamfer(METHODS["small"], **changes), rel=1e-4)
    assert sum(found["shapley"].values()) == pytest.approx(found["to"]["chamfer"] - found["from"]["chamfer"])
    assert math.prod(found["factors"].values()) == pytest.approx(found["ratio"])


def test_every_preset_gives_what_forge_score_does(audit):
    trimesh.creation.box([1, 0.6, 0.3]).export("box.off")
    rows = {row["preset"]: row for row in audit("box.off", "gt.npy")["presets"]}
    assert rows.keys() >= PUBLISHED and "chamfer" not in rows["syncdreamer"]
    for name in PUBLISHED - {"syncdreamer"}:
        scored = Scorer(["metrics=geometry"], protocol=name, cpu=True).score("box.off", "gt.npy").geometry
        assert {metric: rows[name][metric] for metric in scored} == pytest.approx(scored)


def test_two_predictions_and_the_chart(audit, forge):
    words = ("small.npy", "noisy.npy", "gt.npy", "--from", "eschernet", "--to", "convonet")
    text = forge("audit", *words, "--cpu", "--svg", "gap.svg").out
    assert "The choice of protocol CHANGES the ranking" in text and "convonet: noisy.npy, small.npy" in text
    assert "Chamfer" in ElementTree.parse("gap.svg").getroot()[0].text
    found = audit(*words, "--svg", "gap.svg")
    assert found["real_under_to"] == pytest.approx(chamfer(METHODS["noisy"]) - chamfer(METHODS["small"]), rel=1e-4)
    assert found["convention"] + found["real"] == pytest.approx(found["gap"])


def test_another_metric_and_a_preset_that_refuses_the_gt(audit):
    np.save("large.npy", 443 * GT)
    np.save("near.npy", 443 * METHODS["noisy"])
    found = audit(
        "near.npy", "large.npy", "--from", "convonet", "--to", "convonet,f_unit=percent", "--set", "metrics=f01"
    )
    assert found["factors"] == {"f_unit": pytest.approx(100)} and 0 < found["from"][found["metric"]] < 1
    assert "toys300" in [row["preset"] for row in found["presets"] if found["metric"] not in row]
    assert any(note.startswith("Note: n/a under toys300") for note in found["notes"])


def test_files_can_be_placed_first(audit):
    np.save("turned.npy", 20 * GT[:, [1, 2, 0]])
    assert audit("turned.npy", "gt.npy", "--place", "fit")["from"]["chamfer"] < 0.01


def test_cells_are_ranked_under_every_preset(audit, forge):
    for folder, points in {"gt": GT, **METHODS, "partial": GT + 0.1, "copy": GT}.items():
        Path(folder).mkdir()
        for name in "a" if folder == "partial" else "ab":
            np.save(f"{folder}/{name}.npy", points)
    forge("add", "dataset", "d", "--gt", "gt")
    for method in (*METHODS, "partial", "copy"):
        forge("add", "meshes", "d", "1v", method, method, "--place", "none")
    found = audit("d", "1v", "noisy", "--from", "eschernet", "--to", "convonet")
    assert found["to"]["chamfer"] == pytest.approx(chamfer(METHODS["noisy"]), rel=1e-4)
    assert found["to"]["n_objects"] == 2 and found["ranking_changes"] is True
    assert found["baseline"]["ranking"]["geometry"]["chamfer"] == ["small", "noisy"]
    assert found["choices"]["convonet"]["reordered"] == ["chamfer"] and not found["choices"]["dso"]["reordered"]
    assert any("left out of the ranking" in note and "partial" in note for note in found["notes"])
    assert "CHANGES the ranking" in forge("audit", "d", "1v", "--set", "metrics=chamfer", "--cpu").out
    assert "is held" in forge("audit", "d", "1v", "copy", "--to", "dso", code=1).err
    assert "1 of 2 objects" in forge("audit", "d", "1v", "partial", "--to", "dso", code=1).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["small.npy", "gt.npy", "--from", "brush"], "expected a protocol"),
        (["small.npy", "gt.npy", "--to", "convonet,samples=0"], "expected a number"),
        (["small.npy", "gt.npy", "--set", "metrics=psnr"], "name a shipped geometry metric"),
        (["small.npy", "gt.npy", "--set", "metrics=iou", "--cpu"], "a point cloud has no surface"),
        (["small.npy", "absent.glb"], "absent.glb: no such file"),
    ],
)
def test_what_cannot_be_audited_is_refused(audit, forge, words, message):
    assert message in forge("audit", *words, code=2).err


def test_each_preset_that_refuses_the_gt_gives_its_own_reason(audit):
    np.save("metres.npy", 0.1 * GT)
    notes = audit("metres.npy", "metres.npy", "--from", "eschernet", "--to", "convonet")["notes"]
    for preset in ("syncdreamer", "omni300", "toys300"):
        assert any(f"n/a under {preset}" in note and f"and {preset} is for" in note for note in notes)
    assert any("under partcrafter: a GT of another size" in note for note in notes)
