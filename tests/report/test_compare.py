import json
import math

import pytest

from forgebench.metrics.catalogue import find_metric
from forgebench.report.compare.differences import paired_differences
from forgebench.report.table.columns import Column
from tests.support.report_kit import make_study, score_study
from tests.support.splat_cases import columns_of, trained_scene, write_ply


def compare(forge, *arguments, code=0):
    return json.loads(forge("compare", "d", "4v", *arguments, "--json", code=code).out)


def test_a_consistent_difference(forge, tmp_path):
    make_study(tmp_path, ["good", "fair"], names=[f"o{index}" for index in range(8)])
    metrics = compare(forge, "good", "fair", "--metrics", "nv_lpips,nv_psnr,nv_clip")["metrics"]
    lpips, psnr, clip = metrics.values()
    assert (lpips["difference"], psnr["difference"]) == pytest.approx((-0.1, 10))
    assert lpips["interval"] == pytest.approx([-0.1, -0.1])
    # Of the 256 ways to flip eight signs, two are as extreme; Holm multiplies the least p by the three tests.
    assert (lpips["p"], lpips["p_holm"], clip["p"]) == pytest.approx((2 / 256, 6 / 256, 1))
    assert [(found["wins"], found["ties"], found["losses"], found["better"]) for found in metrics.values()] == [
        (8, 0, 0, "good"),
        (8, 0, 0, "good"),
        (0, 8, 0, None),
    ]
    assert "0/0/8" in forge("compare", "d", "4v", "fair", "good").out


def test_a_method_against_itself_gives_p_one_even_with_infinite_psnr(forge, tmp_path):
    make_study(tmp_path, ["gt"])
    metrics = compare(forge, "gt", "gt")["metrics"]
    assert len(metrics) == 18
    assert {(found["difference"], found["p"], found["p_holm"], found["ties"]) for found in metrics.values()} == {
        (0, 1, 1, 3)
    }


def test_infinite_psnr_is_left_out_of_means_and_the_largest_differences_come_first():
    column = Column("nv", find_metric("psnr"))
    pairs = {"a": (20, 22), "b": (math.inf, 30), "c": (math.inf, math.inf), "d": (30, 26)}
    found = paired_differences({column: pairs})[column]
    assert (found.mean_a, found.mean_b, found.difference, found.n_infinite) == (25, 26, 1, 2)
    assert (found.wins, found.ties, found.losses) == (2, 1, 1)
    assert list(found.largest.items()) == [("b", math.inf), ("d", 4), ("a", -2)]
    ceiling = paired_differences({column: {"a": (math.inf, 22), "b": (math.inf, math.inf)}})[column]
    assert (ceiling.mean_a, ceiling.mean_b, ceiling.difference, ceiling.interval) == (math.inf, 22, math.inf, None)


def test_an_incomplete_side_needs_common(forge, tmp_path):
    make_study(tmp_path, ["good", "half"])
    withheld = compare(forge, "good", "half", code=1)
    assert (withheld["status"], withheld["metrics"], withheld["objects"]) == ("pending", None, None)
    assert "0.0227" not in forge("compare", "d", "4v", "good", "half", code=1).out
    assert "0.0227†" in forge("compare", "d", "4v", "good", "half", "--common", code=1).out


@pytest.mark.parametrize("name", ["results.csv", "results.json"])
def test_our_own_export_imports_to_no_difference(forge, tmp_path, name):
    make_study(tmp_path, ["good"])
    forge("export", "d", "4v", "good", "--out", "out")
    assert "imported 3 of 3" in forge("import", "d", "4v", "good", f"out/{name}").out
    metrics = compare(forge, "good", "good@imported")["metrics"]
    assert [found["mean_abs_difference"] for found in metrics.values()] == pytest.approx([0] * 18)


def test_splats_among_meshes_have_no_geometry_in_a_comparison_or_a_chart(forge, tmp_path):
    make_study(tmp_path, ["good", "fair"])
    (tmp_path / "fair" / "mug.glb").unlink()
    write_ply(tmp_path / "fair" / "mug.ply", columns_of(trained_scene(0.1)))
    forge("add", "meshes", "d", "4v", "fair", "fair", "--top-up")
    score_study(tmp_path)
    found = compare(forge, "good", "fair")
    assert (found["status"], found["metrics"]["nv_psnr"]["n"], "cd_l1" in found["metrics"]) == ("final", 3, False)
    forge("report", "--out", "site", "--pictures", "0")
    page = next((tmp_path / "site").glob("*/*/index.html")).read_text(encoding="utf-8")
    # Each metric has a chart of means and one of distributions, and there is one F-score curve.
    assert (page.count('"label": "good"'), page.count('"label": "fair"')) == (19, 12)


def test_imported_rows_never_complete_a_cell(forge, tmp_path):
    make_study(tmp_path, ["half"])
    (tmp_path / "old.csv").write_text("obj,cd_l1\ncup_1,0.1\ncup_1_b,0.1\nmug,0.1\nmean,0.1\n")
    assert "not objects of this dataset: mean" in forge("import", "d", "4v", "half", "old.csv").out
    assert "pending 2/3" in forge("table", "d", "4v", code=1).out


def test_an_import_under_no_setting_is_refused_and_a_replaced_shard_is_pointed_out(forge, tmp_path):
    make_study(tmp_path, ["good"])
    for name in ("cup_1", "mug"):
        (tmp_path / f"{name}.csv").write_text(f"obj,cd_l1\n{name},0.1\n")
    assert "no setting '9v'" in forge("import", "d", "9v", "good", "mug.csv", code=2).err
    assert "replaced" not in forge("import", "d", "4v", "good", "mug.csv").out
    assert "give all shards at once" in forge("import", "d", "4v", "good", "cup_1.csv").out


def test_an_import_of_a_method_that_we_lack_does_not_advise_comparing_it(forge, tmp_path):
    make_study(tmp_path, ["good"])
    (tmp_path / "old.csv").write_text("obj,cd_l1\nmug,0.1\n")
    assert "next: forge compare d 4v METHOD new@imported" in forge("import", "d", "4v", "new", "old.csv").out
    assert "cannot name" in forge("import", "d", "4v", "good", "old.csv", "--evaluator", "", code=2).err


def test_compare_finds_the_flag_that_closes_the_gap(forge, tmp_path):
    make_study(tmp_path, ["good"])
    (tmp_path / "old.csv").write_text("obj,IV PSNR\ncup_1,15\ncup_1_b,12\nmug,9\n")
    forge("import", "d", "4v", "good", "old.csv", "--evaluator", "original")
    advice = "rescore d 4v good --set antialias=off"
    assert f"`forge {advice} && forge claim`" in forge("compare", "d", "4v", "good", "good@original").out
    forge(*advice.split())
    score_study(tmp_path)
    variants = compare(forge, "good", "good@original")["variants"]
    gaps = {" ".join(variant["settings"]): variant["mean_abs_difference"]["iv_psnr"] for variant in variants}
    assert gaps == pytest.approx({"": 5, "antialias=off": 0})
    assert "mean |A − B| under" in forge("compare", "d", "4v", "good", "good@original").out


def test_a_variant_may_undo_the_datasets_own_flag(forge, tmp_path):
    make_study(tmp_path, ["good"])
    forge("add", "dataset", "d", "--exp", "data/exp", "--set", "antialias=off")
    score_study(tmp_path)
    (tmp_path / "old.csv").write_text("obj,IV PSNR\ncup_1,20\ncup_1_b,17\nmug,14\n")
    forge("import", "d", "4v", "good", "old.csv")
    found = compare(forge, "good", "good@imported")
    gaps = {" ".join(variant["settings"]): variant["mean_abs_difference"]["iv_psnr"] for variant in found["variants"]}
    assert gaps == pytest.approx({"": 5, "antialias=on": 0})
    assert "--set antialias=off" not in " ".join(found["notes"])


def test_an_import_on_other_views_or_fewer_objects_says_so(forge, tmp_path):
    make_study(tmp_path, ["good"])
    (tmp_path / "old.json").write_text(json.dumps({"mug": {"nv": {"cam01": {"psnr": 9}}}}))
    forge("import", "d", "4v", "good", "old.json")
    assert compare(forge, "good", "good@imported", code=1)["metrics"] is None
    assert "scored on other views" in forge("compare", "d", "4v", "good", "good@imported", "--common", code=1).out
