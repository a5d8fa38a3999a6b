"""Noticing changed files, in one thread or in many."""

import shutil
import threading
import time

import pytest

from forgebench.registry.db.connection import open_registry
from forgebench.registry.files import stamps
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


def test_each_kind_of_change_is_found_in_each_dataset(registry, tmp_path):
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


@pytest.mark.parametrize("slack", [0, 60], ids=["in threads", "in one thread"])
def test_changes_are_found_in_every_chunk_of_files(tmp_path, monkeypatch, slack):
    monkeypatch.setattr(stamps, "_SLACK_SECONDS", slack)
    monkeypatch.setattr(stamps, "_CHUNK", 2)
    paths = sorted(make_meshes(tmp_path, "abcde").iterdir())
    files = [(str(path), stamps.stamp_of(path), None) for path in paths]
    for path in paths[::2]:
        path.write_text("other")
    assert stamps.look_at(files).changed == set(map(str, paths[::2]))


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
