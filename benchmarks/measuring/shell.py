"""Running commands as users do, each in a process of its own that ends at a deadline."""

import math
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

BENCHMARKS = Path(__file__).resolve().parents[1]
CACHE = "cache"


class CommandFailed(Exception):
    pass


def say(line: str) -> None:
    print(line, flush=True)


@dataclass
class Shell:
    gpu: int | None  # None for the CPU
    deadline: float = math.inf  # by time.monotonic
    environment: dict[str, str] = field(default_factory=dict)
    cores: int | None = None

    @property
    def device(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    @property
    def device_flags(self) -> list[str]:
        return ["--cpu"] if self.gpu is None else ["--gpu", str(self.gpu)]

    def forge(self, folder: Path, *words: object, watch: Callable[[psutil.Process], None] | None = None) -> str:
        return self.python("-m", "forgebench", "--db", "forge.db", *words, folder=folder, watch=watch)

    def python(
        self,
        *words: object,
        folder: Path | None = None,
        watch: Callable[[psutil.Process], None] | None = None,
        echo: bool = False,
    ) -> str:
        """Return the command's stdout. `watch` is called once a second, and `echo` prints each line as it comes."""
        command = [sys.executable, "-u", *map(str, words)]
        if self.cores:
            command = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[: self.cores])), *command]
        paths = [str(BENCHMARKS.parent), str(BENCHMARKS), *filter(None, [os.environ.get("PYTHONPATH")])]
        # A command has the cache of its own folder or none, so that no run is timed on the user's.
        cache = {"FORGE_CACHE": str(folder / CACHE), "FORGE_CACHE_GB": "8"} if folder else {"FORGE_CACHE_GB": "0"}
        environment = os.environ | self.environment | cache | {"PYTHONPATH": os.pathsep.join(paths)}
        # Files, since a pipe stays open for as long as any of the command's children lives.
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=None if echo else out, stderr=err)
            in_time = self._wait(process, watch)
            out.seek(0), err.seek(0)
            output, errors = out.read(), err.read()
        if not in_time or process.returncode:
            cause = f"exit {process.returncode}" if in_time else "out of time"
            last_lines = [*output.splitlines()[-5:], *errors.splitlines()[-15:]]
            raise CommandFailed("\n    ".join([f"{cause}: {' '.join(map(str, words))}", *last_lines]))
        # A run that fell back to slower code would otherwise be timed without a word.
        for line in errors.splitlines():
            if "which is slower" in line or "one by one" in line:
                say(f"  warning: {line}")
        return output

    def _wait(self, process: subprocess.Popen, watch: Callable[[psutil.Process], None] | None) -> bool:
        """Say whether the process ended before the deadline. If it did not, end it and its children."""
        ended = threading.Thread(target=process.wait, daemon=True)
        ended.start()
        while ended.is_alive() and (left := self.deadline - time.monotonic()) > 0:
            with suppress(psutil.Error):
                if watch:
                    watch(psutil.Process(process.pid))
            ended.join(min(1, left))
        if not ended.is_alive():
            return True
        with suppress(psutil.Error):
            for each in family(psutil.Process(process.pid)):
                with suppress(psutil.Error):
                    each.kill()
        return False


def family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def cpu_seconds(process: psutil.Process) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in family(process))


class PeakMemory:
    """A `watch` for a command. The GPU's figure is the rise in what nvidia-smi shows, so it includes CUDA's context."""

    def __init__(self, on_gpu: bool) -> None:
        self._host = 0
        self._gpu = [_gpu_megabytes()] if on_gpu and shutil.which("nvidia-smi") else []

    def __call__(self, process: psutil.Process) -> None:
        if self._gpu:
            self._gpu.append(_gpu_megabytes())
        self._host = max(self._host, sum(each.memory_info().rss for each in family(process)))

    def __str__(self) -> str:
        host = f"{self._host / 2**30:.1f} GB on the host"
        return f"{host}, {(max(self._gpu) - self._gpu[0]) / 1024:.1f} GB on the GPU" if any(self._gpu) else host


def _gpu_megabytes() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    words = subprocess.run(query, capture_output=True, text=True, timeout=10).stdout.split()
    return sum(int(word) for word in words if word.isdigit())
