"""Real scans in the real layout, through `add`, `claim` and `export`, with the real networks."""

import json
import runpy

import pytest

PROTOCOLS = {"fb": "fb150", "omni": "omni300", "toys": "toys300"}


def add_dataset(forge, shared, name, *options):
    root = shared / "fixtures" / name
    heldout = ["--heldout-root", root / "heldout", "--heldout-index", root / "heldout_index.json"] * (name == "fb")
    forge("add", "dataset", name, "--protocol", PROTOCOLS[name], "--exp", root / "exp", *heldout, *options)
    return root


def exported(forge, tmp_path, *cell):
    forge("export", *cell, "--out", tmp_path / "-".join(cell))
    return json.loads((tmp_path / "-".join(cell) / "results.json").read_text())


@pytest.mark.parametrize("dataset", PROTOCOLS)
def test_scores_match_the_expected_ones(forge, shared, tmp_path, dataset):
    root = add_dataset(forge, shared, dataset)
    for method in ("close", "rough"):
        forge("add", "meshes", dataset, "4v", method, root / "pred" / method)
    forge("add", "meshes", dataset, "4v", "gt", "--pred-is-gt")
    forge("claim")
    disagreements = runpy.run_path(shared / "reference/agreement.py")["disagreements"]
    for method, expected in json.loads((shared / "fixtures/expected.json").read_text())[dataset].items():
        assert list(disagreements(exported(forge, tmp_path, dataset, "4v", method), expected)) == []


def test_antialiasing_off_is_out_of_tolerance(forge, shared, tmp_path):
    root = add_dataset(forge, shared, "fb", "--set", "antialias=off", "--set", "metrics=psnr")
    forge("add", "meshes", "fb", "4v", "gt", "--pred-is-gt")
    forge("claim")
    got = exported(forge, tmp_path, "fb", "4v", "gt")
    expected = json.loads((root.parent / "expected.json").read_text())["fb"]["gt"]
    views = [
        (got[name]["iv"][tag], view)
        for name, want in expected.items()
        if not want["tiny"]
        for tag, view in want["iv"].items()
    ]
    assert max(abs(ours["psnr"] - theirs["psnr"]) for ours, theirs in views) > 0.08


def test_gt_against_its_own_render_is_perfect_and_1v_shares_the_novel_views(forge, shared, tmp_path):
    add_dataset(forge, shared, "fb", "--set", "ref=gtrender", "--set", "metrics=-clip")
    for setting in ("4v", "1v"):
        forge("add", "meshes", "fb", setting, "gt", "--pred-is-gt")
    forge("claim")
    four, one = (exported(forge, tmp_path, "fb", setting, "gt") for setting in ("4v", "1v"))
    assert sum(len(scores["nv"]) for scores in four.values()) == 6
    for name, scores in four.items():
        assert (list(one[name]["iv"]), one[name]["nv"].keys()) == (["front"], scores["nv"].keys())
        assert (scores["geometry"]["cd_l1"], scores["geometry"]["f01"]) == (0, 1)
        for view in (*scores["iv"].values(), *scores["nv"].values()):
            assert (view["lpips"], view["psnr"], view["ssim"]) == (0, "inf", 1)
            # scissors_001 is 21 units from its cameras; a blank render would equal a blank reference.
            assert view["coverage"] > 0.8
