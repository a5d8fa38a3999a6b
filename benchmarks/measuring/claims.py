"""Registering a dataset, and timing `forge claim` from files on disk to committed rows."""

import json
import math
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from forgebench.children import KEEP_FREED_MEMORY
from measuring.shell import PeakMemory, Shell, cpu_seconds

PROTOCOLS = {"fb": "fb150", "omni": "omni300", "toys": "toys300"}
_BETWEEN_BATCHES_SECONDS = 0.02


@dataclass(frozen=True)
class Timing:
    seconds: float  # for each further scoring, once a quarter are done
    cores: float  # how many were busy meanwhile
    start_up: float  # to the first claim
    scorings: int
    memory: str

    def __str__(self) -> str:
        return (
            f"{self.seconds * 1e3:.1f} ms an object over {self.scorings} jobs, with {self.cores:.1f} cores busy; "
            f"start-up {self.start_up:.1f} s; peak memory {self.memory}"
        )


def add_dataset(shell: Shell, work: Path, data: Path, kind: str, overrides: Sequence[str]) -> None:
    """Register `data`, which has the fixtures' layout, under the name `kind` in the registry of `work`."""
    words = ["--protocol", PROTOCOLS[kind], "--exp", data / "exp"]
    if kind == "fb":
        words += ["--heldout-root", data / "heldout", "--heldout-index", data / "heldout_index.json"]
    shell.forge(work, "add", "dataset", kind, *words, *(word for each in overrides for word in ("--set", each)))


def add_copies(
    shell: Shell,
    work: Path,
    data: Path,
    kind: str,
    copies: int,
    methods: int,
    overrides: Sequence[str],
    place: str = "none",
) -> None:
    """Register each object under several names. Every file has its own bytes, so that none reuses another's work."""
    names = sorted(path.stem for path in (data / "pred/close").glob("*.glb"))
    originals = {f"{copy:02d}-{name}": name for copy in range(copies) for name in names}
    for number, (copy, name) in enumerate(originals.items()):
        for path in data.glob(f"*/*/{name}_*"):
            target = _new_file(work / str(path.relative_to(data)).replace(name, copy))
            if path.suffix == ".png":
                target.write_bytes(path.read_bytes() + copy.encode())  # A decoder stops at the last chunk.
            else:
                target.symlink_to(path)
        meshes = {f"exp/gt/{copy}/canon.glb": f"exp/gt/{name}/canon.glb"}
        meshes |= {f"m{method}/{copy}.glb": f"pred/close/{name}.glb" for method in range(methods)}
        for index, (relative, source) in enumerate(meshes.items()):
            mesh = (data / source).read_bytes()
            _new_file(work / relative).write_bytes(mesh.replace(b"trimesh", _mark(index, number), 1))
    if kind == "fb":
        index = json.loads((data / "heldout_index.json").read_text())
        (work / "heldout_index.json").write_text(json.dumps({copy: index[name] for copy, name in originals.items()}))
    add_dataset(shell, work, work, kind, overrides)
    for method in range(methods):
        shell.forge(work, "add", "meshes", kind, "4v", f"m{method}", f"m{method}", "--place", place)


def add_later_method(shell: Shell, work: Path, kind: str) -> None:
    """Register one more method, as a new checkpoint is after the others have been scored."""
    for number, path in enumerate(sorted((work / "m0").iterdir())):
        _new_file(work / "later" / path.name).write_bytes(
            path.read_bytes().replace(_mark(1, number), _mark(99, number), 1)
        )
    shell.forge(work, "add", "meshes", kind, "4v", "later", "later", "--place", "none")


def time_claim(shell: Shell, work: Path, outcome: str = "scored") -> Timing:
    """Read the times from the registry's own record of attempts, so that the command runs just as users run it."""
    memory, launched, readings = PeakMemory(shell.gpu is not None), time.time(), []

    def watch(process: psutil.Process) -> None:
        readings.append((time.time(), cpu_seconds(process)))
        memory(process)

    shell.forge(work, "claim", *shell.device_flags, watch=watch)
    with closing(sqlite3.connect(work / "forge.db")) as db:
        (first_claim,) = db.execute("SELECT min(started) FROM attempt WHERE started > ?", [launched]).fetchone()
        query = "SELECT finished FROM attempt WHERE outcome = ? AND started > ? ORDER BY 1"
        finished = [at for (at,) in db.execute(query, [outcome, launched])]
    # A batch's rows are written together, so the clock starts at the end of a batch. One batch alone is timed whole.
    ends = (done for done in range(1, len(finished)) if finished[done] - finished[done - 1] > _BETWEEN_BATCHES_SECONDS)
    done = next((done for done in ends if done >= len(finished) / 4), 0)
    began = finished[done - 1] if done else first_claim
    seconds = (finished[-1] - began) / (len(finished) - done)
    inside = [reading for reading in readings if began <= reading[0] <= finished[-1]]
    cores = (inside[-1][1] - inside[0][1]) / (inside[-1][0] - inside[0][0]) if len(inside) > 1 else math.nan
    return Timing(seconds, cores, first_claim - launched, len(finished), str(memory))


def say_decoding(shell: Shell, work: Path, objects: int) -> None:
    as_a_worker = replace(shell, environment=KEEP_FREED_MEMORY | shell.environment)
    as_a_worker.python("-m", "measuring.decoding", work / "forge.db", objects, echo=True)


def exported(shell: Shell, work: Path, kind: str, method: str) -> dict:
    shell.forge(work, "export", kind, "4v", method, "--out", out := work / f"export-{kind}-{method}")
    return json.loads((out / "results.json").read_text())


def first_copies(shell: Shell, work: Path, kind: str) -> dict:
    """Return the scores of what `add_copies` registered, under the objects' own names."""
    scores = exported(shell, work, kind, "m0")
    return {name.removeprefix("00-"): value for name, value in scores.items() if name.startswith("00-")}


def _new_file(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _mark(mesh: int, copy: int) -> bytes:
    """Give bytes to stand in place of a .glb's `trimesh`."""
    return b"%02d%05d" % (mesh, copy)
