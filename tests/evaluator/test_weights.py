"""Finding and checking weights. Every hub here is a socket of the test's own, on loopback."""

import hashlib
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save_file

from forgebench.errors import WeightsUnavailable
from forgebench.evaluator import hubs, weights
from forgebench.evaluator.hubs import HuggingFaceFile, TorchHubFile

TENSORS = {"features.0.weight": torch.arange(6.0)}


@pytest.fixture(autouse=True)
def empty_caches(tmp_path, monkeypatch):
    monkeypatch.delenv("FORGE_WEIGHTS", raising=False)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf"))
    # Old versions keep a copy of it here.
    monkeypatch.setattr("huggingface_hub.file_download.HF_HUB_CACHE", str(tmp_path / "hf"), raising=False)


@pytest.fixture
def silent_host(monkeypatch):
    """The address of a server that never answers, as behind a firewall that drops packets."""
    monkeypatch.setattr(hubs, "_ANSWER_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        monkeypatch.setattr("huggingface_hub.hf_hub_url", lambda *_: address)
        monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: pytest.fail("it began to download"))
        yield address


def load(hub, name="alexnet"):
    return weights.load("lpips", name, "features.", hub)[0]


def test_a_download_is_cached_and_a_changed_copy_is_refused(tmp_path):
    torch.save(TENSORS, tmp_path / "net.pth")
    name = f"net-{hashlib.sha256((tmp_path / 'net.pth').read_bytes()).hexdigest()[:8]}.pth"
    (tmp_path / "net.pth").rename(tmp_path / name)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = TorchHubFile(f"http://127.0.0.1:{server.server_port}/{name}")
        torch.testing.assert_close(load(hub), TENSORS)
        server.shutdown()
    torch.testing.assert_close(load(hub), TENSORS)
    torch.save({"features.0.weight": torch.ones(6)}, hub.cached())
    with pytest.raises(WeightsUnavailable, match=f"{name} does not hold the alexnet weights"):
        load(hub)


def test_a_silent_hub_is_given_up(silent_host):
    for hub in (TorchHubFile(f"{silent_host}/net-0123abcd.pth"), HuggingFaceFile("a/b", ("net.safetensors",))):
        with pytest.raises(WeightsUnavailable, match=r"download failed.*FORGE_WEIGHTS"):
            load(hub)


def test_a_cached_hugging_face_file_needs_no_network(tmp_path, silent_host):
    repository, commit = tmp_path / "hf/models--a--b", "0" * 40
    (repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    save_file(TENSORS, repository / "snapshots" / commit / "net.safetensors")
    torch.testing.assert_close(load(HuggingFaceFile("a/b", ("net.bin", "net.safetensors")), "unpinned"), TENSORS)
