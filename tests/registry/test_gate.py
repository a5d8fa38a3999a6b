"""A cell is final only while every expected object holds a current score under one protocol."""

import math
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from forgebench.errors import InputError
from forgebench.formats import hashing
from forgebench.jobs import Scores
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.exclusions import exclude_objects, include_objects
from forgebench.registry.ingest.imported import load_imported, store_imported
from forgebench.registry.ingest.runs import add_meshes, declare_cell
from forgebench.registry.queue.commands import pending_protocols, queue_work, rescore
from forgebench.registry.state.cells import cell_state
from forgebench.registry.state.history import cell_provenance, object_record, score_jobs
from forgebench.registry.state.means import means
from forgebench.registry.state.results import object_means, view_results
from tests.support.registry_kit import (
    NAMES,
    PROVENANCE,
    drain,
    fake_outcome,
    make_dataset,
    make_meshes,
    query,
    registry_fixture,  # noqa: F401
    state_of,
    write_camera,
    write_photo,
)


def tags(claims):
    return {view.tag for claim in claims for view in claim.job.views}


def test_a_cell_is_final_once_every_object_is_scored(registry):
    assert (state_of(registry).count, state_of(registry).pending) == ("pending 0/3", list(NAMES))
    drain(registry)
    state = state_of(registry)
    assert (state.final, state.count) == (True, "3")
    assert cell_provenance(registry, state) == [vars(PROVENANCE)]
    assert drain(registry) == []


def test_a_missing_mesh_or_an_empty_cell_is_never_final(registry, tmp_path):
    add_meshes(registry, "fb", "4v", "short", make_meshes(tmp_path / "short", NAMES[:2]))
    declare_cell(registry, "fb", "4v", "empty")
    drain(registry)
    assert (state_of(registry, "short").count, state_of(registry, "short").missing) == ("pending 2/3", ["mug"])
    assert state_of(registry, "empty").count == "pending 0/3"


def test_views_are_selected_by_visibility_and_mask_size_and_both_settings_share_them(registry, tmp_path):
    write_photo(tmp_path / "heldout/inputs/mug_cam02.png", mask_rows=16)  # 384 px, under the 400 needed
    add_meshes(registry, "fb", "1v", "a", tmp_path / "a")
    drain(registry)
    four, one = (view_results(registry, state_of(registry, setting=setting)) for setting in ("4v", "1v"))
    assert (list(four["cup_1"]["iv"]), list(one["cup_1"]["iv"])) == (["front", "side", "back", "oside"], ["front"])
    for results in (four, one):
        assert (list(results["cup_1"]["nv"]), list(results["mug"]["nv"])) == (["cam00", "cam02"], ["cam00"])


def test_means_go_over_views_and_then_over_objects(registry, tmp_path):
    write_photo(tmp_path / "heldout/inputs/cup_1_cam02.png", mask_rows=1)
    for tag in ("cam00", "cam02"):
        write_photo(tmp_path / f"heldout/inputs/mug_{tag}.png", mask_rows=1)
    psnr = {("cup_1", "cam00"): 10.0, ("cup_1_b", "cam00"): 20.0, ("cup_1_b", "cam02"): 40.0}

    def score(job):
        scores = fake_outcome(job)
        for tag, values in scores.views.items():
            values["psnr"] = psnr.get((job.object_name, tag), math.inf if tag == "front" else 1.0)
        return scores

    drain(registry, score=score)
    state = state_of(registry)
    result = means(object_means(registry, state), state.scored)
    assert (result.nv.values["psnr"], result.nv.n_views, result.nv.n_objects) == (20.0, 3, 2)
    assert (result.iv.values["psnr"], result.iv.n_left_out("psnr"), result.iv.n_objects) == (1.0, 3, 3)


@pytest.mark.parametrize(
    ("overwrite", "detail", "rescored"),
    [
        (lambda root: (root / "a/mug.glb").write_text("other"), "the prediction changed", 6),
        (lambda root: (root / "exp/gt/mug/canon.glb").write_text("other"), "the GT changed", 6),
        (lambda root: write_photo(root / "heldout/inputs/mug_cam00.png", 200), "a photo or camera changed", 1),
        (lambda root: write_camera(root / "exp/renders/mug_side.npz", 4.0), "a photo or camera changed", 1),
    ],
)
def test_an_overwritten_input_turns_the_cell_stale_by_itself(registry, tmp_path, overwrite, detail, rescored):
    drain(registry)
    overwrite(tmp_path)
    state = state_of(registry)
    assert (state.final, state.stale, state.objects["mug"].detail) == (False, ["mug"], detail)
    assert "mug" not in object_means(registry, state)
    assert [len(claim.job.views) for claim in drain(registry)] == [rescored]
    assert state_of(registry).held == list(NAMES) * (detail == "the prediction changed")
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a", top_up=True)
    assert state_of(registry).final


def test_an_overwrite_that_keeps_size_and_date_is_noticed_and_restoring_it_restores_the_score(registry, tmp_path):
    drain(registry)
    path = tmp_path / "a/mug.glb"
    before, content = path.stat(), path.read_bytes()
    path.write_bytes(content.upper())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert state_of(registry).stale == ["mug"]
    path.write_bytes(content)
    assert state_of(registry).final and pending_protocols(registry) == []


def test_a_side_file_is_part_of_its_mesh(registry, tmp_path):
    (tmp_path / "a/mug.glb").unlink()
    (tmp_path / "a/mug.obj").write_text("mtllib mug.mtl\nv 0 0 0\n")
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a")
    drain(registry)
    (tmp_path / "a/mug.mtl").write_text("newmtl red\nKd 1 0 0\n")
    assert add_meshes(registry, "fb", "4v", "a", tmp_path / "a").n_changed == 1
    drain(registry)
    (tmp_path / "a/mug.mtl").write_text("newmtl red\nKd 0 1 0\n")
    assert state_of(registry).stale == ["mug"]


def test_a_repeated_add_hashes_nothing_and_a_touched_file_is_hashed_once(registry, tmp_path, monkeypatch):
    options = {key: tmp_path / name for key, name in [("exp", "exp"), ("heldout_root", "heldout")]}
    drain(registry)
    hashed, real = [], hashing.sha256_file
    monkeypatch.setattr(hashing, "sha256_file", lambda path: hashed.append(path.name) or real(path))
    add_dataset(registry, "fb", **options)
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a")
    assert hashed == []
    (tmp_path / "a/mug.glb").touch()
    assert state_of(registry).final and state_of(registry).final
    assert hashed == ["mug.glb"]


def test_absent_files_leave_scores_valid(registry, tmp_path):
    drain(registry)
    shutil.rmtree(tmp_path / "a")
    shutil.rmtree(tmp_path / "exp")
    assert state_of(registry).final


def test_moved_data_is_repointed_and_nothing_is_rescored(registry, tmp_path):
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a", "align")
    add_meshes(registry, "fb", "4v", "gt", None)
    drain(registry)
    new = tmp_path / "moved"
    new.mkdir()
    for name in ("exp", "heldout", "index.json", "a"):
        shutil.move(tmp_path / name, new / name)
    add_dataset(registry, "fb", new / "exp", heldout_root=new / "heldout", heldout_index=new / "index.json")
    add_meshes(registry, "fb", "4v", "a", new / "a", "align")
    assert drain(registry) == []
    for method in ("a", "gt"):
        job = score_jobs(registry, state_of(registry, method))["mug"]
        sources = [job.prediction.source, job.gt, *(view.photo for view in job.views)]
        assert state_of(registry, method).final and all(source.path.startswith(str(new)) for source in sources)
    (new / "a/mug.glb").write_text("other")
    assert state_of(registry).stale == ["mug"]


def test_a_new_folder_is_not_completed_by_the_old_one_unless_asked_by_name(registry, tmp_path):
    drain(registry)
    added = add_meshes(registry, "fb", "4v", "a", make_meshes(tmp_path / "b", NAMES[:2]))
    assert "1 object that the cell had" in added.notes[0]
    assert state_of(registry).pending == list(NAMES[:2])
    drain(registry)
    assert state_of(registry).missing == ["mug"]
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a", top_up=True)
    add_meshes(registry, "fb", "4v", "a", tmp_path / "b")
    state = state_of(registry)
    assert state.final
    assert [each.artifact.path.split("/")[-2] for each in state.objects.values()] == ["b", "b", "a"]
    with pytest.raises(InputError, match="--top-up keeps"):
        add_meshes(registry, "fb", "4v", "a", tmp_path / "a", "align", top_up=True)


@pytest.mark.parametrize("add_again", [False, True])
def test_a_folder_emptied_and_partly_refilled_is_not_completed_by_its_past(registry, tmp_path, add_again):
    drain(registry)
    shutil.rmtree(tmp_path / "a")
    make_meshes(tmp_path / "a", NAMES[:2], "second try")
    if add_again:
        add_meshes(registry, "fb", "4v", "a", tmp_path / "a")
    drain(registry)
    assert state_of(registry).missing == ["mug"]


def test_rows_of_two_protocols_never_meet(registry):
    drain(registry)
    default = object_means(registry, state_of(registry))
    variant = ["antialias=off"]
    assert state_of(registry, overrides=variant).count == "pending 0/3"
    assert len(drain(registry, variant)) == 3
    assert object_means(registry, state_of(registry)) == default
    assert object_means(registry, state_of(registry, overrides=variant))["mug"] != default["mug"]


def test_selection_flags_reuse_rows_and_score_only_the_views_lacking(registry):
    drain(registry)
    narrow = state_of(registry, overrides=["min_vis=0.6"])
    assert narrow.final and list(view_results(registry, narrow)["mug"]["nv"]) == ["cam00"]
    assert object_means(registry, narrow)["mug"].nv.n_views == 1
    assert state_of(registry, overrides=["min_vis=0"]).pending == list(NAMES)
    assert rescore(registry, "fb", overrides=["min_vis=0"]) == 3
    claims = drain(registry)
    assert tags(claims) == {"cam01"} and not any(claim.job.geometry for claim in claims)
    assert state_of(registry, overrides=["min_vis=0"]).final
    assert "no novel (NV) views" in state_of(registry, overrides=["min_vis=1"]).causes["mug"]


def test_the_gate_compares_sets_of_views_and_not_their_number(registry):
    drain(registry)
    with registry.writing() as db:
        db.execute("UPDATE object_view SET visibility = 1 - visibility WHERE tag IN ('cam00', 'cam01')")
    assert not state_of(registry).scored
    assert tags(drain(registry)) == {"cam01"}


def test_placement_is_a_job_keyed_by_its_tiebreak(registry, tmp_path):
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a", "align")
    add_meshes(registry, "fb", "4v", "a", tmp_path / "a")  # a repeat without --place keeps the placement
    claims = drain(registry)
    assert [claim.verdict for claim in claims] == ["placed"] * 3 + ["scored"] * 3
    assert claims[-1].job.prediction.transform == fake_outcome(claims[2].job).transform
    assert {claim.verdict for claim in drain(registry, ["antialias=off"])} == {"scored"}
    assert len(drain(registry, ["align_tiebreak=colour"])) == 6
    record = object_record(registry, state_of(registry), "mug")
    assert np.array_equal(record["placement"]["transform"], fake_outcome(claims[2].job).transform)


def test_a_raised_revision_shows_as_pending_rescore(registry, monkeypatch):
    drain(registry)
    rescore(registry, "fb", objects=["mug"])
    monkeypatch.setattr("forgebench.protocols.protocol.REVISION", 1000)
    assert pending_protocols(registry) == []  # the older revision's job is not ours to claim
    assert {each.detail for each in state_of(registry).objects.values()} == {"pending rescore"}
    assert len(drain(registry)) == 3 and state_of(registry).final


def test_rescoring_keeps_history(registry):
    drain(registry)
    assert rescore(registry, "fb", "4v", "a", ["mug"]) == 1
    assert state_of(registry).stale == ["mug"]
    drain(registry)
    assert query(registry, "SELECT count(DISTINCT attempt_id) FROM result GROUP BY retired") == [(3,), (1,)]
    assert len(object_record(registry, state_of(registry), "mug")["attempts"]) == 2


@pytest.mark.parametrize(
    ("spoil", "cause", "metric"),
    [
        (lambda scores: scores.views["side"].update(ssim=math.nan), "ssim: came out as NaN in view side", "ssim"),
        (lambda scores: scores.geometry.update(cd_l1=math.inf), "cd_l1: came out as inf", "cd_l1"),
        (lambda scores: scores.views["cam00"].pop("psnr"), "psnr: the evaluator gave no value in view cam00", "psnr"),
    ],
)
def test_nan_or_a_gap_fails_its_metric_and_is_never_stored(registry, spoil, cause, metric):
    def score(job):
        scores = fake_outcome(job)
        spoil(scores)
        return scores

    drain(registry, score=score)
    assert state_of(registry).causes == dict.fromkeys(NAMES, cause)
    stored = query(registry, "SELECT DISTINCT name FROM result_value JOIN metric ON id = metric_id")
    assert {name for (name,) in stored} == set(state_of(registry).protocol.metrics) - {metric}


def test_an_exclusion_applies_to_every_method_and_the_object_is_still_scored(registry, tmp_path):
    add_meshes(registry, "fb", "4v", "short", make_meshes(tmp_path / "short", NAMES[:2]))
    fingerprint = state_of(registry).dataset_summary.fingerprint
    exclude_objects(registry, "fb", {"mug": "frame offset"})
    drain(registry)
    whole, short = state_of(registry), state_of(registry, "short")
    assert whole.count == short.count == "2 (+1 excluded)"
    assert (whole.final_including_excluded, short.final_including_excluded) == (True, False)
    assert whole.dataset_summary.fingerprint != fingerprint
    exclude_objects(registry, "fb", dict.fromkeys(NAMES, "all"))
    assert not state_of(registry).final
    include_objects(registry, "fb", NAMES)
    assert state_of(registry, "short").count == "pending 2/3"


def test_a_repeated_add_dataset_drops_nothing(registry, tmp_path):
    drain(registry)
    (tmp_path / "few.txt").write_text("mug\n")
    (tmp_path / "index.json").write_text('{"mug": [{"tag": "cam00", "vis": 0.9}]}')
    added = add_dataset(registry, "fb", tmp_path / "exp", objects=tmp_path / "few.txt")
    assert (added.summary.n_objects, added.summary.n_nv_views) == (3, 6)
    assert "still expected" in added.notes[0] and state_of(registry).final


def test_a_new_object_reopens_every_cell_and_the_ceiling_follows(registry, tmp_path):
    add_meshes(registry, "fb", "4v", "gt", None)
    drain(registry)
    add_dataset(registry, "fb", **make_dataset(tmp_path, [*NAMES, "vase"]))
    assert (state_of(registry).missing, state_of(registry, "gt").pending) == (["vase"], ["vase"])


def test_a_new_default_protocol_replaces_the_queued_one(registry, tmp_path):
    add_dataset(registry, "fb", tmp_path / "exp", overrides=["metrics=psnr"])
    assert [protocol.metrics for protocol in queue_work(registry)] == [("psnr",)]
    assert not any(claim.job.geometry for claim in drain(registry))
    assert object_means(registry, state_of(registry))["mug"].geometry.values == {}


def test_orbit_views_have_a_tag_alone(registry, tmp_path):
    add_dataset(registry, "toys300", **make_dataset(tmp_path / "toys", ["spot"], "toys300"))
    add_meshes(registry, "toys300", "1v", "a", make_meshes(tmp_path / "spot", ["spot"]))
    drain(registry)
    state = cell_state(registry, "toys300", "1v", "a")
    nv = means(object_means(registry, state), state.scored).as_json()["nv"]
    assert nv["n_views_total"] == 24 and "coverage" not in nv
    assert state.dataset_summary.departures[0] == "1 objects, where the published toys300 has 300"


def test_flags_are_kept_with_the_score(registry):
    def score(job):
        scores = fake_outcome(job)
        return replace(scores, flags={"other_frame": "coverage 0"}) if job.object_name == "mug" else scores

    assert all(isinstance(score(claim.job), Scores) for claim in drain(registry, score=score))
    assert state_of(registry).flags == {"other_frame": ["mug"]}


def test_imported_rows_never_count(registry):
    rows = {name: {"nv": {"psnr": math.inf}} for name in NAMES}
    store_imported(registry, "fb", "4v", "a", "original", rows, ["results.csv"])
    assert load_imported(registry, method="a")[0].rows == rows
    assert state_of(registry).count == "pending 0/3"
