"""Fixtures that download the weights which only a few tests need. Where the hub is out of reach, those are skipped."""

import json
import struct
from http import HTTPStatus
from urllib.request import Request, urlopen

import pytest
import torch
from huggingface_hub import hf_hub_url
from safetensors.torch import save_file

from forgebench.evaluator import weights
from forgebench.evaluator.appearance.lpips_net import hub_file
from forgebench.evaluator.hubs import HuggingFaceFile
from tests.conftest import unavailable


@pytest.fixture(scope="session", name="small_dinov2")
def small_dinov2_fixture():
    """Give the setting that chooses the small model, which is 85 MB."""
    file = HuggingFaceFile("facebook/dinov2-small", ("model.safetensors",))
    try:
        weights.locate("dinov2-small", file) or file.download()
    except Exception as error:
        unavailable(f"needs the small DINOv2 from Hugging Face: {error}")
    return "dinov2_model=small"


@pytest.fixture(name="vgg")
def vgg_fixture(tmp_path_factory, monkeypatch):
    """Download only VGG's convolutions, which are 59 MB of a 553 MB file. The pinned digest still checks them."""
    if weights.locate("vgg16", file := hub_file("vgg")):
        return
    try:
        tensors = _read_tensors(hf_hub_url(file.repository, file.names[0]), "features.")
    except Exception as error:
        unavailable(f"needs VGG from Hugging Face: {error}")
    folder = tmp_path_factory.mktemp("weights")
    save_file(tensors, folder / "vgg16.safetensors")
    monkeypatch.setenv("FORGE_WEIGHTS", str(folder))


def _read_tensors(url, prefix):
    """Read float32 tensors from a remote safetensors file: a header's length, the header, and then the data."""

    def read(start, stop):
        with urlopen(Request(url, headers={"Range": f"bytes={start}-{stop - 1}"}), timeout=20) as answer:
            if answer.status != HTTPStatus.PARTIAL_CONTENT:
                answer.read(start)  # A mirror may send the whole file.
            return bytearray(answer.read(stop - start))

    data_start = 8 + struct.unpack("<Q", read(0, 8))[0]
    wanted = {name: each for name, each in json.loads(read(8, data_start)).items() if name.startswith(prefix)}
    data = read(data_start, data_start + max(each["data_offsets"][1] for each in wanted.values()))
    return {
        name: torch.frombuffer(data[slice(*each["data_offsets"])], dtype=torch.float32).view(each["shape"])
        for name, each in wanted.items()
    }
