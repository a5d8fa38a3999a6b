"""Measuring the time and memory that a generator's process takes for each object."""

import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from forgebench.formats.files import read_json
from forgebench.registry.costs import Cost, Costs

REPORTS_VARIABLE = "FORGE_COSTS"  # names the folder in which driverkit leaves `<obj>.json`

# Samples are dense at first, so that a short process is seen too. nvidia-smi is too slow for that.
_FIRST_SECONDS, _LATER_SECONDS, _SLOWING = 0.01, 1.0, 1.1
_GIB = 1 << 30


class Meter:
    """A driver that uses driverkit times each object itself. Any other process is measured from outside."""

    def __init__(self, reports: Path, gpus: Sequence[str]) -> None:
        self.reports, self._on_gpu = reports, bool(gpus)
        self._seconds, self._peak_bytes = 0.0, 0

    @contextmanager
    def watching(self, pid: int) -> Iterator[None]:
        start, done = time.monotonic(), threading.Event()
        sampler = threading.Thread(target=self._sample, args=(pid, done), name="forge-meter")
        sampler.start()
        try:
            yield
        finally:
            self._seconds = time.monotonic() - start
            done.set()
            sampler.join()

    def costs(self, name: str, n_made: int) -> Costs:
        """Give one object's costs. Without a report, the `n_made` meshes of an ended process share its time."""
        costs = {}
        if self._seconds:
            where = "GPU" if self._on_gpu else "CPU"
            costs["time"] = Cost(self._seconds / n_made, f"its process's wall time on the {where}, loading included")
        if self._peak_bytes:
            what = "GPU memory" if self._on_gpu else "resident memory"
            costs["memory"] = Cost(self._peak_bytes / _GIB, f"its process's peak {what}, sampled")
        if (report := self.reports / f"{name}.json").is_file():
            costs |= {key: Cost(*cost) for key, cost in read_json(report).items()}
        return costs

    def _sample(self, pid: int, done: threading.Event) -> None:
        pause = _LATER_SECONDS if self._on_gpu else _FIRST_SECONDS
        while not done.wait(pause):
            # A process may end while it is looked at.
            with suppress(psutil.Error, OSError, subprocess.SubprocessError):
                family = [process := psutil.Process(pid), *process.children(recursive=True)]
                used = _gpu_bytes(family) if self._on_gpu else sum(each.memory_info().rss for each in family)
                self._peak_bytes = max(self._peak_bytes, used)
            pause = min(pause * _SLOWING, _LATER_SECONDS)


def _gpu_bytes(family: Sequence[psutil.Process]) -> int:
    """Ask nvidia-smi. In a container it may list other process ids than ours, and then nothing is counted."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    lines = subprocess.run(query, capture_output=True, text=True, check=True, timeout=10).stdout.splitlines()
    ours, rows = {str(each.pid) for each in family}, (line.partition(", ") for line in lines)
    return sum(int(mebibytes) << 20 for pid, _, mebibytes in rows if pid in ours and mebibytes.isdecimal())
