import csv
import json
import re
from pathlib import Path

import pytest

import forgebench
from tests.support.registry_kit import NAMES, PROVENANCE
from tests.support.report_kit import make_study


def export(forge, tmp_path, method, *options, code=0):
    forge("export", "d", "4v", method, "--out", "out", *options, code=code)
    summary, results = (
        json.loads((tmp_path / "out" / f"{name}.json").read_text(), parse_constant=pytest.fail)
        for name in ("summary", "results")
    )
    return summary, results, list(csv.DictReader((tmp_path / "out" / "results.csv").read_text().splitlines()))


def test_a_final_cell_has_the_original_key_names(forge, tmp_path):
    make_study(tmp_path, ["good"])
    summary, results, rows = export(forge, tmp_path, "good")
    nv = {"lpips": 0.15, "ssim": 0.85, "psnr": 15, "clip": 0.5, "coverage": 1, "n_views_total": 6, "n_objects": 3}
    assert summary["means"]["nv"] == pytest.approx(nv)
    assert summary["means_including_excluded"] == summary["means"]
    assert (summary["n_scored"], summary["n_expected"], summary["protocol"]["min_vis"]) == (3, 3, 0.2)
    assert summary["evaluator_sha256"] == PROVENANCE.evaluator_sha256
    for key in ("missing_objects", "failed_objects", "excluded_objects", "duplicate_conflicts_last_wins"):
        assert summary[key] == []
    assert list(results["mug"]["nv"]) == ["cam00", "cam02"]
    assert results["mug"]["iv"]["front"]["psnr"] == pytest.approx(14)
    assert [float(row["cd_l1"]) for row in rows] == pytest.approx([0.1, 0.13, 0.16])


def test_infinite_psnr_is_a_string(forge, tmp_path):
    make_study(tmp_path, ["gt"])
    summary, results, rows = export(forge, tmp_path, "gt")
    assert summary["means"]["iv"]["psnr"] == results["mug"]["iv"]["front"]["psnr"] == rows[0]["iv_psnr"] == "inf"


def test_an_incomplete_cell_has_means_only_when_asked_for_as_partial(forge, tmp_path):
    make_study(tmp_path, ["half"])
    summary, _, rows = export(forge, tmp_path, "half", code=1)
    assert (summary["status"], summary["means"], summary["missing_objects"]) == ("pending", None, ["mug"])
    assert (rows[-1]["status"], rows[-1]["cd_l1"], rows[0]["cell_final"]) == ("missing", "", "False")
    summary, _, _ = export(forge, tmp_path, "half", "--partial", code=1)
    assert (summary["status"], summary["means"]["geometry"]["cd_l1"]) == ("partial", pytest.approx(0.0227))
    assert summary["means_including_excluded"] is None


def test_means_including_excluded_wait_for_the_excluded_objects(forge, tmp_path):
    make_study(tmp_path, ["good", "half"])
    forge("exclude", "d", "mug", "--reason", "bad frame")
    assert export(forge, tmp_path, "half")[0]["means_including_excluded"] is None
    summary = export(forge, tmp_path, "good")[0]
    both = [summary[key]["geometry"]["cd_l1"] for key in ("means", "means_including_excluded")]
    assert (both, summary["excluded_objects"]) == (pytest.approx([0.115, 0.13]), ["mug"])


def test_an_output_folder_that_is_a_file_is_refused(forge, tmp_path):
    make_study(tmp_path, ["good"])
    assert "Not a directory" in forge("export", "d", "4v", "good", "--out", "forge.db", code=2).err


def test_show_has_each_view_the_provenance_and_the_attempts(forge, tmp_path):
    make_study(tmp_path, ["good", "half"])
    out = forge("show", "d", "4v", "good", "mug").out
    assert "NV cam02 0.1800 0.8200 12.00 0.5000 1.0000" in " ".join(out.split())
    assert all(text in out for text in ("scored on", PROVENANCE.evaluator_sha256, "mug.glb", "fb150 rev="))
    good, half = json.loads(forge("show", "d", "4v", "mug", "--json").out)
    assert good["scores"]["geometry"]["cd_l1"] == pytest.approx(0.16)
    assert (half["state"], half["scores"]) == ("missing", None)
    assert "cup_1" in forge("show", "d", "4v", "good", "cup", code=2).err


def test_the_python_api_gives_records_behind_the_same_gate(tmp_path):
    make_study(tmp_path, ["good", "half"])
    with forgebench.open_registry(tmp_path / "forge.db") as results:
        assert [(cell["final"], cell["n_missing"]) for cell in results.status()] == [(True, 0), (False, 1)]
        assert [row["nv_psnr"] for row in results.table("d", "4v")] == [pytest.approx(15), None]
        assert list(results.compare("d", "4v", "good", "good", metrics=["f01", "nv_psnr"])["metrics"]) == [
            "f01",
            "nv_psnr",
        ]
        assert results.cell("d", "4v", "half")["means"] is None
        assert results.compare("d", "4v", "good", "half")["metrics"] is None
        assert [row["object"] for row in results.objects("d", "4v", "good")] == list(NAMES)
        views = results.views("d", "4v", "good")
        assert (len(views), views[-1]["view"], views[-1]["psnr"]) == (18, "cam02", pytest.approx(12))
        for rows in (results.objects, results.views):
            with pytest.raises(forgebench.IncompleteCell, match="pending 2/3"):
                rows("d", "4v", "half")
            assert {row["cell_final"] for row in rows("d", "4v", "half", partial=True)} == {False}


def test_a_mesh_in_memory_scores_as_its_file_does(tmp_path):
    import trimesh

    small, large = (trimesh.creation.icosphere(3, radius) for radius in (0.4, 0.5))
    small.export(tmp_path / "small.glb")
    scorer = forgebench.Scorer(["metrics=cd_l1"], cpu=True)
    in_memory = scorer.score(small, trimesh.Scene(large)).geometry
    assert in_memory == scorer.score(tmp_path / "small.glb", large).geometry
    assert in_memory["cd_l1"] == pytest.approx(0.1, abs=1e-3)
    with pytest.raises(forgebench.InputError, match="prediction mesh is empty"):
        scorer.score(trimesh.Trimesh(), large)


def test_the_documented_python_examples_run(tmp_path, monkeypatch, capsys):
    import trimesh

    monkeypatch.chdir(tmp_path)
    make_study(tmp_path, ["good"])
    for name in ("prediction.glb", "gt.glb"):
        trimesh.creation.box().export(name)
    page = (Path(__file__).parents[2] / "docs/reference/python.md").read_text(encoding="utf-8")
    for heading in ("Score two meshes", "Read a registry"):
        example = re.search(rf"## {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]
        exec(example.replace('"fb150"', '"d"').replace("pixal3d", "good").replace("ssim,geometry", "cd_l1"), {})
    scored, read = (line.split() for line in capsys.readouterr().out.splitlines())
    assert (scored[:2], float(read[0]), read[1]) == (["inf", "0.0"], pytest.approx(0.15), "18")
