"""A scorer without torch that misbehaves when told to. Run as a module, this is `forge` with that scorer.

It reads its orders from, and keeps its log in, the folder that WORKER_KIT names, so that they reach any process.
"""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from forgebench.errors import DeviceBroken, WeightsUnavailable, WorkerStopped
from forgebench.jobs import Failed
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.state.cells import cell_state
from tests.support.registry_kit import PROVENANCE, fake_outcome, make_dataset, make_meshes

ROOT = Path(__file__).resolve().parents[2]


class CuedEvaluator:
    def __init__(self, device):
        self.folder = Path(os.environ["WORKER_KIT"])
        self.gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
        self.held = 0
        self.obey("start")

    def require(self, protocol):
        self.obey("require")
        return PROVENANCE

    def check_device(self, protocol):
        self.obey(f"check {self.gpus}")

    def prefetch(self, jobs):
        self.held += len(jobs)
        return jobs

    def run(self, jobs):
        names = [job.object_name for job in jobs]
        entry = {"pid": os.getpid(), "parent": os.getppid(), "objects": names, "held": self.held, "gpus": self.gpus}
        with (self.folder / "log").open("a") as log:
            log.write(json.dumps(entry) + "\n")
        self.obey("run", f"gpu {self.gpus}", f"batch of {len(jobs)}")
        outcomes = [self.obey(job.object_name) or fake_outcome(job) for job in jobs]
        self.held -= len(jobs)
        return outcomes

    def orders(self):
        return json.loads((self.folder / "orders").read_text())

    def obey(self, *moments):
        for moment in moments:
            while (order := self.orders().get(moment)) == "hang":
                time.sleep(0.02)
            match order:
                case float():
                    time.sleep(order)
                case "SIGSEGV" | "SIGKILL":
                    os.kill(os.getpid(), getattr(signal, order))
                case "bug":
                    raise IndexError("a bug")
                case "no memory":
                    raise MemoryError
                case "full device":
                    raise WorkerStopped("CUDA error: out of memory")
                case "broken device":
                    raise DeviceBroken("CUDA error: unspecified launch failure")
                case "no weights":
                    raise WeightsUnavailable("lpips", "the download failed")
                case "bad mesh":
                    print("libraries print to stdout")
                    return Failed(f"{moment}.glb: [bold]truncated")
        return None


class Bench:
    """A registry of `count` objects in `folder`, with their meshes pending: all, or the first `supplied`."""

    def __init__(self, folder, count, methods=("m",), placement=None, supplied=None):
        self.folder, self.db = folder, folder / "forge.db"
        self.names = [f"obj{number:02d}" for number in range(count)]
        self.started = []
        self.order()
        with open_registry(self.db, "create") as registry:
            add_dataset(registry, "d", **make_dataset(folder, self.names, "toys300"))
            for method in methods:
                add_meshes(registry, "d", "4v", method, make_meshes(folder / method, self.names[:supplied]), placement)

    def order(self, orders=None):
        (self.folder / "orders.new").write_text(json.dumps(orders or {}))
        (self.folder / "orders.new").replace(self.folder / "orders")

    def log(self):
        path = self.folder / "log"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def runs(self):
        return [name for entry in self.log() for name in entry["objects"]]

    def state(self, method="m"):
        with open_registry(self.db) as registry:
            return cell_state(registry, "d", "4v", method)

    def sql(self, query):
        with open_registry(self.db) as registry, registry.reading() as db:
            return db.execute(query).fetchall()

    def start(self, *args, lease=60):
        """`forge claim ARGS` in a process and session of its own. Its stderr goes to the file `.err`."""
        err = self.folder / f"err{len(self.started)}"
        with err.open("w") as stream:
            process = subprocess.Popen(
                [sys.executable, "-m", "tests.support.worker_kit", "--db", self.db, "claim", *args],
                cwd=ROOT, env=os.environ | {"WORKER_KIT": str(self.folder), "WORKER_KIT_LEASE": str(lease)},
                stdout=subprocess.DEVNULL, stderr=stream, start_new_session=True,
            )  # fmt: skip
        process.err = err
        self.started.append(process)
        return process

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return value


if __name__ == "__main__":
    from forgebench.cli import main
    from forgebench.workflows import claim
    from tests.support import worker_kit  # by a name that child processes can import

    lease = float(os.environ["WORKER_KIT_LEASE"])
    claim.claim = partial(claim.claim, make_evaluator=worker_kit.CuedEvaluator, lease_seconds=lease)
    main()
