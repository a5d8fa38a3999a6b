"""`forge claim` with a scorer that misbehaves when told to: what is stored, and who is blamed."""

import math
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from forgebench.cli.progress import ClaimDisplay
from forgebench.errors import InputError, WeightsUnavailable, WorkerStopped
from forgebench.jobs import Prediction, ScoreJob, Source, View
from forgebench.registry.db.connection import open_registry
from forgebench.registry.queue.commands import queue_work
from forgebench.registry.state.cells import cell_state
from forgebench.workers import handle, time_limits, worker
from forgebench.workers.gpus import choose_gpus
from forgebench.workflows.claim import claim
from tests.support.registry_kit import drain
from tests.support.worker_kit import Bench, CuedEvaluator


class PretendGpu:
    """`make_evaluator` for workers that believe they have a GPU, and so batch as on one."""

    def __reduce__(self):
        return _pretend, ()


def _pretend():
    worker.Worker._find_device = lambda self: worker.Device("cuda:0", "a pretend GPU")
    return CuedEvaluator


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKER_KIT", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda *args, **kwargs: Bench(tmp_path, *args, **kwargs)


def on_cpu(bench, *overrides, **options):
    return claim(bench.db, overrides, cpu=True, make_evaluator=CuedEvaluator, **options)


def on_gpus(bench, gpus="0", **options):
    return claim(bench.db, gpu=gpus, make_evaluator=PretendGpu(), **options)


def test_it_places_then_scores_and_reports_progress(bench):
    bench, seen = bench(3, placement="align"), []
    done = on_cpu(bench, on_progress=seen.append)
    assert (done.scored, done.placed, done.failed, done.left) == (3, 3, 0, 0)
    assert (seen[0].left, seen[-1].scored) == (3, 3)
    assert bench.state().final


def test_a_limit_takes_the_next_objects_of_the_named_cell_and_they_count_later(bench):
    bench = bench(5, methods=("m", "other"), placement="align")

    def scored(method):
        with open_registry(bench.db, "read") as registry:
            return cell_state(registry, "d", "4v", method).scored

    for upto in (2, 4):
        done = on_cpu(bench, dataset="d", setting="4v", method="m", limit=2)
        assert (done.placed, done.scored, done.left) == (2, 2, 0)
        assert (scored("m"), scored("other")) == (bench.names[:upto], [])
    assert on_cpu(bench, dataset="d", setting="4v", method="m").scored == 1 and not scored("other")
    assert on_cpu(bench).scored == 5
    for options in ({"limit": 0}, {"limit": 1, "watch": True}, {"dataset": "d", "method": "typo"}):
        with pytest.raises(InputError):
            on_cpu(bench, **options)


def test_a_variant_is_scored_without_touching_the_default(bench):
    bench = bench(2)
    assert on_cpu(bench, "antialias=off").scored == 2
    with open_registry(bench.db) as registry:
        assert cell_state(registry, "d", "4v", "m", ["antialias=off"]).final
    assert bench.state().pending == bench.names


def test_with_nothing_to_do_it_starts_no_worker_and_loads_no_torch(bench):
    bench = bench(2)
    with open_registry(bench.db, "write") as registry:
        drain(registry)
    script = f"""if True:
        import subprocess, sys
        from forgebench.workflows.claim import claim
        subprocess.Popen = None
        print(claim({str(bench.db)!r}).scored, {{'torch', 'numpy'}} & set(sys.modules))"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "0 set()\n"


def test_gpu_batches_start_small_and_never_split_an_object(bench):
    bench = bench(30, methods="abcde")
    assert on_gpus(bench).scored == 150
    batches = [Counter(entry["objects"]) for entry in bench.log()]
    assert [len(batch) for batch in batches[:4]] == [1, 2, 4, 4]  # 4 objects are the most that fit in 24 jobs
    assert all(set(batch.values()) == {5} for batch in batches)
    assert max(entry["held"] - len(entry["objects"]) for entry in bench.log()) >= 40  # prefetched behind it


def test_each_gpu_gets_a_worker_that_sees_it_alone_and_a_share_of_the_work(bench, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2,7")
    bench = bench(12)
    bench.order({"run": "hang"})
    assert on_gpus(bench, "0,2", on_progress=lambda progress: progress.workers == 2 and bench.order()).scored == 12
    assert {entry["gpus"] for entry in bench.log()} == {"5", "7"}
    assert max(entry["held"] for entry in bench.log()) <= 6
    assert sorted(bench.runs()) == bench.names


def test_missing_weights_stop_it_before_any_claim(bench):
    bench = bench(2)
    bench.order({"require": "no weights"})
    with pytest.raises(WeightsUnavailable, match="lpips"):
        on_cpu(bench)
    assert bench.sql("SELECT state, claimed FROM job") == [("pending", None)] * 2


def test_a_full_device_stops_it_and_blames_no_mesh(bench):
    bench = bench(5)
    bench.order({"obj02": "full device"})
    with pytest.raises(WorkerStopped, match="CUDA error"):
        on_cpu(bench)
    assert (bench.state().scored, bench.state().pending) == (bench.names[:2], bench.names[2:])
    assert bench.sql("SELECT max(suspect) FROM job") == [(0,)]


def test_a_registry_that_cannot_grow_stops_it_and_loses_nothing(bench):
    bench = bench(40)

    def fill_the_disk(registry, *_):
        registry._db.execute("PRAGMA max_page_count = 1")  # SQLite then reports a full disk
        return queue_work(registry)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(WorkerStopped, match="full"):
        patch.setattr("forgebench.workflows.claim.queue_work", fill_the_disk)
        on_cpu(bench)
    assert not bench.state().failed and bench.sql("PRAGMA integrity_check") == [("ok",)]
    on_cpu(bench)
    assert bench.state().final


def test_a_card_that_fails_in_a_fresh_process_too_is_given_up_and_the_others_finish(bench):
    bench, notes = bench(12), []
    bench.order({"gpu 1": "broken device", "check 1": "broken device", "gpu 0": "hang"})

    def say(note):
        notes.append(note)
        if note.startswith("gpu 1 stopped"):
            bench.order()

    assert on_gpus(bench, "0,1", say=say).scored == 12
    events = [note.partition(" (")[0].partition(",")[0] for note in notes if note.startswith("gpu 1")]
    assert events == ["gpu 1: using a pretend GPU", "gpu 1 died", "gpu 1 stopped"]


def test_an_object_that_breaks_the_cuda_context_costs_no_gpu(bench):
    bench, notes = bench(12), []
    bench.order({"obj04": "broken device"})
    done = on_gpus(bench, "0,1,2,3", say=notes.append)
    assert (done.scored, bench.state().failed) == (11, ["obj04"])
    assert "launch failure" in bench.state().causes["obj04"]
    assert not any("stopped" in note for note in notes)


def test_a_job_that_hangs_is_named_and_fails_alone(bench, monkeypatch):
    monkeypatch.setattr(handle, "_SLOW_SECONDS", 0.2)
    monkeypatch.setattr(time_limits, "BASE_SECONDS", 1.0)
    monkeypatch.setattr(time_limits, "time_limit", lambda jobs, _: 1 if "obj02" in repr(jobs) else math.inf)
    bench, seen = bench(6), []
    bench.order({"obj02": "hang"})
    done = on_gpus(bench, on_progress=seen.append)
    assert (done.scored, bench.state().failed, bench.runs().count("obj02")) == (5, ["obj02"], 2)
    assert "time limit of 1 s" in bench.state().causes["obj02"]
    assert any("on obj02 for 0:00:0" in ClaimDisplay._describe(progress, 0) for progress in seen)


def test_the_time_limit_grows_with_views_and_file_size(tmp_path):
    def limit(views, size, on_gpu=False):
        with (tmp_path / "mesh").open("wb") as file:
            file.truncate(size)
        job = ScoreJob("a", None, Prediction(Source(str(tmp_path / "mesh"))), None, (View("v"),) * views, True)
        return time_limits.time_limit([job], on_gpu)

    assert 300 < limit(24, 10**6, True) < limit(24, 10**6) < min(limit(200, 10**6), limit(24, 10**8))


@pytest.mark.parametrize(
    ("order", "cause"), [("SIGSEGV", "Segmentation"), ("SIGKILL", "memory"), ("bug", "IndexError")]
)
def test_a_poison_object_fails_after_three_deaths_alone_and_its_batch_mates_do_not(bench, order, cause):
    bench = bench(8)
    bench.order({"obj04": order})
    done = on_gpus(bench)
    assert (done.scored, done.failed) == (7, 1)
    assert cause in bench.state().causes["obj04"]
    tries = [entry for entry in bench.log() if "obj04" in entry["objects"]]
    assert len(tries[0]["objects"]) > 1
    assert [entry["held"] for entry in tries[1:]] == [1, 1, 1]


def test_a_batch_too_large_for_the_hosts_memory_is_halved(bench):
    bench = bench(70)
    bench.order({"batch of 8": "no memory"})
    done = on_gpus(bench)
    assert (done.scored, done.failed) == (70, 0)
    assert len({entry["pid"] for entry in bench.log()}) == 2


@pytest.mark.parametrize(("moment", "reason"), [("start", "cannot start"), ("run", "finished no job")])
def test_a_worker_that_always_dies_is_given_up(bench, moment, reason, monkeypatch):
    monkeypatch.setattr("forgebench.workers.handle._MOST_DEATHS_WITHOUT_A_RESULT", 4)
    bench = bench(14)
    bench.order({moment: "SIGSEGV"})
    with pytest.raises(WorkerStopped, match=reason):
        on_cpu(bench)
    assert bench.state().pending == bench.names


def test_a_worker_imports_nothing_from_the_working_folder(bench, tmp_path, monkeypatch):
    bench = bench(1)
    monkeypatch.setattr(sys, "path", [str(Path(entry).resolve()) for entry in sys.path])
    (tmp_path / "pickle.py").write_text("raise SystemExit('a file in the working folder was imported')")
    monkeypatch.chdir(tmp_path)
    assert on_cpu(bench).scored == 1


@pytest.mark.parametrize(
    ("visible", "wanted", "chosen"),
    [
        (None, "0,1,3", {0: "0", 1: "1", 3: "3"}),
        (None, "2, 2", {2: "2"}),
        ("4,6", 1, {1: "6"}),
        ("4,GPU-8f2a", "all", {0: "4", 1: "GPU-8f2a"}),
        ("3,-1,2", "ALL", {0: "3"}),
    ],
)
def test_gpu_numbers_count_within_cuda_visible_devices(monkeypatch, visible, wanted, chosen):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert choose_gpus(wanted) == chosen


@pytest.mark.parametrize(
    ("visible", "wanted"), [("4,6", "4"), ("", "0"), ("", "all"), ("0", "-1"), ("0", "0,"), ("0", "x")]
)
def test_a_gpu_that_is_not_there_is_refused(monkeypatch, visible, wanted):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(InputError, match="--gpu"):
        choose_gpus(wanted)


def test_all_gpus_are_those_that_nvidia_smi_lists(monkeypatch, tmp_path):
    listing = "GPU 0: A100 (UUID: GPU-a)\n  MIG 1g.5gb Device 0: (UUID: MIG-b)\nGPU 1: A100 (UUID: GPU-c)"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert choose_gpus("all") == {0: "0", 1: "1"}


@pytest.mark.parametrize("flags", [["--gpu", "0", "--cpu"], ["--gpu", "first"], ["--gpu", "1", "--ray", "auto"]])
def test_bad_device_flags_are_refused_even_with_nothing_to_do(bench, forge, flags):
    bench = bench(1)
    with open_registry(bench.db, "write") as registry:
        drain(registry)
    assert "--gpu" in forge("claim", *flags, code=2).err
