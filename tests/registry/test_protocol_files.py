import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from forgebench.errors import InputError
from forgebench.formats.dataset.rig import rig_views
from forgebench.protocols.rig import Rig
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.ingest.views import rig_records, view_digest
from forgebench.registry.merge.run import merge_registry
from forgebench.registry.state.cells import cell_state
from forgebench.registry.state.views import job_views
from tests.support.registry_kit import NAMES, drain, fresh_registry, make_dataset, make_meshes, query

RIG = "rig = { elevations = [0], azimuths = [0, 90] }\n"
TWO_VIEWS = 'settings.2v = ["front", "back"]\n'


@pytest.fixture
def registry(tmp_path):
    with fresh_registry(tmp_path / "forge.db") as opened:
        yield opened


def register(registry, root, text, names=NAMES, **options):
    """Add dataset `d` under a protocol file that is deleted at once, and the cell `d 2v a`."""
    root.mkdir(exist_ok=True)
    (file := root / "mine.toml").write_text(f'base = "general"\n{text}')
    added = add_dataset(registry, "d", make_dataset(root, names, "general")["exp"], str(file), **options)
    file.unlink()
    add_meshes(registry, "d", "2v", "a", make_meshes(root / "a", names), "none")
    return added


def state(registry):
    return cell_state(registry, "d", "2v", "a")


def scored_views(registry):
    return {view.tag for claim in drain(registry) for view in claim.job.views}


def test_jobs_carry_the_kept_protocol_and_its_cameras(registry, tmp_path):
    protocol = register(registry, tmp_path, RIG + TWO_VIEWS).dataset.protocol
    job = drain(registry)[0].job
    assert job.protocol.preset == protocol.preset
    assert [view.tag for view in job.views[:2]] == ["front", "back"]
    assert job.views[2:] == rig_views(protocol.preset.rig)
    assert state(registry).final
    assert add_dataset(registry, "d").dataset.protocol == protocol
    with pytest.raises(InputError, match="no setting '6v'"):
        add_meshes(registry, "d", "6v", "a", tmp_path / "a")


@pytest.mark.parametrize(
    ("edited", "due"),
    [
        ("# A comment.\n" + RIG + TWO_VIEWS, set()),
        (RIG.replace("[0, 90]", "[0]") + TWO_VIEWS, set()),
        (RIG.replace("90", "91") + TWO_VIEWS, {"orbit01"}),
        (RIG.replace("{", "{ size = 64,") + TWO_VIEWS, {"orbit00", "orbit01"}),
        (RIG + TWO_VIEWS.replace("back", "side"), {"side"}),
        (RIG + TWO_VIEWS + "options.antialias = false", {"front", "back", "orbit00", "orbit01"}),
    ],
)
def test_an_edit_costs_the_views_that_it_changes_and_undoing_it_none(registry, tmp_path, edited, due):
    first = register(registry, tmp_path, RIG + TWO_VIEWS)
    drain(registry)
    added = register(registry, tmp_path, edited)
    assert added.summary.n_nv_views == len(NAMES) * len(added.dataset.protocol.preset.rig.tags)
    assert state(registry).final == (not due)
    assert scored_views(registry) == due
    assert state(registry).final
    assert register(registry, tmp_path, RIG + TWO_VIEWS).summary == first.summary
    assert state(registry).final


def test_an_edit_cancels_the_variants_of_the_earlier_file(registry, tmp_path):
    register(registry, tmp_path, RIG + TWO_VIEWS)
    add_meshes(registry, "d", "2v", "a", tmp_path / "a", overrides=["antialias=off"])
    edited = register(registry, tmp_path, RIG.replace("90", "91") + TWO_VIEWS).dataset.protocol
    assert {claim.job.protocol.name for claim in drain(registry)} == {edited.name}


def test_a_setting_in_use_cannot_vanish_or_change_unremarked(registry, tmp_path):
    register(registry, tmp_path, TWO_VIEWS)
    with pytest.raises(InputError, match="has no setting 2v"):
        register(registry, tmp_path, RIG)
    assert "2v was front, back and is now front" in register(registry, tmp_path, 'settings.2v = ["front"]').notes[0]


def test_a_file_travels_through_merge(registry, tmp_path):
    with fresh_registry(tmp_path / "other.db") as other:
        register(other, tmp_path, RIG + TWO_VIEWS)
        drain(other)
        merge_registry(registry, other)
        assert state(registry).final
        assert state(registry).protocol == state(other).protocol


def test_two_files_with_one_name_do_not_mix_in_a_merge(registry, tmp_path):
    register(registry, tmp_path, RIG + TWO_VIEWS)
    with fresh_registry(tmp_path / "other.db") as other:
        register(other, tmp_path, RIG.replace("{", "{ distance = 3,") + TWO_VIEWS)
        drain(other)
        assert any("kept apart" in note for note in merge_registry(registry, other).notes)
        assert not state(registry).final
        assert scored_views(registry) == {"orbit00", "orbit01"}
        register(other, tmp_path, RIG.replace("{", "{ distance = 3,") + TWO_VIEWS, names=(*NAMES, "new"))
        with pytest.raises(InputError, match="other cameras or photos"):
            merge_registry(registry, other)


def test_a_study_names_a_file_beside_it_and_gt_meshes_alone(forge, tmp_path):
    make_meshes(tmp_path / "study/gt")
    (tmp_path / "study/mine.toml").write_text(RIG + "published.objects = 30")
    (tmp_path / "study/forge.toml").write_text(
        '[datasets.d]\ngt = "gt"\nprotocol = "mine.toml"\n[[cells]]\ndataset = "d"\nsetting = "any"\nmethod = "a"'
    )
    forge("add", "study", "study/forge.toml")
    summary = json.loads(forge("status", "--json").out)["datasets"]["d"]
    assert summary["signature"].startswith("mine@")
    assert (summary["n_nv_views"], summary["departures"]) == (6, ["3 objects, where the published mine has 30"])


def test_the_orbit_rows_of_the_first_release_gain_cameras_and_keep_their_digests(tmp_path):
    path = shutil.copy(Path(__file__).with_name("released") / "0001.db", tmp_path / "old.db")
    orbit = "SELECT id, tag, digest FROM object_view WHERE kind = 'orbit' ORDER BY id"
    with closing(sqlite3.connect(path)) as old:
        before = old.execute(orbit).fetchall()
    assert {row[1:] for row in before} == {(view.tag, view_digest(view)) for view in rig_records(["any"], Rig())}
    with open_registry(path, "write") as upgraded:
        assert query(upgraded, orbit) == before
        with upgraded.reading() as db:
            assert set(job_views(db, [row[0] for row in before]).values()) == set(rig_views(Rig()))
