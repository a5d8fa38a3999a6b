"""Registering a dataset, and timing `forge claim` from files on disk to committed rows."""

import json
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from measuring.shell import PeakMemory, Shell

PROTOCOLS = {"fb": "fb150", "omni": "omni300", "toys": "toys300"}
_BETWEEN_BATCHES_SECONDS = 0.02


@dataclass(frozen=True)
class Timing:
    seconds: float  # for each further scoring, once a quarter are done
    start_up: float  # to the first claim
    scorings: int
    memory: str

    def __str__(self) -> str:
        return (
            f"{self.seconds * 1e3:.1f} ms an object over {self.scorings} scorings; "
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
    """Register each object under several names. Every mesh has its own bytes, so that none reuses another's work."""
    names = sorted(path.stem for path in (data / "pred/close").glob("*.glb"))
    originals = {f"{copy:02d}-{name}": name for copy in range(copies) for name in names}
    for number, (copy, name) in enumerate(originals.items()):
        for path in data.glob(f"*/*/{name}_*"):
            _new_file(work / str(path.relative_to(data)).replace(name, copy)).symlink_to(path)
        meshes = {f"exp/gt/{copy}/canon.glb": f"exp/gt/{name}/canon.glb"}
        meshes |= {f"m{method}/{copy}.glb": f"pred/close/{name}.glb" for method in range(methods)}
        for index, (target, source) in enumerate(meshes.items()):
            mesh = (data / source).read_bytes()
            _new_file(work / target).write_bytes(mesh.replace(b"trimesh", b"%02d%05d" % (index, number), 1))
    if kind == "fb":
        index = json.loads((data / "heldout_index.json").read_text())
        (work / "heldout_index.json").write_text(json.dumps({copy: index[name] for copy, name in originals.items()}))
    add_dataset(shell, work, work, kind, overrides)
    for method in range(methods):
        shell.forge(work, "add", "meshes", kind, "4v", f"m{method}", f"m{method}", "--place", place)


def time_claim(shell: Shell, work: Path) -> Timing:
    """Read the times from the registry's own record of attempts, so that the command runs just as users run it."""
    memory, launched = PeakMemory(shell.gpu is not None), time.time()
    shell.forge(work, "claim", *shell.device_flags, watch=memory)
    with closing(sqlite3.connect(work / "forge.db")) as db:
        (first_claim,) = db.execute("SELECT min(started) FROM attempt").fetchone()
        finished = [at for (at,) in db.execute("SELECT finished FROM attempt WHERE outcome = 'scored' ORDER BY 1")]
    # A batch's rows are written together, so the clock starts at the end of a batch. One batch alone is timed whole.
    ends = (done for done in range(1, len(finished)) if finished[done] - finished[done - 1] > _BETWEEN_BATCHES_SECONDS)
    done = next((done for done in ends if done >= len(finished) / 4), 0)
    seconds = (finished[-1] - (finished[done - 1] if done else first_claim)) / (len(finished) - done)
    return Timing(seconds, first_claim - launched, len(finished), str(memory))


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
