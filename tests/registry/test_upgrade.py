"""A registry written by forgebench 0.1 opens whole. The expected values were printed by 0.1: see released/."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import forgebench
from forgebench.registry.db.connection import open_registry
from forgebench.registry.merge.run import merge_registry
from forgebench.registry.queue.commands import queue_counts, queue_work, retry
from forgebench.registry.state.cells import cell_state, cell_states
from forgebench.registry.state.history import object_record
from forgebench.registry.state.results import f_curves
from tests.support.registry_kit import drain, fresh_registry, query, set_revisions

RELEASED = Path(__file__).with_name("released")
PRINTED = json.loads((RELEASED / "0001-variants.json").read_text())
SQL_VIEWS = ("cells", "predictions", "scores", "view_results", "geometry_results", "attempts")
# A list that starts with a minus now takes from the dataset's own metrics, so these are spelt anew.
RESPELT = {
    "nerf rev=1 convention=brush metrics=-clip": "nerf rev=1 convention=brush metrics=all,-clip",
    "nerf rev=1 convention=brush metrics=-clip,-coverage,-cd_l1,-f01,-f02,-f05": "nerf rev=1 convention=brush "
    "metrics=lpips,ssim,psnr,normal_consistency,vol_iou,cd_l1_rel,f01_rel",
}


@pytest.fixture
def trimmed(tmp_path, monkeypatch):
    """The released registry, in which `align` took the trimmed extent for `mug`."""
    set_revisions(monkeypatch)
    return Path(shutil.copy(RELEASED / "0001-variants.db", tmp_path / "old.db"))


@pytest.fixture
def old(trimmed):
    with closing(sqlite3.connect(trimmed)) as db, db:
        db.execute("""UPDATE placement SET fit = '{"extent": 1.0}'""")
    return trimmed


def rows(path, view):
    with closing(sqlite3.connect(path)) as db:
        cursor = db.execute(f"SELECT * FROM {view}")
        return [dict(zip([column[0] for column in cursor.description], row, strict=True)) for row in cursor]


def assert_same(found, printed):
    """Later versions may add keys."""
    printed = printed | {"signature": RESPELT.get(printed["signature"], printed["signature"])}
    if "protocol" in printed:
        found = found | {"protocol": {flag: found["protocol"][flag] for flag in printed["protocol"]}}
    assert {key: found[key] for key in printed} == printed


@pytest.mark.parametrize("mode", ["read", "write"])
def test_every_cell_reads_as_it_did(old, mode):
    before = old.read_bytes()
    with open_registry(old, mode) as registry, forgebench.open_registry(old) as results:
        for cell in PRINTED:
            names, settings = cell["names"], cell["settings"]
            assert_same(results.cell(*names, partial=True, settings=settings), cell["summary"])
            objects = results.objects(*names, partial=True, settings=settings)
            for found, printed in zip(objects, cell["objects"], strict=True):
                assert_same(found, printed)
            state = cell_state(registry, *names, settings)
            assert {name: list(curve) for name, curve in f_curves(registry, state).items()} == cell["f_curves"]
            for name, history in cell["history"].items():
                attempts = object_record(registry, state, name)["attempts"]
                assert [[each["outcome"], each["protocol"]] for each in attempts] == history
    assert (old.read_bytes() == before) == (mode == "read")


def test_only_what_was_due_is_claimed_and_a_failure_stands_until_it_is_retried(old):
    with open_registry(old, "write") as registry:
        assert {(claim.cell.method, claim.object_name) for claim in drain(registry)} == {
            ("rescored", "mug"),
            ("running", "cup"),
        }
        assert cell_state(registry, "fb", "1v", "broken").causes == {"mug": "out of memory"}
        assert queue_work(registry) == [] and queue_counts(registry).pending == 0
        assert query(registry, "SELECT count(*) FROM protocol") == [
            (len(rows(old.with_name("old.schema-0001.db"), "protocol")),)
        ]
        retry(registry, "fb", "1v", "broken")
        # PSNR and the geometry were scored under `metrics=psnr,geometry`.
        claims = [claim for claim in drain(registry) if claim.job.protocol.min_vis]
        assert {claim.job.protocol.metrics for claim in claims} == {("lpips", "ssim", "clip", "coverage")}
        assert cell_state(registry, "fb", "1v", "broken").final


def test_the_sql_views_keep_their_columns_and_their_values(old):
    before = {view: rows(old, view) for view in SQL_VIEWS}
    open_registry(old, "write").close()
    for view, printed in before.items():
        found = rows(old, view)
        assert list(found[0]) == list(printed[0])
        if view == "scores":
            found, printed = ([row | {"score_id": 0} for row in each] for each in (found, printed))
        # One variant's PSNR, from another device, gives way to the default's. Values that await a rescore are history.
        kept = [row for row in printed if "metrics=-lpips" not in row.get("value_flags", "")]
        kept = [
            row
            for row in kept
            if not row.get("value_flags") or (row["method"], row.get("object")) != ("rescored", "mug")
        ]
        assert kept and [row for row in kept if row not in found] == []
        assert len({tuple(row.values()) for row in found}) == len(found) or view == "attempts"


def test_no_value_is_lost(old):
    stored = [row for table in ("view_score", "geometry_score") for row in rows(old, table)]
    values = sorted(value for row in stored for value in row.values() if isinstance(value, float))
    open_registry(old, "write").close()
    assert sorted(row["value"] for row in rows(old, "result_value")) == values


def test_only_a_placement_that_took_the_trimmed_extent_is_made_again(trimmed):
    with open_registry(trimmed, "write") as registry:
        state = cell_state(registry, "fb", "1v", "aligned")
        assert (state.scored, state.objects["mug"].detail) == (["cup"], "its placement changed")
        assert query(registry, "SELECT DISTINCT object FROM view_results WHERE method = 'aligned'") == [("cup",)]
        placed = [claim.object_name for claim in drain(registry) if claim.verdict == "placed"]
        assert placed == ["mug"] and cell_state(registry, "fb", "1v", "aligned").final


def test_a_raised_revision_leaves_the_rest_of_an_old_registry_standing(old, monkeypatch):
    set_revisions(monkeypatch, vol_iou=2)
    with open_registry(old, "write") as registry:
        claims = [claim for claim in drain(registry) if claim.cell.method in ("plain", "aligned")]
        assert {(claim.verdict, claim.job.protocol.metrics) for claim in claims} == {("scored", ("vol_iou",))}
        attempts = object_record(registry, cell_state(registry, "fb", "1v", "plain"), "cup")["attempts"]
        assert [each["protocol"].split()[1] for each in attempts[-2:]] == ["rev=1", "rev=1,vol_iou:2"]


@pytest.mark.parametrize("into_itself", [False, True])
def test_merge_takes_an_old_registry_and_leaves_it_alone(old, tmp_path, into_itself):
    before = old.read_bytes()
    ours = (
        open_registry(shutil.copy(old, tmp_path / "ours.db"), "write")
        if into_itself
        else fresh_registry(tmp_path / "ours.db")
    )
    with ours as registry, open_registry(old) as theirs:
        assert merge_registry(registry, theirs).conflicts == []
        assert [state.scored for state in cell_states(registry)] == [state.scored for state in cell_states(theirs)]
        assert query(registry, "SELECT * FROM view_results") == query(theirs, "SELECT * FROM view_results")
    with forgebench.open_registry(tmp_path / "ours.db") as results:
        for cell in PRINTED:
            assert (
                results.cell(*cell["names"], partial=True, settings=cell["settings"])["means"]
                == cell["summary"]["means"]
            )
    assert old.read_bytes() == before


def test_an_interrupted_upgrade_changes_nothing_and_can_be_repeated(old, monkeypatch):
    def interrupt(name):
        if name == "geometry_score":
            raise KeyboardInterrupt
        drop_table(name)

    from alembic import op

    before, drop_table = old.read_bytes(), op.drop_table
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(op, "drop_table", interrupt)
        open_registry(old, "write")
    assert old.read_bytes() == before
    with open_registry(old, "write") as registry:
        assert cell_state(registry, "fb", "1v", "plain").final
