"""Claims are leases: whatever happens to a worker, each object is scored once or failed with a cause."""

import subprocess
import sys
import threading
import time
from pathlib import Path

from forgebench.jobs import Failed
from forgebench.registry.catalog import get_cell
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.runs import add_meshes, start_run
from forgebench.registry.queue.commands import queue_counts, queue_work, retry
from forgebench.registry.queue.generation import (
    Generated,
    GenerationLeases,
    generation_states,
    queue_generation,
)
from forgebench.registry.state.history import object_record
from tests.support.registry_kit import (
    NAMES,
    drain,
    fake_outcome,
    make_meshes,
    query,
    registry_fixture,  # noqa: F401
    start_worker,
    state_of,
)


def outcomes(claims):
    return [(claim, fake_outcome(claim.job)) for claim in claims]


def change_worker(registry, worker, assignments):
    with registry.writing() as db:
        db.execute(f"UPDATE worker SET {assignments} WHERE id = ?", (worker.id,))


def test_four_concurrent_workers_score_each_object_exactly_once(registry, tmp_path):
    for index in range(15):
        add_meshes(registry, "fb", "4v", f"m{index}", make_meshes(tmp_path / f"m{index}"))
    done, together = [], threading.Barrier(4)

    def work():
        with open_registry(registry.path, "write") as own, start_worker(own) as worker:
            claims = worker.exchange(limit=2)
            together.wait()
            while claims:
                done.extend((worker.id, claim.cell.method, claim.object_name) for claim in claims)
                claims = worker.exchange(outcomes(claims), 2)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(done) == len({each[1:] for each in done}) == 48 and len({each[0] for each in done}) == 4
    assert query(registry, "SELECT count(*) FROM attempt") == [(48,)]
    assert queue_counts(registry) == (0, 0, 0, 48, 0)


def test_claims_are_grouped_by_object(registry, tmp_path):
    add_meshes(registry, "fb", "1v", "b", make_meshes(tmp_path / "b"))
    assert [claim.object_name for claim in drain(registry, batch=2)] == [name for name in NAMES for _ in "ab"]


def test_the_work_of_a_claim_does_not_grow_with_the_queue(registry, tmp_path):
    def steps():
        with start_worker(registry) as worker, registry.reading() as db:
            counted = []
            db.set_progress_handler(lambda: counted.append(1), 10)
            worker.exchange(outcomes(worker.exchange(limit=1)), 1)
            db.set_progress_handler(None, 0)
        return len(counted)

    short = steps()
    for index in range(40):
        add_meshes(registry, "fb", "4v", f"m{index}", tmp_path / "a")
    assert steps() < 1.15 * short


def test_leaving_hands_claims_back_without_blame(registry):
    with start_worker(registry) as worker:
        worker.exchange(limit=2)
        assert state_of(registry).running == list(NAMES[:2])
    assert state_of(registry).pending == list(NAMES)
    assert not any(claim.alone for claim in drain(registry))


def test_the_heartbeat_extends_the_lease(registry):
    with start_worker(registry, lease_seconds=0.05):
        first, deadline = query(registry, "SELECT lease_ends FROM worker"), time.monotonic() + 30
        while query(registry, "SELECT lease_ends FROM worker") == first:
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_an_expired_holder_may_write_until_its_token_is_replaced(registry):
    slow, other = start_worker(registry), start_worker(registry)
    held = slow.exchange(limit=3)
    assert other.exchange(limit=1) == []
    change_worker(registry, slow, "lease_ends = 0")
    taken = other.exchange(limit=1)
    slow.exchange(outcomes(held))
    other.exchange(outcomes(taken))
    assert [claim.verdict for claim in held + taken] == ["lost", "scored", "scored", "scored"]
    assert state_of(registry).final and query(registry, "SELECT count(*) FROM attempt") == [(3,)]


def test_a_killed_worker_on_this_host_is_recovered_at_once(registry):
    script = (
        "import os, sys; from tests.support.registry_kit import open_registry, start_worker;"
        "start_worker(open_registry(sys.argv[1], 'write'), lease_seconds=9999).exchange(limit=3);"
        "os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", script, registry.path], cwd=Path(__file__).parents[2], check=False)
    assert queue_counts(registry).running == 3 and state_of(registry).pending == list(NAMES)
    assert [claim.alone for claim in drain(registry)] == [True] * 3
    assert state_of(registry).final


def test_a_reused_pid_is_not_taken_for_the_worker(registry):
    worker = start_worker(registry)
    worker.exchange(limit=3)
    change_worker(registry, worker, "started = started - 1000")
    assert len(drain(registry)) == 3


def test_another_hosts_worker_is_waited_for_until_its_lease_ends(registry):
    worker = start_worker(registry)
    worker.exchange(limit=3)
    change_worker(registry, worker, "host = 'elsewhere', started = 0")
    assert drain(registry) == []
    change_worker(registry, worker, "lease_ends = 0")
    assert len(drain(registry)) == 3


def test_three_deaths_alone_fail_an_object_and_spare_its_batch_mates(registry):
    worker, runs = start_worker(registry), []
    while claims := worker.exchange(limit=8):
        runs.append([claim.object_name for claim in claims])
        assert worker.exchange(limit=8) == []
        if "cup_1_b" in runs[-1]:
            worker.crashed("segmentation fault")
        else:
            worker.exchange(outcomes(claims))
    assert runs == [list(NAMES), ["cup_1"], ["cup_1_b"], ["cup_1_b"], ["cup_1_b"], ["mug"]]
    state = state_of(registry)
    assert state.scored == ["cup_1", "mug"] and worker.verdicts == {"scored": 2, "failed": 1}
    assert "3 times while running alone (last time: segmentation fault)" in state.causes["cup_1_b"]


def test_a_failure_stands_until_a_retry_or_a_new_file(registry, tmp_path):
    drain(registry, score=lambda job: Failed("no triangles"))
    assert drain(registry) == [] and state_of(registry).causes == dict.fromkeys(NAMES, "no triangles")
    assert retry(registry, "fb", "4v", "a", ["mug"]) == 1
    make_meshes(tmp_path / "a", ["cup_1"], "mended")
    drain(registry)
    assert state_of(registry).failed == ["cup_1_b"]


def test_a_file_changed_under_a_worker_is_registered_again_and_not_blamed(registry, tmp_path):
    worker = start_worker(registry)
    (claim,) = worker.exchange(limit=1)
    make_meshes(tmp_path / "a", ["cup_1"], "newer")
    (again,) = worker.exchange([(claim, Failed("changed", claim.job.prediction.source.path))], 1)
    assert claim.verdict == "changed" and again.object_name == "cup_1"
    assert again.job.prediction.source.sha256 != claim.job.prediction.source.sha256


def test_a_change_that_the_registry_cannot_see_does_not_loop(registry):
    claims = drain(registry, score=lambda job: Failed("other bytes", job.prediction.source.path))
    assert len(claims) == 6 and state_of(registry).failed == list(NAMES)


def test_a_result_for_a_replaced_mesh_never_counts_for_the_new_one(registry, tmp_path):
    worker = start_worker(registry)
    claims = worker.exchange(limit=3)
    add_meshes(registry, "fb", "4v", "a", make_meshes(tmp_path / "b"))
    worker.exchange(outcomes(claims))
    assert state_of(registry).pending == list(NAMES)


def test_watching_picks_up_new_meshes(registry, tmp_path):
    add_meshes(registry, "fb", "4v", "a", make_meshes(tmp_path / "b", []))
    assert queue_work(registry) == []
    make_meshes(tmp_path / "b", ["mug"])
    assert len(queue_work(registry)) == 1
    assert [claim.object_name for claim in drain(registry)] == ["mug"]


def test_a_busy_database_is_waited_for_and_nothing_is_lost(registry):
    def unblock(waited):
        waits.append(waited)
        blocker.rollback()

    waits = []
    with open_registry(registry.path, "write", unblock) as patient, registry.reading() as blocker:
        blocker.rollback()
        worker = start_worker(patient)
        claims = worker.exchange(limit=3)
        blocker.execute("BEGIN EXCLUSIVE")
        worker.exchange(outcomes(claims))
    assert waits and state_of(registry).final


def test_generation_registers_each_mesh_with_its_origin_and_queues_the_rest(registry, tmp_path):
    drain(registry)
    cell = start_run(registry, get_cell(registry, "fb", "4v", "a"), tmp_path / "new", "align", "driver")
    assert queue_generation(registry, cell) == state_of(registry).missing == list(NAMES)
    folder = make_meshes(tmp_path / "top-up", NAMES[:2])
    with GenerationLeases(registry, cell) as worker:
        claims = worker.exchange(limit=5)
        results = [Generated(folder / f"{name}.glb", {"seed": 42}) for name in NAMES[:2]] + [Failed("out of memory")]
        worker.exchange(zip(claims, results, strict=True))
    assert generation_states(registry, cell) == {"mug": ("failed", "out of memory")}
    assert queue_generation(registry, cell) == []
    add_meshes(registry, "fb", "4v", "a", make_meshes(tmp_path / "new", []))
    assert len(drain(registry)) == 4
    assert object_record(registry, state_of(registry), "cup_1")["prediction"]["origin"] == {"seed": 42}
    make_meshes(folder, ["cup_1"], "by hand")
    assert object_record(registry, state_of(registry), "cup_1")["prediction"]["origin"] is None


def test_a_new_run_takes_generation_away_from_the_old_one(registry, tmp_path):
    cell = start_run(registry, get_cell(registry, "fb", "4v", "a"), tmp_path / "one", "none", "driver")
    queue_generation(registry, cell)
    with GenerationLeases(registry, cell) as worker:
        (claim,) = worker.exchange(limit=1)
        queue_generation(registry, start_run(registry, cell, tmp_path / "two", "none", "driver"))
        worker.exchange([(claim, Generated(tmp_path / "a/cup_1.glb", {}))])
        assert claim.verdict == "lost" and worker.exchange(limit=1) == []
    assert state_of(registry).missing == list(NAMES)
