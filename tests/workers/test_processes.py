"""Real `forge claim` processes, run side by side, signalled, killed and stopped."""

import os
import pty
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import psutil
import pytest

from benchmarks.chaos import chaos
from tests.support.registry_kit import make_meshes
from tests.support.worker_kit import ROOT, Bench, until

SCORINGS = "SELECT count(*), count(DISTINCT object_id) FROM attempt WHERE outcome = 'scored'"


@pytest.fixture
def bench(tmp_path):
    with closing(Bench(tmp_path, 6)) as bench:
        yield bench


def stuck_on(bench, name, **options):
    """Start a worker, and wait until it is in the middle of this object, with the earlier ones written."""
    bench.order({name: "hang"})
    process = bench.start("--cpu", **options)
    until(lambda: name in bench.runs() and bench.state().scored == bench.names[: bench.names.index(name)])
    return process, psutil.Process(bench.log()[-1]["pid"])


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_four_concurrent_workers_score_each_object_exactly_once(tmp_path):
    with closing(Bench(tmp_path, 40)) as bench:
        bench.order({"run": "hang"})
        workers = [bench.start("--cpu") for _ in range(4)]
        until(lambda: len({entry["pid"] for entry in bench.log()}) == 4)
        bench.order()
        assert [worker.wait(60) for worker in workers] == [0] * 4
        assert sorted(bench.runs()) == bench.names
        assert bench.sql(SCORINGS) == [(40, 40)] and bench.state().final


def test_a_bad_mesh_fails_its_own_row_and_the_log_is_plain(bench):
    bench.order({"obj01": "bad mesh"})
    process = bench.start("--cpu")
    assert process.wait(60) == 1
    log = process.err.read_text()
    assert "failed: d 4v m obj01: obj01.glb: [bold]truncated\n" in log and "0/6 objects" in log
    assert "\x1b" not in log and "\r" not in log
    assert (bench.state().failed, len(bench.state().scored)) == (["obj01"], 5)


def test_a_terminal_gets_a_bar_with_the_rate_and_time_left(bench):
    bench.order({"run": 0.3})
    ours, theirs = pty.openpty()
    environment = os.environ | {"WORKER_KIT": str(bench.folder), "WORKER_KIT_LEASE": "60", "TERM": "xterm"}
    command = [sys.executable, "-m", "tests.support.worker_kit", "--db", bench.db, "claim", "--cpu"]
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        screen = b""
        with suppress(OSError), os.fdopen(ours, "rb", 0) as terminal:
            while chunk := terminal.read(4096):
                screen += chunk
        assert process.stdout.read().startswith(b"6 scored, 0 placed, 0 failed")
    assert all(part in screen.decode() for part in ("━", "/6 objects", " left"))


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_hands_claims_back_in_the_middle_of_a_batch(bench, name):
    process, child = stuck_on(bench, "obj02")
    for target in (child, process, process):  # as a scheduler does it: every process, and not just once
        target.send_signal(getattr(signal, name))
    assert process.wait(30) == 128 + getattr(signal, name)
    assert bench.sql("SELECT state, suspect FROM job WHERE state != 'done'") == [("pending", 0)] * 4
    assert "Traceback" not in process.err.read_text()
    until(lambda: is_gone(child))


def test_after_sigkill_the_next_worker_recovers_the_claims_at_once(bench):
    process, child = stuck_on(bench, "obj03", lease=3600)
    until(lambda: bench.sql("SELECT count(*) FROM job WHERE state = 'pending'") == [(0,)])
    process.kill()
    process.wait()
    until(lambda: is_gone(child))
    bench.order()
    assert bench.start("--cpu").wait(60) == 0
    assert bench.state().final and bench.sql(SCORINGS) == [(6, 6)]


def test_a_worker_whose_jobs_went_to_another_cannot_write(bench):
    sleeper, _ = stuck_on(bench, "obj02", lease=0.8)
    with closing(sqlite3.connect(bench.db, timeout=30)) as db:
        db.execute("BEGIN EXCLUSIVE")  # so that it is stopped between two transactions
        sleeper.send_signal(signal.SIGSTOP)
        until(lambda: psutil.Process(sleeper.pid).status() == psutil.STATUS_STOPPED)
    bench.order()
    until(lambda: bench.start("--cpu").wait(60) == 0 and bench.state().final)
    sleeper.send_signal(signal.SIGCONT)
    assert sleeper.wait(60) == 0
    assert bench.runs().count("obj02") == 2 and bench.sql(SCORINGS) == [(6, 6)]
    assert bench.sql(f"SELECT count(*) FROM attempt WHERE outcome = 'scored' AND pid = {sleeper.pid}") == [(2,)]


def test_behind_a_stopped_writer_it_says_so_waits_and_loses_nothing(bench):
    process, _ = stuck_on(bench, "obj02")
    with closing(sqlite3.connect(bench.db, timeout=30)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        bench.order()
        until(lambda: "Ctrl-Z" in process.err.read_text())
    assert process.wait(60) == 0
    assert bench.state().final and sorted(bench.runs()) == bench.names
    assert "locked" not in process.err.read_text()


def test_ctrl_c_gets_out_from_behind_a_stopped_writer(bench):
    process, _ = stuck_on(bench, "obj02")
    with closing(sqlite3.connect(bench.db, timeout=30)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) != 0
    assert "Traceback" not in process.err.read_text()
    bench.order()
    assert bench.start("--cpu").wait(60) == 0 and bench.state().final


def test_watch_scores_meshes_as_they_appear_or_change(tmp_path):
    with closing(Bench(tmp_path, 2, supplied=1)) as bench:
        process = bench.start("--cpu", "--watch")
        until(lambda: bench.state().scored == ["obj00"])
        make_meshes(tmp_path / "m", bench.names, version="second")
        until(lambda: bench.sql(SCORINGS) == [(3, 2)])
        assert bench.state().final and process.poll() is None


def test_random_kills_and_stops_lose_nothing_and_double_nothing(tmp_path):
    report = chaos(tmp_path / "chaos", workers=3, jobs=240, faults=12, seed=0)
    assert report["problems"] == []
    assert report["claims_lost_to_deaths"] > 0 and report["status_polls"] > 0
