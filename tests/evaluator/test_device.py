"""Choosing a device, on pretend machines: a script stands in for nvidia-smi, and patches for torch's CUDA build."""

import pytest
import torch

from forgebench.errors import InputError
from forgebench.evaluator.device import pick_device

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def make(name=None, driver="580.65.06", capability=(8, 0), cuda="13.0", starts=False):
        listing = f"GPU 0: {name} (UUID: GPU-a)" if name else "No devices were found"
        known = "{}.{}".format(*capability) if capability else 'Field "compute_cap" is not a valid field to query.'
        script = f"--list-gpus) echo '{listing}';; *driver_version) echo {driver};; *compute_cap) echo '{known}';;"
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncase $1 in {script} esac")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        answers = {"is_available": starts, "device_count": int(bool(name)), "get_arch_list": CUDA_13}
        for function, answer in (answers | {"get_device_name": name, "get_device_capability": capability}).items():
            monkeypatch.setattr(torch.cuda, function, lambda *_, answer=answer: answer)

    return make


@pytest.mark.parametrize(
    ("setup", "cause", "remedy"),
    [
        ({"name": "A100", "driver": "535.104.05"}, "needs driver 580", "whl/cu126"),
        ({"name": "T4", "driver": "470.82", "capability": None}, "needs driver 580", "whl/cu118"),
        ({"name": "B200", "driver": "570.86", "capability": (10, 0)}, "needs driver 580", "whl/cu128"),
        ({"name": "V100", "capability": (7, 0), "starts": True}, "capability 7.0", "whl/cu126"),
        ({"name": "A100", "cuda": None}, "without CUDA", "whl/cu126"),
        ({"name": "K80", "driver": "470.82", "capability": (3, 7)}, "needs driver 580", "so old a card"),
    ],
)
@pytest.mark.parametrize("gpu", [None, 0])
def test_a_card_that_torch_cannot_use_stops_it_unless_the_cpu_is_asked_for(machine, setup, cause, remedy, gpu):
    machine(**setup)
    with pytest.raises(InputError) as refusal:
        pick_device(gpu)
    assert all(part in str(refusal.value) for part in (setup["name"], cause, remedy, "--cpu"))
    assert pick_device(cpu=True) == "cpu"


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (12, 1), (13, 0)])
def test_a_usable_card_is_named(machine, capability):
    machine("Some Card", capability=capability, starts=True)
    notes = []
    assert pick_device(say=notes.append) == "cuda:0"
    assert notes == ["using cuda:0 (Some Card)"]


def test_with_no_card_or_a_hidden_one_it_takes_the_cpu(machine, monkeypatch):
    machine()
    assert pick_device() == "cpu"
    with pytest.raises(InputError, match="no GPU 0"):
        pick_device(0)
    machine("A100", driver="535.104.05")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert pick_device() == "cpu"


def test_a_driver_upgraded_without_a_reboot_is_not_taken_for_no_card(machine, tmp_path):
    machine()
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho Failed to initialize NVML: Driver/library version mismatch")
    with pytest.raises(InputError, match="Reboot"):
        pick_device()
