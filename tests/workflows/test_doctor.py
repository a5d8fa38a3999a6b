"""`forge doctor` on a sound machine, and on machines with one fault each."""

import json
import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import torch
from safetensors.torch import save_file

from forgebench.evaluator import device, kernels
from forgebench.evaluator.cards import Card
from forgebench.evaluator.scoring import Evaluator
from forgebench.registry.db.connection import open_registry
from forgebench.workflows.doctor import run, scoring
from forgebench.workflows.doctor.diagnosis import Health
from forgebench.workflows.doctor.registry import check_registry


def checks(forge, *words, metrics="psnr", code=0):
    report = json.loads(forge("doctor", "--json", "--set", f"metrics={metrics}", *words, code=code).out)
    assert report["ready"] == (code == 0)
    return {each["check"]: f"{each['health']}: {each['detail']}" for each in report["checks"]}


def test_a_sound_machine_is_ready_and_gets_no_registry(forge, shared, tmp_path):
    out = forge("doctor", "--cpu", "--set", "metrics=-clip").out
    names = [line.split()[0] for line in out.splitlines() if line]
    assert names == ["registry", "driver", "torch", "device", "kernels", "weights", "sample", "ready"]
    assert torch.__version__ in out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("metrics", ["lpips", "lpips,psnr"])
def test_wrong_weights_fail_and_the_rest_is_still_checked(forge, tmp_path, monkeypatch, metrics):
    save_file({"features.0.bias": torch.zeros(64)}, tmp_path / "alexnet.safetensors")
    monkeypatch.setenv("FORGE_WEIGHTS", str(tmp_path))
    found = checks(forge, "--cpu", metrics=metrics, code=1)
    assert found["weights"].startswith("error")
    assert "replace it" in found["weights"]
    assert found.get("sample") == ("ok: 2 values scored on the CPU" if "psnr" in metrics else None)


def test_a_card_that_torch_cannot_use_fails_unless_the_cpu_is_asked_for(forge, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for module in (device, run):
        monkeypatch.setattr(module, "installed_cards", lambda: [Card("Tesla V100", "535.104.05", (7, 0))])
    found = checks(forge, code=1)
    assert "535.104.05" in found["driver"]
    assert found["device"].startswith("error")
    assert "pip install" in found["device"]
    checks(forge, "--cpu")


def test_a_torch_that_does_not_load_is_named(forge, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    assert checks(forge, code=1)["torch"].startswith("error")


@pytest.fixture
def gpu(monkeypatch):
    """A GPU that scores on the CPU. Its PSNR is off by `drift`, and its kernels have `fault`."""
    gpu = SimpleNamespace(drift=0, fault=None)

    class OnGpu:
        def __init__(self):
            self.device, self._real = torch.device("cuda:0"), Evaluator("cpu")

        def __getattr__(self, name):
            return getattr(self._real, name)

        def evaluate(self, jobs):
            (scores,) = self._real.evaluate(jobs)
            views = {tag: row | {"psnr": row["psnr"] + gpu.drift} for tag, row in scores.views.items()}
            return [replace(scores, views=views)]

    monkeypatch.setattr(scoring, "pick_device", lambda *_: "cuda:0")
    monkeypatch.setattr(scoring, "describe_device", str)
    monkeypatch.setattr(scoring, "Evaluator", lambda name: Evaluator(name) if name == "cpu" else OnGpu())
    monkeypatch.setattr(kernels, "fault", lambda _: gpu.fault)
    return gpu


def test_a_gpu_is_compared_with_the_cpu(forge, gpu):
    gpu.drift = 0.05
    assert "all 2 values agree" in checks(forge)["sample"]
    gpu.drift = 0.1
    assert checks(forge, code=1)["sample"].startswith("error: psnr of the front view")


def test_unusable_kernels_are_only_a_warning(forge, gpu):
    gpu.fault = "Failed to find C compiler"
    assert checks(forge)["kernels"].startswith("warning")


def test_the_registry_must_open_and_be_writable(tmp_path, monkeypatch):
    (tmp_path / "notes.db").write_text("not a database " * 20)
    for path in (tmp_path / "notes.db", tmp_path / "notes.db/forge.db", tmp_path):
        assert check_registry(path).health is Health.ERROR
    open_registry(db := tmp_path / "forge.db", "create").close()
    before = db.read_bytes()
    assert check_registry(db).health is not Health.ERROR
    assert db.read_bytes() == before
    monkeypatch.setattr(os, "access", lambda path, mode: path != db)
    assert "cannot be written" in check_registry(db).detail


def test_a_mount_with_local_locks_is_a_warning(tmp_path, monkeypatch):
    mount = SimpleNamespace(mountpoint=str(tmp_path), fstype="beegfs", opts="rw")
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [mount])
    found = check_registry(tmp_path / "forge.db")
    assert found.health is Health.WARNING
    assert "on beegfs" in found.detail
    assert "--ray" in found.detail
