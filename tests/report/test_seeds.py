"""Tables over seeds, picked rows, tables side by side, and plots."""

import csv
import io
import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forgebench.jobs import Scores
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.tags import TaggedName
from forgebench.report.plot.build import build_plot
from forgebench.report.plot.draw import lay_out
from forgebench.report.table.entries import split_methods
from tests.conftest import unavailable
from tests.support.registry_kit import NAMES, drain, fresh_registry, make_dataset

# Each cell's error on the three objects. The seeds of `ours` have the means 0.2, 0.3 and 0.7.
ERRORS = {
    "ours:seed=0": (0.1, 0.2, 0.3), "ours:seed=1": (0.5, 0.3, 0.1), "ours:seed=2": (0.6, 0.7, 0.8),
    "base": (0.5, 0.5, 0.8),
}  # fmt: skip


def add(root, method, errors, setting="4v", dataset="d", **options):
    """Each file holds its own error, which the scorer reads."""
    folder = root / dataset / setting / method
    folder.mkdir(parents=True, exist_ok=True)
    for name, error in zip(NAMES, errors, strict=False):
        (folder / f"{name}.glb").write_text(str(error))
    with open_registry(root / "forge.db", "write") as registry:
        add_meshes(registry, dataset, setting, method, folder, **options)
        drain(registry, score=read_error)


def read_error(job):
    values = dict.fromkeys(job.protocol.metrics, float(Path(job.prediction.source.path).read_text()))
    return Scores({view.tag: values for view in job.views}, values)


@pytest.fixture
def study(tmp_path):
    with fresh_registry(tmp_path / "forge.db") as registry:
        add_dataset(registry, "d", **make_dataset(tmp_path / "data"))
    for method, errors in ERRORS.items():
        add(tmp_path, method, errors)
    return tmp_path


def rows_of(forge, *options, code=0):
    data = json.loads(forge("table", "d", "4v", "--json", *options, code=code).out)
    return {row["method"]: row for row in data["rows"]}


def test_over_seed_gives_the_mean_and_the_sample_deviation(forge, study):
    ours, base = rows_of(forge, "--over", "seed", "--ci").values()
    assert (ours["method"], ours["status"], ours["n"], ours["n_cells"]) == ("ours", "final", 3, 3)
    assert (ours["means"]["nv"]["lpips"], ours["std"]["nv"]["lpips"]) == pytest.approx((0.4, 0.07**0.5))
    # Each object's mean over the seeds is 0.4, so resampling the objects moves nothing.
    assert ours["intervals"]["geometry"]["cd_l1"] == pytest.approx([0.4, 0.4])
    assert (base["means"]["nv"]["lpips"], base["std"]["nv"]["lpips"]) == (pytest.approx(0.6), None)
    assert "| ours | 3 | 3 | **0.4000** ± 0.2646 |" in forge("table", "d", "4v", "--over", "seed", "--md").out
    first = next(csv.DictReader(io.StringIO(forge("table", "d", "4v", "--over", "seed", "--csv").out)))
    assert float(first["cd_l1_std"]) == pytest.approx(0.07**0.5)
    assert "no tag 'sead'" in forge("table", "d", "4v", "--over", "sead", code=2).err


def test_one_unfinished_seed_withholds_the_row_however_it_is_asked_for(forge, study):
    add(study, "ours:seed=3", (0.2, 0.2))
    for options in ([], ["--methods", "ours"]):
        ours = rows_of(forge, "--over", "seed", *options, code=1)["ours"]
        assert (ours["count"], ours["means"], ours["std"]) == ("pending 2/3", None, None)
    forge("table", "d", "4v", "--over", "seed", "--methods", "ours:seed=0", code=2)
    ours = rows_of(forge, "--over", "seed", "--partial", code=1)["ours"]
    assert (ours["status"], ours["means"]["nv"]["lpips"]) == ("partial", pytest.approx(0.35))
    assert json.loads(forge("compare", "d", "4v", "ours", "base", "--json", code=1).out)["metrics"] is None

    forge("fail", "d", "4v", "ours", "mug", "--tag", "seed=3", "--reason", "crashed")
    with open_registry(study / "forge.db", "write") as registry:
        drain(registry)
    assert rows_of(forge, "--over", "seed")["ours"]["count"] == "3 (1 failed)"


def test_a_cell_without_the_tag_is_not_counted_as_another_seed(forge, study):
    add(study, "ours", ERRORS["ours:seed=0"])
    rows = rows_of(forge, "--over", "seed")
    assert {name: row["n_cells"] for name, row in rows.items()} == {"ours": 1, "ours:seed=*": 3, "base": 1}
    forge("compare", "d", "4v", "ours:seed=*", "ours")


def test_compare_pairs_objects_after_averaging_over_seeds(forge, study):
    data = json.loads(forge("compare", "d", "4v", "ours", "base", "--metrics", "cd_l1", "--json").out)
    assert [pair["cd_l1"] for pair in data["objects"].values()] == [pytest.approx([0.4, b]) for b in ERRORS["base"]]
    assert (data["n"], data["metrics"]["cd_l1"]["difference"]) == (3, pytest.approx(-0.2))
    add(study, "ours:seed=0,step=5", (0.1, 0.1, 0.1))
    add(study, "long:step=1", (0.1, 0.1, 0.1))
    add(study, "long:step=2", (0.3, 0.3, 0.3))
    assert "long:step=1 long:step=2" in forge("compare", "d", "4v", "long", "base", code=2).err
    assert "-0.4000" in forge("compare", "d", "4v", "long", "base", "--over", "step", "--metrics", "cd_l1").out


def test_methods_picks_orders_and_ranks_rows(forge, study):
    add(study, "late", (0.1,))
    rows = rows_of(forge, "--methods", "base,ours:seed=2")
    assert [(name, row["ranks"]["nv"]["lpips"]) for name, row in rows.items()] == [("base", 1), ("ours:seed=2", 2)]
    assert list(rows_of(forge, "--methods", "ours:seed=1,ours")) == [f"ours:seed={seed}" for seed in (1, 0, 2)]
    assert "no method 'bass'" in forge("table", "d", "4v", "--methods", "bass", code=2).err


@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "b c"]), st.dictionaries(st.sampled_from("xyz"), st.just("1"))), min_size=1
    )
)
def test_a_list_of_methods_splits_between_names_only(names):
    names = [str(TaggedName(*name)) for name in names]
    assert split_methods(",".join(names)) == names


def test_means_with_the_excluded_objects_need_their_scores(forge, study):
    add(study, "short", (0.1, 0.2))
    forge("exclude", "d", "mug", "--reason", "bad GT")
    assert rows_of(forge)["base"]["means"]["nv"]["lpips"] == pytest.approx(0.5)
    rows = rows_of(forge, "--include-excluded", code=1)
    assert (rows["base"]["count"], rows["base"]["means"]["nv"]["lpips"]) == (
        "3 (including 1 excluded)",
        pytest.approx(0.6),
    )
    assert rows["short"]["means"] is None


@pytest.fixture
def wide(study):
    with open_registry(study / "forge.db", "write") as registry:
        add_dataset(registry, "t_&", **make_dataset(study / "toys", protocol="toys300"), overrides=["metrics=cd_l1"])
    add(study, "base", (0.9, 0.9, 0.9), "1v")
    add(study, "base", (0.25, 0.25, 0.25), "4v", "t_&")
    return ["table", "d,t_&", "1v,4v", "--over", "seed", "--metrics", "nv_lpips,cd_l1"]


def test_settings_and_datasets_stand_side_by_side(forge, study, wide):
    lines = forge(*wide, "--md", "--methods", "ours,base").out.splitlines()
    assert "| d 1v: NV LPIPS ↓ |" in lines[0] and lines[0].count("LPIPS") == 2 and lines[0].count("CD-L1") == 3
    assert lines[2].startswith("| ours | – | – | – | – | 3 | 3 | **0.4000** ± 0.2646 |")
    assert lines[3].startswith("| base | 3 | 1 | 0.9000 | 0.9000 | 3 | 1 | _0.6000_ | _0.6000_ | 3 | 1 | 0.2500 |")
    assert sum(line.startswith("Protocol:") for line in lines) == 3
    assert re.search(r"d 1v .* d 4v .* t_& 4v", forge(*wide).out.splitlines()[0])
    tables = json.loads(forge(*wide, "--json").out)["tables"]
    assert tables[1] == json.loads(forge("table", "d", "4v", *wide[3:], "--json").out)
    records = list(csv.DictReader(io.StringIO(forge(*wide, "--csv").out)))
    assert [(row["dataset"], row["nv_lpips"], row["cd_l1"]) for row in records[-1:]] == [("t_&", "", "0.25")]
    assert forge("table", "all", "all", *wide[3:]).out == forge("table", "d,t_&", "4v,1v", *wide[3:]).out
    assert "no setting '9v'" in forge("table", "d", "1v,9v", code=2).err
    add(study, "late", (0.1,), "1v")
    assert json.loads(forge(*wide, "--json", code=1).out)["final"] is False


def test_a_wide_table_compiles(forge, study, wide):
    if not shutil.which("pdflatex"):
        unavailable("needs pdflatex")
    body = forge(*wide, "--latex", "--ci").out
    assert r"\cmidrule(lr){2-5} \cmidrule(lr){6-9} \cmidrule(lr){10-12}" in body
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (study / "t.tex").write_text(preamble + body + r"\end{document}", encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "-interaction=batchmode", "t.tex"], cwd=study, check=True)


@pytest.fixture
def sweep(study):
    for step, error in ((1000, 0.1), (20, 0.4), (300, 0.2)):
        for seed in (0, 1):
            errors = (error + 0.1 * seed,) * (2 if (step, seed) == (300, 1) else 3)
            add(study, f"_long$x$:seed={seed},step={step}", errors)
    return study


def test_a_plot_draws_final_points_alone(sweep):
    with open_registry(sweep / "forge.db", "read") as registry:
        plot = build_plot(registry, "d", "4v", x="step", metrics="cd_l1", methods="_long$x$,base", std=True)
    (axes,) = lay_out(plot).axes
    curve, level = axes.lines
    np.testing.assert_allclose(curve.get_xydata(), [(20, 0.45), (300, np.nan), (1000, 0.15)])
    np.testing.assert_allclose(level.get_ydata(), 0.6)
    np.testing.assert_allclose(axes.collections[1].get_segments()[0][:, 1], 0.45 + 0.005**0.5 * np.array([-1, 1]))
    assert "left out: _long$x$ (step=300)" in plot.caption


@pytest.mark.parametrize("kind", ["svg", "pdf", "png"])
def test_a_plot_is_written_the_same_each_time(forge, sweep, kind):
    out = sweep / f"curves.{kind}"
    command = ["plot", "d", "4v", "--x", "step", "--metrics", "nv_lpips,cd_l1", "--out", out]
    assert "is not final" in forge(*command, code=1).err
    first = out.read_bytes()
    forge(*command, code=1)
    assert out.read_bytes() == first and kind.upper().encode() in first[:400].upper()
    if kind == "svg":
        assert {"_long$x$", "base", "NV LPIPS ↓", "step"} <= set(ElementTree.fromstring(first).itertext())
        out.write_text("mine")
        assert "--force" in forge(*command, code=2).err


def test_a_plot_against_the_setting(forge, study, wide):
    with open_registry(study / "forge.db", "read") as registry:
        plot = build_plot(registry, "d", "4v", x="setting", metrics="cd_l1", methods="base")
    (axes,) = lay_out(plot).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["1v", "4v"]
    np.testing.assert_allclose(axes.lines[0].get_ydata(), [0.9, 0.6])
    assert "no tag 'step'" in forge("plot", "d", "4v", "--x", "step", "--out", "a.png", code=2).err
    assert ".pdf" in forge("plot", "d", "4v", "--x", "seed", "--out", "a.jpg", code=2).err
    add(study, "late:step=1", (0.1,))
    forge("plot", "d", "4v", "--x", "step", "--methods", "late", "--out", "a.png", code=1)
    assert not (study / "a.png").exists()
