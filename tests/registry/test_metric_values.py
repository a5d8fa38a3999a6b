"""Each value stands under its own metric, options and revision. The list of metrics only selects."""

import json
import math
from dataclasses import replace

import pytest

from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.queue.commands import rescore, retry
from forgebench.registry.state.gate import Gate
from forgebench.registry.state.results import f_curves, object_means, view_results
from tests.support.registry_kit import (
    NAMES,
    drain,
    fake_outcome,
    make_meshes,
    query,
    registry_fixture,  # noqa: F401
    set_revisions,
    start_worker,
    state_of,
)


def asked(claims):
    return {(claim.job.protocol.metrics, len(claim.job.views), claim.job.geometry) for claim in claims}


def clip_fails_for_the_mug(job):
    scores = fake_outcome(job)
    if job.object_name != "mug" or "clip" not in job.protocol.metrics:
        return scores
    for values in scores.views.values():
        del values["clip"]
    return replace(scores, failures={"clip": "no weights"})


def test_a_metric_added_later_is_computed_alone(registry, tmp_path):
    add_dataset(registry, "fb", tmp_path / "exp", overrides=["metrics=-clip"])
    drain(registry)
    add_dataset(registry, "fb", tmp_path / "exp", overrides=["metrics=all"])
    assert state_of(registry).pending == list(NAMES)
    assert asked(drain(registry)) == {(("clip",), 6, False)}
    add_meshes(registry, "fb", "4v", "at once", tmp_path / "a")
    drain(registry)
    later, at_once = state_of(registry), state_of(registry, "at once")
    for read in (view_results, object_means, f_curves):
        assert read(registry, later) == read(registry, at_once) != {}
    assert query(registry, "SELECT count(*), count(clip), count(psnr) FROM view_results WHERE value_flags = ''") == [
        (36, 36, 36)
    ]


def test_a_subset_is_final_at_once_and_an_option_asks_only_for_what_it_changes(registry):
    drain(registry)
    subset = state_of(registry, overrides=["metrics=psnr,f01"])
    assert subset.final and list(object_means(registry, subset)["mug"].geometry.values) == ["f01"]
    assert asked(drain(registry, ["lpips_net=vgg"])) == {(("lpips",), 6, False)}
    alex, vgg = (object_means(registry, state_of(registry, overrides=each))["mug"] for each in ([], ["lpips_net=vgg"]))
    assert alex.geometry == vgg.geometry and alex.nv.values["lpips"] != vgg.nv.values["lpips"]
    rescore(registry, "fb", overrides=["lpips_net=vgg"])
    assert state_of(registry).final and asked(drain(registry)) == {(("lpips",), 6, False)}


def test_rescoring_a_variant_keeps_what_it_scored_for_the_default(registry):
    drain(registry, ["lpips_net=vgg"])
    drain(registry)
    before = view_results(registry, state_of(registry))
    rescore(registry, "fb", overrides=["lpips_net=vgg"])
    assert view_results(registry, state_of(registry)) == before
    assert state_of(registry, overrides=["lpips_net=vgg"]).objects["mug"].detail == "pending rescore of lpips"


def test_two_variants_scored_at_once_store_a_shared_value_once(registry):
    with start_worker(registry, ["lpips_net=vgg"]) as other:
        held = other.exchange(limit=3)
        drain(registry)
        other.exchange([(claim, fake_outcome(claim.job)) for claim in held])
    assert query(registry, "SELECT count(*) FROM result_value") == [(3 * (6 * 6 + 8),)]


def test_a_raised_revision_is_pending_for_its_metric_alone(registry, tmp_path, monkeypatch, forge):
    set_revisions(monkeypatch)
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a", "align")
    drain(registry, score=lambda job: clip_fails_for_the_mug(job) if hasattr(job, "geometry") else fake_outcome(job))
    set_revisions(monkeypatch, vol_iou=2)
    assert {each.detail for each in state_of(registry).objects.values()} == {"pending rescore of vol_iou"}
    assert "fb150 rev=1 convention" in forge("table", "fb", "4v").out
    assert "pending 0/3" in forge("table", "fb", "4v", "--metrics", "vol_iou", code=1).out
    assert asked(drain(registry, score=clip_fails_for_the_mug)) == {
        (("vol_iou",), 0, True),
        (("clip", "vol_iou"), 6, True),
    }
    assert "fb150 rev=1,vol_iou:2 convention" in forge("table", "fb", "4v", "--metrics", "vol_iou").out
    assert drain(registry) == [] and len(f_curves(registry, state_of(registry))) == 2


def test_one_metric_fails_alone_and_only_it_is_retried(registry, tmp_path, forge):
    add_meshes(registry, "fb", "4v", "b", make_meshes(tmp_path / "b"))
    drain(registry, score=clip_fails_for_the_mug)
    assert state_of(registry).causes == {"mug": "clip: no weights"} and drain(registry) == []
    assert "mug: clip: no weights" in forge("status", code=None).out
    shown = json.loads(forge("show", "fb", "4v", "a", "mug", "--json", code=None).out)
    shown = shown[0] if isinstance(shown, list) else shown
    assert shown["detail"] == "clip: no weights" and list(shown["scores"]["nv"]["cam00"]) == [
        "lpips",
        "ssim",
        "psnr",
        "coverage",
    ]
    table = json.loads(forge("table", "fb", "4v", "--metrics", "psnr,geometry", "--json").out)
    assert table["final"] and [row["n"] for row in table["rows"]] == [3, 3]
    assert "pending 2/3" in forge("table", "fb", "4v", "--metrics", "psnr,clip", code=1).out
    assert json.loads(forge("compare", "fb", "4v", "a", "b", "--metrics", "psnr", "--json").out)["status"] == "final"
    forge("compare", "fb", "4v", "a", "b", code=1)
    forge("report", "--out", "site", "--pictures", "0", code=None)
    page = (tmp_path / "site/index.html").read_text()
    assert "NV SSIM" in page and "pending 2/3" not in page and "NV CLIP" not in page
    retry(registry)
    assert asked(drain(registry)) == {(("clip",), 6, False)} and state_of(registry).final


def test_a_remark_goes_with_the_values_that_it_was_made_on(registry):
    def remarking(**flags):
        return lambda job: replace(fake_outcome(job), flags=flags)

    drain(registry, ["ref=gtrender", "metrics=-clip"], remarking(gt_no_colour="grey", other_frame="far"))
    drain(registry, ["ref=gtrender"], remarking(no_colour="grey"))
    assert set(state_of(registry, overrides=["ref=gtrender"]).flags) == {"gt_no_colour", "other_frame", "no_colour"}
    (flags,) = query(registry, "SELECT DISTINCT flags FROM scores WHERE value_flags = 'ref=gtrender'")
    assert set(json.loads(flags[0])) == {"gt_no_colour", "other_frame", "no_colour"}
    drain(registry)
    assert set(state_of(registry).flags) == {"other_frame"}  # It shares the geometry, and compares with photos.
    rescore(registry, "fb")
    drain(registry)
    assert state_of(registry).flags == {}


def test_a_dataset_with_no_novel_view_fails_whether_or_not_objects_are_named(registry):
    drain(registry)
    whole = state_of(registry, overrides=["min_vis=1"])
    mug = whole.objects["mug"]
    with registry.reading() as db:
        (named,) = Gate(db, whole.cell, whole.protocol, [mug.row.id]).assess(whole.cell).values()
    assert (named.state, named.detail) == ("failed", mug.detail) and "no novel (NV) views" in mug.detail
    assert whole.showing(["cd_l1"]).final and not whole.showing(["psnr"]).final


@pytest.mark.parametrize("style", ["--md", "--latex", "--csv", "--json"])
def test_a_mean_psnr_is_over_the_finite_values_and_says_so(registry, tmp_path, forge, style):
    psnr = {"cup_1": [10.0, math.inf], "cup_1_b": [math.inf, math.inf], "mug": [20.0, 40.0]}

    def score(job):
        scores = fake_outcome(job)
        for tag, values in scores.views.items():
            values["psnr"] = psnr[job.object_name][tag == "cam02"] if tag.startswith("cam") else math.inf
        return scores

    drain(registry, score=score)
    assert "a: mean NV PSNR leaves out 3 infinite values." in forge("table", "fb", "4v", style).out
    forge("export", "fb", "4v", "a", "--out", "out")
    means = json.loads((tmp_path / "out/summary.json").read_text())["means"]
    assert (means["nv"]["psnr"], means["nv"]["psnr_n_infinite"]) == (20, 3)
    assert float(means["iv"]["psnr"]) == math.inf and "psnr_n_infinite" not in means["iv"]
