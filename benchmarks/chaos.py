"""Kill and stop `forge claim` processes at random, check that nothing is lost or doubled, and time the registry.

    python -m benchmarks.chaos            16 workers, 10,000 jobs, 200 faults
    python -m benchmarks.chaos --quick    the size that the tests run

The seed fixes the faults' kinds, targets and pauses. What each one interrupts is up to the operating system.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from forgebench.registry.db.connection import open_registry
from forgebench.registry.state.cells import cell_states
from forgebench.registry.state.history import score_jobs
from forgebench.registry.state.results import view_results
from forgebench.workflows.claim import claim
from tests.support.registry_kit import fake_outcome
from tests.support.worker_kit import Bench, CuedEvaluator, until

METHODS = 8  # so a CPU worker's batch, which is one object, has 8 jobs
LEASE_SECONDS = 2.0
LONGEST_STOP_SECONDS = 3.0  # past the lease, so that some sleepers wake to find their jobs gone
SECONDS_BETWEEN_FAULTS = 0.4
FAULTS = ("kill driver", "kill driver", "kill evaluator", "stop", "stop", "stop")


def make_bench(folder, jobs):
    folder.mkdir()
    return Bench(folder, jobs // METHODS, [f"m{number}" for number in range(METHODS)])


def poll_status(db, finished, replies):
    while not finished.wait(0.2):
        command = [sys.executable, "-m", "forgebench", "--db", db, "status"]
        replies.append(subprocess.run(command, capture_output=True, text=True, check=False))


def storm(bench, workers, faults, rng):
    """Returns the faults by kind, and the workers that were never killed."""
    running = [bench.start("--cpu", lease=LEASE_SECONDS) for _ in range(workers)]
    dealt, wakers = Counter(), []
    until(lambda: len({entry["pid"] for entry in bench.log()}) >= workers, 300)
    while dealt.total() < faults:
        time.sleep(rng.uniform(0, 2 * SECONDS_BETWEEN_FAULTS))
        kind, slot, pause = rng.choice(FAULTS), rng.randrange(workers), rng.uniform(0.05, LONGEST_STOP_SECONDS)
        victim = running[slot]
        if victim.poll() is not None:
            raise SystemExit(f"a worker left early, with exit {victim.returncode}:\n{victim.err.read_text()}")
        if kind == "kill evaluator":
            # One that has not started work yet would prove little.
            working = {entry["pid"] for entry in bench.log()}
            if not (children := [child for child in psutil.Process(victim.pid).children() if child.pid in working]):
                continue
            with suppress(psutil.NoSuchProcess):
                children[0].kill()
        elif kind == "kill driver":
            victim.kill()
            victim.wait()
            running[slot] = bench.start("--cpu", lease=LEASE_SECONDS)
        else:
            victim.send_signal(signal.SIGSTOP)
            wakers.append(threading.Timer(pause, victim.send_signal, [signal.SIGCONT]))
            wakers[-1].start()
        dealt[kind] += 1
    for waker in wakers:
        waker.join()
    return dealt, running


def audit(bench, jobs):
    """Every way in which the registry is not what an undisturbed run would leave."""
    problems = []
    with open_registry(bench.db) as registry:
        for state in cell_states(registry):
            stored = view_results(registry, state)
            for name, job in score_jobs(registry, state).items():
                right, found = fake_outcome(job), stored.get(name)
                if not found or (found["iv"] | found["nv"], found["geometry"]) != (right.views, right.geometry):
                    problems.append(f"{state.cell.words} {name}: wrong or no scores")
            if not state.final:
                problems.append(f"{state.cell.words}: {state.count}")
    expected = {
        "SELECT count(*) FROM score": [(jobs,)],
        "SELECT count(*), count(DISTINCT cell_id || ' ' || object_id) FROM attempt WHERE outcome = 'scored'": [
            (jobs, jobs)
        ],
        "PRAGMA integrity_check": [("ok",)],
        "PRAGMA foreign_key_check": [],
    }
    return problems + [f"{query}: {found}" for query, right in expected.items() if (found := bench.sql(query)) != right]


def chaos(folder, workers, jobs, faults, seed):
    bench = make_bench(folder, jobs)
    # Slow enough for the work to outlast the storm even if nothing held it up.
    storm_seconds = 1.5 * faults * SECONDS_BETWEEN_FAULTS + 10
    bench.order({"run": storm_seconds * workers * METHODS / jobs})
    finished, replies = threading.Event(), []
    poller = threading.Thread(target=poll_status, args=(bench.db, finished, replies))
    poller.start()
    began = time.monotonic()
    try:
        dealt, survivors = storm(bench, workers, faults, random.Random(seed))
        bench.order()
        problems = [f"a worker ended with exit {code}" for each in survivors if (code := each.wait(600))]
        seconds = time.monotonic() - began
    finally:
        finished.set()
        bench.close()
        poller.join()
    shown = [process.err.read_text() for process in bench.started] + [reply.stdout + reply.stderr for reply in replies]
    problems += [f"shown to the user: {text}" for text in shown if "locked" in text or "Traceback" in text]
    problems += [f"status: {reply.stderr}" for reply in replies if reply.returncode not in (0, 1)]
    return {
        "workers": workers,
        "jobs": jobs,
        "faults": dict(dealt),
        "status_polls": len(replies),
        "claims_lost_to_deaths": bench.sql("SELECT count(*) FROM attempt WHERE outcome = 'died'")[0][0],
        "evaluations": len(bench.runs()),
        "seconds": round(seconds, 1),
        "claims_per_second": round(bench.sql("SELECT count(*) FROM attempt")[0][0] / seconds, 1),
        "problems": problems + audit(bench, jobs),
    }


def throughput(folder, jobs):
    """Results a second through one driver, each with 28 views and its geometry, in a GPU's batches of 24."""
    bench = make_bench(folder, jobs)
    os.environ["WORKER_KIT"] = str(folder)
    done = claim(bench.db, cpu=True, make_evaluator=CuedEvaluator, batch=24)
    return round(done.scored / done.seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--throughput-only", action="store_true")
    parser.add_argument("--dir", help="where the registry goes, to try another file system")
    options = parser.parse_args()
    workers, jobs, faults = (3, 240, 12) if options.quick else (16, 10_000, 200)
    with tempfile.TemporaryDirectory(dir=options.dir) as scratch:
        report = {} if options.throughput_only else chaos(Path(scratch, "chaos"), workers, jobs, faults, options.seed)
        report["undisturbed_results_per_second"] = throughput(Path(scratch, "calm"), jobs)
    print(json.dumps(report, indent=1))
    sys.exit(bool(report.get("problems")))


if __name__ == "__main__":
    main()
