"""Looking at many files: with a helper or in threads, the answers must be the same."""

import shutil
import threading
import time
from hashlib import sha256

import pytest

from forgebench.children import Helper
from forgebench.registry.catalog import list_cells
from forgebench.registry.db.connection import open_registry
from forgebench.registry.files import refresh
from forgebench.registry.files.stamps import in_threads
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.state.cells import cell_states
from tests.support.registry_kit import (
    drain,
    make_dataset,
    make_meshes,
    registry_fixture,  # noqa: F401
    state_of,
    write_camera,
    write_photo,
)


@pytest.fixture
def helpers(monkeypatch):
    """Every registry counts as large. Lists the functions that helpers were given."""
    begun, begin = [], Helper.begin
    monkeypatch.setattr(refresh, "MANY_FILES", 0)
    monkeypatch.setattr(Helper, "begin", lambda self, *call: begun.append(call[0]) or begin(self, *call))
    return begun


def test_a_helper_finds_each_kind_of_change_in_each_dataset(registry, tmp_path, helpers):
    add_dataset(registry, "omni", **make_dataset(tmp_path / "omni", protocol="omni300"))
    add_meshes(registry, "omni", "4v", "a", make_meshes(tmp_path / "b"))
    drain(registry)
    assert [state.final for state in cell_states(registry)] == [True, True]
    (tmp_path / "b/mug.glb").write_text("other")
    assert [state.stale for state in cell_states(registry)] == [[], ["mug"]]
    (tmp_path / "exp/gt/mug/canon.glb").write_text("other")
    write_photo(tmp_path / "heldout/inputs/cup_1_cam00.png", 200)
    write_camera(tmp_path / "omni/exp/renders/cup_1_b_side.npz", 4.0)
    assert [state.stale for state in cell_states(registry)] == [["cup_1", "mug"], ["cup_1_b", "mug"]]
    assert len(helpers) == 3


def test_a_change_that_another_process_registers_meanwhile_is_not_lost(registry, tmp_path, helpers):
    drain(registry)
    (tmp_path / "a/mug.glb").write_text("other")
    cell = list_cells(registry)[0]

    def read(cells, protocol):
        with registry.reading() as db:
            seen = db.execute("SELECT sha256 FROM file WHERE path LIKE '%/a/mug.glb'").fetchone()[0]
        with open_registry(registry.path, "write") as other:
            refresh.notice_changes(other, cell.dataset, cells, protocol)
        return seen

    assert refresh.read_current(registry, [([cell], cell.dataset.protocol)], read) == [sha256(b"other").hexdigest()]
    assert len(helpers) == 1


@pytest.mark.parametrize("trouble", ["the working folder is gone", "killed"])
def test_changes_are_found_without_a_helper_that_fails(registry, tmp_path, helpers, monkeypatch, trouble):
    drain(registry)
    (tmp_path / "a/mug.glb").write_text("other")
    if trouble == "killed":
        result = Helper.result
        monkeypatch.setattr(Helper, "result", lambda self: self._child.kill() or result(self))
    else:
        (gone := tmp_path / "gone").mkdir()
        monkeypatch.chdir(gone)
        gone.rmdir()
    assert state_of(registry).stale == ["mug"]
    assert len(helpers) == 1


def test_no_helper_reads_the_file_in_place_of_uncommitted_rows(registry, tmp_path, helpers):
    drain(registry)
    (tmp_path / "a/mug.glb").write_text("other")
    with registry.writing():
        assert state_of(registry).stale == ["mug"]
    assert not helpers


def test_an_open_registry_follows_a_file_that_was_copied_over_it(registry, tmp_path):
    shutil.copy(registry.path, laptop := tmp_path / "laptop.db")
    with open_registry(laptop) as reader:
        assert not state_of(reader).final
        drain(registry)
        registry.backup(tmp_path / "arriving.db").replace(laptop)
        assert state_of(reader).final


def test_results_keep_their_order_when_threads_take_over():
    def slow_at_first(number):
        time.sleep(0.15 * (number == 3))
        return number, threading.current_thread()

    numbers, threads = zip(*in_threads(slow_at_first, range(40)), strict=True)
    assert numbers == tuple(range(40))
    assert threads[0] is threading.current_thread() is not threads[-1]
