"""FD and KD against their plain formulas, and set metrics under the gate."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import linalg

from forgebench.metrics.fd_dinov2 import frechet_distance
from forgebench.metrics.kd_dinov2 import kernel_distance
from forgebench.registry.db.connection import open_registry
from forgebench.registry.state import sets
from tests.end_to_end.test_view_folders import write_views
from tests.support.hub_weights import small_dinov2_fixture  # noqa: F401
from tests.support.registry_kit import NAMES, drain, fake_outcome, fake_value, make_meshes, query, registry_fixture  # noqa: F401

SETS = "metrics=fd_dinov2,kd_dinov2"
SET = ("--set", SETS)


def plain_fd(a, b):
    first, second = np.cov(a, rowvar=False), np.cov(b, rowvar=False)
    root = np.sqrt(linalg.eigvals(first @ second)).real.sum()
    return np.square(a.mean(0) - b.mean(0)).sum() + np.trace(first + second) - 2 * root


def plain_kd(a, b):
    def kernel(x, y):
        return (x.astype(float) @ y.T / x.shape[1] + 1) ** 3

    others = ~np.eye(len(a), dtype=bool)
    return kernel(a, a)[others].mean() + kernel(b, b)[others].mean() - 2 * kernel(a, b).mean()


@pytest.mark.parametrize(("count", "width"), [(2, 5), (7, 30), (30, 30), (31, 30), (1100, 12)])
def test_the_distances_agree_with_the_plain_formulas(count, width):
    rng = np.random.default_rng(count)
    a, b = (rng.normal(size=(2, count, width)) @ rng.normal(size=(2, width, width)) + 1).astype(np.float32)
    assert frechet_distance(a, b) == pytest.approx(plain_fd(a, b), rel=1e-5)
    assert kernel_distance(a, b) == pytest.approx(plain_kd(a, b), rel=1e-5)
    assert frechet_distance(a, a) == pytest.approx(0, abs=1e-8)


def features_of(name, tag):
    return np.random.default_rng(int(fake_value(name, tag) * 2**32)).normal(size=(2, 4)).astype("<f4")


def with_features(job):
    return replace(
        fake_outcome(job), features={v.tag: features_of(job.object_name, v.tag).tobytes() for v in job.views}
    )


def expected(names, tags):
    a, b = np.array([features_of(name, tag) for name in names for tag in tags]).transpose(1, 0, 2)
    return pytest.approx({"fd_dinov2": plain_fd(a, b), "kd_dinov2": plain_kd(a, b)}, rel=1e-4)


def row_of(forge, *options, code=0):
    return json.loads(forge("table", "fb", "4v", "--json", *SET, *options, code=code).out)["rows"][0]


def test_a_set_is_of_the_selected_views_of_the_expected_objects(forge, registry):
    assert row_of(forge, code=1)["means"] is None
    drain(registry, [SETS], with_features)
    assert row_of(forge)["means"]["nv"] == expected(NAMES, ["cam00", "cam02"])
    assert row_of(forge)["means"]["iv"] == expected(NAMES, ["front", "side", "back", "oside"])
    assert row_of(forge, "--set", "min_vis=0.6")["means"]["nv"] == expected(NAMES, ["cam00"])
    assert row_of(forge, "--set", "min_vis=0", code=1)["means"] is None
    assert row_of(forge, "--set", "dinov2_model=small", code=1)["means"] is None
    drain(registry, [SETS, "min_vis=0"], with_features)
    assert row_of(forge, "--set", "min_vis=0")["means"]["nv"] == expected(NAMES, ["cam00", "cam01", "cam02"])
    forge("exclude", "fb", "mug", "--reason", "broken")
    assert row_of(forge)["means"]["nv"] == expected(NAMES[:2], ["cam00", "cam02"])
    assert query(registry, "SELECT count(*) FROM metric_values WHERE metric LIKE '_d_dinov2'") == [(0,)]


def test_a_table_states_the_sample_and_gives_no_interval(forge, registry, tmp_path):
    for seed in "01":
        forge("add", "meshes", "fb", "4v", "b", make_meshes(tmp_path / seed), "--tag", f"seed={seed}")
    drain(registry, [SETS], with_features)
    assert "NV FD-DINOv2 is over 6 views, which is too small" in forge("table", "fb", "4v", "--md", *SET).out
    row = row_of(forge, "--over", "seed", "--ci", "--methods", "b")
    assert row["means"]["nv"] == expected(NAMES, ["cam00", "cam02"])
    assert (row["sample_sizes"]["nv"]["fd_dinov2"], row["intervals"]["nv"]["fd_dinov2"]) == (6, None)
    assert "forge table" in forge("compare", "fb", "4v", "a", "b", *SET, code=2).err


def test_a_summary_states_the_sample_and_no_object_has_a_value(forge, registry, tmp_path):
    drain(registry, [SETS], with_features)
    forge("export", "fb", "4v", "a", "--out", "x", *SET)
    novel = json.loads((tmp_path / "x/summary.json").read_text())["means"]["nv"]
    assert (novel["fd_dinov2_n_views"], novel["fd_dinov2_too_small"]) == (6, True)
    assert "fd_dinov2" not in (tmp_path / "x/results.json").read_text()
    forge("show", "fb", "4v", "a", "mug", *SET)


def test_features_survive_a_merge_and_a_rescore_of_the_other_metric(forge, registry, tmp_path):
    registry.backup(tmp_path / "shard.db")
    with open_registry(tmp_path / "shard.db", "write") as shard:
        drain(shard, [SETS], with_features)
    forge("merge", "shard.db")
    assert row_of(forge)["means"]["nv"] == expected(NAMES, ["cam00", "cam02"])
    forge("rescore", "fb", "--set", "metrics=kd_dinov2")
    assert row_of(forge, code=1)["means"] is None
    assert row_of(forge, "--metrics", "fd_dinov2")["status"] == "final"
    drain(registry, [SETS], with_features)
    with open_registry(tmp_path / "shard.db", "write") as shard:
        forge("rescore", "fb", *SET, "--db", "shard.db")
        drain(shard, [SETS], with_features)
    forge("merge", "shard.db")
    assert row_of(forge)["means"]["nv"] == expected(NAMES, ["cam00", "cam02"])
    assert query(registry, "SELECT * FROM merge_conflict") == []


def test_a_large_sets_value_is_remembered_for_those_features_alone(forge, registry, monkeypatch):
    monkeypatch.setattr(sets, "_SLOW_VIEWS", 2)
    drain(registry, [SETS], with_features)
    first = row_of(forge)["means"]
    with monkeypatch.context() as patch:
        patch.setattr(sets, "set_value", None)
        assert row_of(forge)["means"] == first
    assert row_of(forge, "--set", "min_vis=0.6")["means"]["nv"] == expected(NAMES, ["cam00"])


def test_compare_and_import_say_why_they_leave_a_set_metric_out(forge, registry, tmp_path):
    forge("add", "meshes", "fb", "4v", "b", make_meshes(tmp_path / "b"))
    drain(registry, [f"{SETS},psnr"], with_features)
    compared = forge("compare", "fb", "4v", "a", "b", "--set", f"{SETS},psnr").out
    assert "NV PSNR" in compared and "NV KD-DINOv2, since a set metric has no value" in compared

    def imported(headings, *options, code=0):
        (tmp_path / "theirs.csv").write_text("\n".join([f"object,{headings}", *(f"{name},1,2" for name in NAMES)]))
        result = forge("import", "fb", "4v", "a", "theirs.csv", *options, code=code)
        return result.out + result.err

    assert "FD-DINOv2 cannot be imported, since a set metric" in imported("nv_psnr,FD-DINOv2")
    assert "fd_dinov2, nv_kd_dinov2 cannot be imported" in imported("fd_dinov2,nv_kd_dinov2", code=2)
    assert "a set metric has no value" in imported("nv_psnr,fd", "--map", "fd=nv_fd_dinov2", code=2)


def test_a_declared_failure_joins_the_set_as_blank_views(forge, small_dinov2, tmp_path):
    for seed, folder in enumerate(["gt/a", "gt/b", "ours/a"]):
        write_views(tmp_path / folder, ["000"], seed)
    shutil.copytree("ours", "white")
    Path("white/b").mkdir()
    Image.new("RGB", (32, 32), "white").save("white/b/000.png")
    evaluate = ("eval", "--gt", "gt", "ours=ours", "white=white", "--name", "d", *SET, "--set", small_dinov2)
    forge(*evaluate, "--cpu", code=1)
    forge("fail", "d", "default", "ours", "b", "--reason", "out of memory")
    failed, white = json.loads(forge(*evaluate, "--cpu", "--json").out)["rows"]
    assert failed["means"]["nv"] == pytest.approx(white["means"]["nv"], rel=1e-4)
    assert failed["sample_sizes"]["nv"]["fd_dinov2"] == 2
