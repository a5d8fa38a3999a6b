"""benchmarks/gpu.py must not waste a borrowed card: it outlasts a failing part, and keeps to its budget."""

import importlib
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("gpu")


def test_later_parts_run_after_a_failure_a_skip_and_a_hang(gpu, capsys, monkeypatch, tmp_path):
    shell = gpu.Shell(None, time.monotonic() + 600)
    monkeypatch.setitem(sys.modules, "nvdiffrast", None)

    def hang():
        shell.deadline = 0
        shell.python("-c", "import time; time.sleep(600)")

    parts = {
        "exits": lambda: shell.python("-c", "raise SystemExit('no such thing')"),
        "lacks": gpu.Parts(shell, tmp_path, tmp_path, rehearsal=False).reference_engine,
        "hangs": hang,
        "works": lambda: shell.python("-c", "pass"),
    }
    assert not gpu.run(SimpleNamespace(shell=shell, in_order=lambda: parts), list(parts), 600)
    out = capsys.readouterr().out
    assert out.splitlines()[-3:] == ["FAILED: exits hangs", "skipped: lacks", "passed: works"]
    assert all(words in out for words in ("no such thing", "it needs nvdiffrast", "out of time"))


def test_no_part_starts_once_the_budget_is_spent(gpu, capsys):
    parts = SimpleNamespace(shell=gpu.Shell(None, deadline=0), in_order=lambda: {"late": pytest.fail})
    assert not gpu.run(parts, ["late"], 480)
    assert "NO TIME LEFT: late" in capsys.readouterr().out


def test_the_fixtures_part_passes_in_rehearsal(gpu, shared, tmp_path, capsys):
    gpu.Parts(gpu.Shell(None), shared, tmp_path, rehearsal=True).fixtures()
    assert "2 cells match expected.json" in capsys.readouterr().out
