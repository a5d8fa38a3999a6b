"""Fixtures that any test may use."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")
if (SHARED / "weights").is_dir():
    os.environ.setdefault("FORGE_WEIGHTS", str(SHARED / "weights"))


@pytest.fixture(scope="session", autouse=True)
def _keep_out_of_the_user_s_cache(tmp_path_factory):
    """Cover the fixtures that outlive a test, and the processes that they start."""
    os.environ["FORGE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("FORGE_CACHE_GB", None)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory):
    """Start each test with an empty cache, so that none depends on those before it."""
    before, folder = os.environ["FORGE_CACHE"], tmp_path_factory.mktemp("cache")
    os.environ["FORGE_CACHE"] = str(folder)
    yield folder
    os.environ["FORGE_CACHE"] = before
    shutil.rmtree(folder, ignore_errors=True)


def unavailable(reason):
    """Skip on a machine that lacks something, but fail in CI, which must have it all."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        unavailable("needs the test data in ../shared, which is not part of the repository")
    return SHARED


@pytest.fixture
def torch_cores():
    """Call it to give torch that many cores until the test ends."""
    import torch

    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def forge(tmp_path, monkeypatch, capsys):
    """Run `forge ARGS...` in this process, from a fresh folder. Returns stdout, stderr and the exit code."""
    from types import SimpleNamespace

    from forgebench.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORGE_DB", raising=False)
    monkeypatch.setenv("COLUMNS", "200")

    def run(*args, code=0):
        monkeypatch.setattr("sys.argv", ["forge", *map(str, args)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert code is None or (stop.value.code or 0) == code, f"exit {stop.value.code}\n{out}\n{err}"
        return SimpleNamespace(out=out, err=err, code=stop.value.code or 0)

    return run
