"""`forge claim --ray`. Ray is only ever started inside a network namespace that holds nothing but loopback."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from forgebench.errors import WorkerStopped
from forgebench.formats.mesh.gltf.write import encode_glb
from forgebench.protocols.protocol import REVISION
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.state.cells import cell_states
from forgebench.registry.state.results import view_results
from forgebench.workflows.claim import claim
from forgebench.workflows.demo.shapes import OBJECTS, STAND_INS, shape
from forgebench.workflows.prepare.run import prepare
from tests.conftest import unavailable
from tests.support.worker_kit import ROOT


@pytest.fixture
def with_ray():
    if not find_spec("ray"):
        unavailable("needs Ray: pip install ray")


@pytest.fixture
def no_network():
    """The words that start a command in a network namespace of its own."""
    if not shutil.which("unshare"):
        unavailable("needs `unshare`, to keep Ray off the network")
    words = ["unshare", "--net", *(["--user", "--map-root-user"] if os.geteuid() else [])]
    if (tried := subprocess.run([*words, "true"], capture_output=True, text=True)).returncode:
        unavailable(f"needs a network namespace, to keep Ray off the network: {tried.stderr.strip()}")
    return words


def results(db):
    with open_registry(db) as registry:
        states = cell_states(registry)
        assert all(state.final for state in states)
        return {state.cell.method: view_results(registry, state) for state in states}


def test_two_nodes_agree_with_a_local_run_though_one_is_killed(tmp_path, with_ray, no_network):
    makers = {"gt": shape} | {method: STAND_INS[method][1] for method in ("dented", "unfinished")}
    for folder, make in makers.items():
        (tmp_path / folder).mkdir()
        for name in OBJECTS:
            (tmp_path / folder / f"{name}.glb").write_bytes(encode_glb(make(name)))
    exp = prepare(tmp_path / "gt", tmp_path / "dataset", res=64).exp
    with open_registry(tmp_path / "local.db", "create") as registry:
        add_dataset(registry, "d", exp, "toys300", ["nv_set=saved", "metrics=psnr,ssim,cd_l1"])
        add_meshes(registry, "d", "4v", "dented", tmp_path / "dented")
        add_meshes(registry, "d", "1v", "unfinished", tmp_path / "unfinished")
        registry.backup(tmp_path / "ray.db")

    subprocess.run(
        [*no_network, sys.executable, "-m", "tests.support.ray_scenario", tmp_path], cwd=ROOT, check=True, timeout=400
    )
    claim(tmp_path / "local.db", cpu=True, in_process=True)

    report = json.loads((tmp_path / "report.json").read_text())
    assert report["address"].startswith("127.0.0.1:") and not report["torch_in_driver"]
    assert (report["scored"], report["failed"]) == (8, 0)
    for words in ("waiting for Ray to give it 1 CPU", "a logged warning", "a library's warning"):
        assert any(note.startswith("worker 0 on") and words in note for note in report["notes"])
    with open_registry(tmp_path / "ray.db") as registry, registry.reading() as db:
        attempts = dict(db.execute("SELECT outcome, count(*) FROM attempt GROUP BY outcome"))
    assert attempts["scored"] == 8 and attempts["died"] > 0
    on_ray, local = results(tmp_path / "ray.db"), results(tmp_path / "local.db")
    for method, objects in local.items():
        for name, groups in objects.items():
            assert on_ray[method][name]["geometry"] == pytest.approx(groups["geometry"], rel=1e-5)
            for group in ("iv", "nv"):
                for tag, values in groups[group].items():
                    assert on_ray[method][name][group][tag] == pytest.approx(values, rel=1e-5)


def test_a_node_with_another_revision_or_without_the_data_stops_and_blames_no_mesh(tmp_path, with_ray, monkeypatch):
    from forgebench.workers.ray_actors import _Actor

    monkeypatch.setattr("forgebench.workers.ray_actors.core_limit", lambda cores: {})
    actor = _Actor("cpu", None, None, 1)
    outdated = actor.call("start", (), REVISION + 1, []).answer
    blind = actor.call("prefetch", ([],), REVISION, [tmp_path / "not-mounted"]).answer
    assert isinstance(outdated, WorkerStopped) and "revision" in str(outdated)
    assert isinstance(blind, WorkerStopped) and "not-mounted" in str(blind)


def test_without_ray_it_says_how_to_get_it(forge, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "forgebench.workers.ray_actors", raising=False)
    assert "pip install ray" in forge("claim", "--ray", "auto", code=2).err
