"""Time and memory: from a user's file, from `forge generate`, and as columns."""

import json
import os
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from forgebench.errors import InputError
from forgebench.formats.times import read_times
from forgebench.generators.command import DRIVERS_FOLDER
from forgebench.generators.meter import REPORTS_VARIABLE, Meter
from forgebench.registry.db.connection import open_registry
from tests.support.registry_kit import NAMES, drain, make_meshes, registry_fixture  # noqa: F401
from tests.workflows.test_generate import CELL, lab  # noqa: F401

TIMES = "object,time,memory\ncup_1,1,4\ncup_1_b,2,4\nmug,6,7\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", b"object,time,memory\nmug,1.5,2\n"),
        ("t.csv", b"\xef\xbb\xbfRun 3\r\nName;Time (s);Peak VRAM (GB);load_time\r\nmug;1,5;2;9\r\nmug;1,5;2;9\r\n"),
        ("t.tsv", b"obj\tlatency_ms\tmax_memory_allocated_mb\tmin\tbytes\nmug\t1500\t2048\t7\t7\n"),
        ("t.csv", b"object,seconds,memory_gib\nmug,1.5,2\nlamp,,\nbowl,NaN,n/a\n"),
        ("t.json", b'{"mug": {"runtime (min)": 0.025, "memory_bytes": 2147483648, "status": "ok"}, "lamp": NaN}'),
        ("t.json", b'[{"object": "mug", "time": 1.5, "memory": 2}, {"object": "lamp", "time": null}]'),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_times(tmp_path / name) == {"mug": pytest.approx({"time": 1.5, "memory": 2})}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("mug,1.5\n", "no header"),
        ("object,time\nmug,-1\n", "0 or more"),
        ("object,time\nmug,inf\n", "0 or more"),
        ("object,time\nmug,3 min\n", "unit in the heading"),
        ('object,time\nmug,"1,500"\n', "thousands"),
        ("object,time\nmug,1,5\n", "more fields"),
        ("object,time\nmug,1\nmug,2\n", "two values"),
        ("object,time,total_time\nmug,1,2\n", "rename one"),
        ("object,time\nlamp,12.25\nmug,1", "cut short"),
        ("object,time\n", "holds no time"),
    ],
)
def test_a_doubtful_file_is_refused(tmp_path, content, cause):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_times(tmp_path / "t.csv")


def costs_of(forge, *cell, code=0):
    data = json.loads(forge("table", *cell, "--json", code=code).out)
    return {row["method"]: row["means"] and row["means"]["cost"] for row in data["rows"]}


def test_given_times_are_columns_and_follow_the_predictions(forge, registry, tmp_path):
    assert "--times" in forge("table", "fb", "4v", "--metrics", "time", code=2).err
    Path("t.csv").write_text(TIMES)
    Path("other.csv").write_text("object,time\nmug.glb,1\n")
    assert "mug.glb" in forge("add", "meshes", "fb", "4v", "b", "a", "--times", "other.csv", code=2).err
    forge("add", "meshes", "fb", "4v", "a", "a", "--times", "t.csv")
    assert costs_of(forge, "fb", "4v", code=1) == {"a": None}
    forge("add", "meshes", "fb", "4v", "b", make_meshes(tmp_path / "b", NAMES[:2]), "--times", "t.csv")
    forge("fail", "fb", "4v", "b", "mug", "--reason", "crashed")
    drain(registry)
    assert costs_of(forge, "fb", "4v") == {"a": {"time": 3, "memory": 5}, "b": {"time": 1.5, "memory": 4}}
    assert "Time" not in forge("table", "fb", "4v").out
    assert "| b | 3 (1 failed) | **1.50** |" in forge("table", "fb", "4v", "--md", "--metrics", "time").out

    forge("add", "meshes", "fb", "4v", "b", make_meshes(tmp_path / "b", ["mug"]))
    drain(registry)
    assert costs_of(forge, "fb", "4v")["b"] == {"time": None, "memory": None}
    assert "b's time is recorded for 2 of 3 objects" in forge("table", "fb", "4v", "--metrics", "time").out
    forge("add", "meshes", "fb", "4v", "a", make_meshes(tmp_path / "new"))
    drain(registry)
    assert costs_of(forge, "fb", "4v")["a"] == {"time": None, "memory": None}


def test_a_study_gives_each_seed_its_times(forge, registry, tmp_path):
    for seed in (0, 1):
        make_meshes(tmp_path / f"s{seed}")
        Path(f"t{seed}.json").write_text(json.dumps(dict.fromkeys(NAMES, 10 + 4 * seed)))
    cell = '[[cells]]\ndataset = "fb"\nsetting = "4v"\nmethod = "b"\nmeshes = "s{seed}"\ntags = { seed = [0, 1] }\n'
    Path("study.toml").write_text(cell + 'times = "t0.json"')
    assert "share one file of times" in forge("add", "study", "study.toml", code=2).err
    Path("study.toml").write_text(cell + 'times = "t{seed}.json"')
    forge("add", "study", "study.toml")
    drain(registry)
    assert "12.00 ± 2.83" in forge("table", "fb", "4v", "--over", "seed", "--metrics", "psnr,time").out


def test_a_seed_whose_folder_is_refused_stays_pending(forge, registry, tmp_path):
    make_meshes(tmp_path / "s0")
    forge("add", "meshes", "fb", "4v", "b", "s{seed}", "--tag", "seed=0,1", code=2)
    drain(registry)
    assert "pending 0/3" in forge("table", "fb", "4v", "--over", "seed", code=1).out


DRIVER = """
import time
from pathlib import Path
import driverkit

def load(options):
    held = b"x" * (300 << 20)
    time.sleep(1.5)
    return lambda views, target: time.sleep(0.05) or held and Path("mesh.glb").read_bytes()

driverkit.run(driverkit.arguments(None), load)
"""


def test_generate_records_time_and_memory(forge, lab):  # noqa: F811
    start = time.monotonic()
    forge("generate", *CELL, "--cpu")
    outside = time.monotonic() - start
    Path("timed.py").write_text(DRIVER)
    lab.define(None, 'driver = "timed.py"', "timed")
    start = time.monotonic()
    forge("generate", "toys", "4v", "timed", "--cpu")
    without_loading = time.monotonic() - start - 1.5

    with open_registry(Path("forge.db"), "write") as registry:
        drain(registry)
    costs = costs_of(forge, "toys", "4v")
    # Each driver sleeps for every one of the six objects.
    assert 0.02 <= costs["mine"]["time"] < outside / 6 and 0.05 <= costs["timed"]["time"] < without_loading / 6
    assert 0 < costs["mine"]["memory"] < 0.29 < costs["timed"]["memory"] < 0.6
    notes = forge("table", "toys", "4v", "--metrics", "time", "--md").out
    assert "loading included" in notes and "once loaded" in notes and "not ranked" in notes and "**" not in notes


def test_gpu_memory_is_that_of_the_process_alone(tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(f"#!{sys.executable}\nprint('999999999, 9000\\n{os.getpid()}, 3072')")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("forgebench.generators.meter._LATER_SECONDS", 0.01)
    meter, deadline = Meter(tmp_path, ["0"]), time.monotonic() + 30
    with meter.watching(os.getpid()):
        while "memory" not in meter.costs("mug", 1) and time.monotonic() < deadline:
            time.sleep(0.01)
    assert meter.costs("mug", 1)["memory"].value == 3


def test_driverkit_reports_each_objects_own_gpu_peak(tmp_path, monkeypatch):
    peaks = [9 << 30]  # of loading the model
    cuda = SimpleNamespace(
        is_initialized=lambda: True, get_device_name=lambda: "a card",
        reset_peak_memory_stats=peaks.clear, max_memory_allocated=lambda: max(peaks),
    )  # fmt: skip
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setenv(REPORTS_VARIABLE, str(tmp_path))
    measured = runpy.run_path(str(DRIVERS_FOLDER / "driverkit.py"))["_measured"]
    assert measured("mug", lambda: peaks.append(2 << 30) or b"glb") == b"glb"
    costs = Meter(tmp_path, ["0"]).costs("mug", 1)
    assert costs["memory"].value == 2 and "a card" in costs["time"].basis
