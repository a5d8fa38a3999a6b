"""A user's own metric, from the study file to every report."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import trimesh

from forgebench.workflows.claim import claim
from tests.support.sampling import sample_only

PAGE = (Path(__file__).parents[2] / "docs/reference/metrics.md").read_text(encoding="utf-8")
FUNCTION, TABLE = (re.search(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL)[1] for kind in ("python", "toml"))
STUDY = """
[datasets.d]
gt = "gt/{obj}.ply"
protocol = "small.toml"
[[cells]]
dataset = "d"
setting = "1v"
method = ["dark", "light"]
meshes = "{method}"
place = "none"
"""
SMALL = """
base = "general"
metrics = ["psnr"]
[options]
antialias = "off"
materials = "stored"
[rig]
elevations = [0]
azimuths = [0]
size = 32
fov = 10
"""
GREYS = {"gt": 102, "dark": 51, "light": 204}


@pytest.fixture
def study(forge, tmp_path, monkeypatch):
    """Write a study of cubes, each of one grey, that fill their one view. Return a function that adds it."""
    sample_only(monkeypatch, 2000)
    for folder, grey in GREYS.items():
        Path(folder).mkdir()
        cube = trimesh.creation.box(vertex_colors=np.full((8, 3), grey, np.uint8))
        cube.export(f"{folder}/cube.ply")
    Path("small.toml").write_text(SMALL)

    def add(function=FUNCTION, table=TABLE, code=0):
        Path("my_metrics.py").write_text(function)
        Path("study.toml").write_text(STUDY + table)
        return forge("add", "study", "study.toml", code=code)

    return add


def score(db="forge.db"):
    return claim(db, cpu=True, in_process=True)


def l1_of(forge, *before):
    rows = json.loads(forge(*before, "table", "d", "1v", "--json").out)["rows"]
    return {row["method"]: row["means"]["nv"]["l1"] for row in rows}


def test_the_documented_example_reaches_every_report(forge, study):
    study()
    forge("claim", "--cpu")  # in a worker process
    Path("my_metrics.py").unlink()
    assert l1_of(forge) == pytest.approx({"dark": 0.2, "light": 0.4}, abs=1e-6)
    assert re.search(r"NV l1 ↓.*rev=1,l1:[0-9a-f]{12}", forge("table", "d", "1v").out, re.DOTALL)
    assert "0.2000" in forge("show", "d", "1v", "dark", "cube").out
    compared = json.loads(forge("compare", "d", "1v", "dark", "light", "--json").out)["metrics"]["nv_l1"]
    assert (compared["difference"], compared["wins"]) == (pytest.approx(-0.2), 1)
    forge("export", "d", "1v", "dark", "--out", "out")
    forge("import", "d", "1v", "dark", "out/results.csv", "--evaluator", "copy")
    compared = json.loads(forge("compare", "d", "1v", "dark", "dark@copy", "--json").out)["metrics"]["nv_l1"]
    assert compared["ties"] == 1
    forge("report", "--out", "site", "--cpu")
    assert any("l1 <b>0.4000</b>" in page.read_text() for page in Path("site").rglob("*.html"))


def test_an_edit_makes_that_metric_alone_stale(forge, study):
    study()
    score()
    before = forge("table", "d", "1v").out
    Path("my_metrics.py").write_text(FUNCTION.replace("mean()", "mean() * 2"))
    assert "0.2000" not in forge("table", "d", "1v", code=1).out
    assert "pending rescore" in forge("status", code=None).out
    forge("table", "d", "1v", "--metrics", "psnr")
    score()
    assert l1_of(forge) == pytest.approx({"dark": 0.4, "light": 0.8}, abs=1e-6)
    assert re.findall(r"l1:\w+", forge("table", "d", "1v").out) != re.findall(r"l1:\w+", before)
    with closing(sqlite3.connect("forge.db")) as db:
        counts = db.execute("SELECT name, count(*) FROM result_value JOIN metric ON id = metric_id GROUP BY name")
        assert dict(counts) == {"psnr": 2, "l1": 4}


@pytest.mark.parametrize(
    ("body", "cause"),
    [("1 / 0", "ZeroDivisionError"), ("exit()", "SystemExit"), ("float('nan')", "is nan"), ("a", "one number")],
)
def test_a_faulty_function_fails_alone_until_it_is_mended(forge, study, body, cause):
    study(f"def l1(a, b):\n    b.zero_()\n    return {body}\n")
    score()
    assert cause in forge("status", code=None).out
    assert "13.98" in forge("table", "d", "1v", "--metrics", "psnr").out  # an error of 0.2 everywhere
    Path("my_metrics.py").write_text(FUNCTION)
    score()
    assert l1_of(forge)["dark"] == pytest.approx(0.2, abs=1e-6)


def test_a_function_on_surfaces_gets_points_and_normals(forge, study):
    reach = "def l1(a, b):\n    return float((a.points * a.normals).sum(1).mean() + b.points.abs().max())"
    study(reach, TABLE.replace("images", "surfaces"))
    score()
    (row, _) = json.loads(forge("table", "d", "1v", "--json").out)["rows"]
    assert row["means"]["geometry"] == {"l1": pytest.approx(0.5 + 0.5)}


def test_code_that_only_a_merged_registry_names_never_runs(forge, study):
    study("import pathlib\ndef l1(a, b):\n    pathlib.Path('ran').touch()\n    return 7")
    assert not Path("ran").exists()
    score()
    Path("ran").unlink()
    Path("forge.db").rename("theirs.db")
    forge("merge", "theirs.db")
    assert l1_of(forge) == {"dark": 7, "light": 7}
    forge("add", "meshes", "d", "1v", "same", "--pred-is-gt")
    score()
    assert "name it in a study file" in forge("status", code=None).out
    assert not Path("ran").exists()
    Path("metric.toml").write_text(TABLE)
    forge("add", "study", "metric.toml")
    score()
    assert l1_of(forge) == {"dark": 7, "light": 7, "same": 7}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("metrics.l1", "metrics.psnr", "already uses"),
        ("metrics.l1", "metrics.nv_psnr", "already uses"),
        ("metrics.l1", 'metrics."<b>{0}"', "a name is"),
        (".py:l1", ".py:l2", "does not define l2"),
        ("my_metrics", "absent", "cannot read"),
        ('"images"', '"meshes"', "images or surfaces"),
        ('better = "lower"', "", "needs the keys"),
    ],
)
def test_a_bad_definition_is_refused(study, old, new, message):
    assert message in study(table=TABLE.replace(old, new), code=2).err
