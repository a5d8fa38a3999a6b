"""Running a generator's process once, and checking the meshes that it leaves."""

import secrets
import shutil
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.formats.mesh.read import MESH_SUFFIXES, read_mesh
from forgebench.generators.collect import collect
from forgebench.generators.command import Command, Workspace, build_command
from forgebench.generators.definitions import SHIPPED_DRIVERS, Definition
from forgebench.generators.meter import REPORTS_VARIABLE, Meter
from forgebench.generators.origin import checkpoint_hashes, code_versions, hub_commits
from forgebench.generators.process import ended_within, running
from forgebench.generators.staging import InputFolder
from forgebench.registry.costs import Costs

_POLL_SECONDS = 0.5
_LOG_TAIL_BYTES = 2000


@dataclass(frozen=True)
class Generator:
    """A definition, set to fill one cell. `out` holds the meshes, and logs and scratch folders lie beside it."""

    definition: Definition
    dataset: str
    setting: str
    inputs: InputFolder
    recipe: dict[str, Any]
    out: Path

    def workspace(self, launch: str) -> Workspace:
        return Workspace(self.out.parent / "launches" / launch)

    def command(self, launch: str, gpus: Sequence[str]) -> Command:
        return build_command(
            self.definition, self.dataset, self.setting, self.inputs.tags, self.workspace(launch), self.out, gpus
        )


@dataclass
class Launch:
    """One process. `deliver` gets each valid mesh, its origin and its costs. `left` keeps the objects with no mesh."""

    generator: Generator
    left: list[str]
    gpus: Sequence[str]
    deliver: Callable[[str, Path, dict[str, Any], Costs], None]
    name: str = field(default_factory=lambda: time.strftime("%Y%m%d-%H%M%S-") + secrets.token_hex(3))
    exit_code: int = 0
    _leftovers: set[str] = field(default_factory=set)  # made by an earlier process, whose costs are lost
    _rejected: dict[str, str] = field(default_factory=dict)
    _uncollected: dict[str, str] = field(default_factory=dict)

    @property
    def log(self) -> Path:
        return self.generator.out.parent / "logs" / f"{self.name}.log"

    def run(self, stop: threading.Event) -> None:
        """Returns when the process has ended, by itself or because `stop` was set."""
        generator, definition = self.generator, self.generator.definition
        workspace, command = generator.workspace(self.name), generator.command(self.name, self.gpus)
        for folder in (generator.out, self.log.parent):
            folder.mkdir(parents=True, exist_ok=True)
        self._clear_leftovers()
        generator.inputs.stage(self.left, workspace)
        origin = {"command": command.argv, "env": command.env, "workdir": str(command.cwd), "seed": definition.seed}
        origin |= code_versions(definition) | {"host": socket.gethostname(), "log": str(self.log)}
        origin["checkpoints"] = checkpoint_hashes(definition)
        asked, meter = len(self.left), Meter(workspace.root / "costs", self.gpus)

        with running(command, self.log, {REPORTS_VARIABLE: str(meter.reports)}) as process, meter.watching(process.pid):
            while not stop.is_set() and not ended_within(process, _POLL_SECONDS):
                # Only ours are known to write a mesh once and whole.
                if definition.driver in SHIPPED_DRIVERS:
                    self._harvest(origin, meter)
        self.exit_code = process.returncode
        if definition.collect:
            store = generator.out.parent / "collected" / self.name
            self._uncollected = collect(definition.collect, workspace.scratch, self.left, generator.out, store)
        if self.exit_code != 0:
            self._distrust_last_file()
        self._harvest(origin, meter)
        # A launch that made nothing keeps its files, so that the command in its log can be tried by hand.
        if len(self.left) < asked or stop.is_set():
            shutil.rmtree(workspace.root, ignore_errors=True)

    def cause(self, name: str) -> str:
        """Why an object that is left has no mesh."""
        if name in self._rejected:
            return f"the generator wrote an unusable mesh, {self._rejected[name]} (log: {self.log})"
        code = self.exit_code
        ending = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
        with self.log.open("rb") as log:
            log.readline()
            log.seek(max(log.tell(), self.log.stat().st_size - _LOG_TAIL_BYTES))
            lines = log.read().decode(errors="replace").strip().splitlines()
        said = f": {lines[-1].strip()}" if lines else ""
        if code == 0 and (misnamed := self._misnamed(name)):
            said = f", but {misnamed}; have it write {{out}}/<obj>.glb, or set `collect`"
        if code == 0 and name in self._uncollected:
            return f"the generator ended, but {self._uncollected[name]} (log: {self.log})"
        return f"the generator {ending} and wrote no {name}.glb{said} (log: {self.log})"

    def _misnamed(self, name: str) -> Path | None:
        """Something such as `mug_textured.glb` or `mug/`, where `mug.glb` should be."""
        out, names = self.generator.out, self.generator.inputs.names
        entries = (entry for entry in sorted(out.iterdir()) if name in entry.name)
        strays = (entry for entry in entries if entry.suffix.lower() in MESH_SUFFIXES and entry.stem not in names)
        return out / name if (out / name).is_dir() else next(strays, None)

    def _written(self) -> dict[str, Path]:
        """A .glb wins, since TRELLIS-style drivers save Gaussians as a .ply beside it."""
        suffixes = sorted([*map(str.upper, MESH_SUFFIXES), *MESH_SUFFIXES], key=lambda suffix: suffix.lower() == ".glb")
        files = ((name, self.generator.out / f"{name}{suffix}") for name in self.left for suffix in suffixes)
        return {name: file for name, file in files if file.is_file()}

    def _harvest(self, origin: dict[str, Any], meter: Meter) -> None:
        written = self._written()
        n_made = len(written.keys() - self._leftovers)
        for name, file in written.items():
            if self._accepts(name, file):
                self.left.remove(name)
                checkpoints = origin["checkpoints"] | hub_commits(self.generator.definition)
                costs = {} if name in self._leftovers else meter.costs(name, n_made)
                self.deliver(name, file, origin | {"checkpoints": checkpoints}, costs)

    def _accepts(self, name: str, file: Path) -> bool:
        try:
            try:
                read_mesh(file, require_colour=False)
            except InputError:
                read_mesh(file, "authored", require_colour=False)  # Only this reading draws emission.
        except InputError as error:
            self._set_aside(name, file, str(error).removeprefix(f"{file}: "))
            return False
        return True

    def _clear_leftovers(self) -> None:
        """A killed worker may have left half a file, which a driver would take for done."""
        for name, file in self._written().items():
            if _is_glb(file):
                self._accepts(name, file)
            else:
                self._set_aside(name, file, "may be cut short")
        self._rejected.clear()
        self._leftovers = set(self._written())

    def _distrust_last_file(self) -> None:
        """A glb states its length, but half an OBJ file reads as half a mesh."""
        written = self._written()
        last = max(written, key=lambda name: written[name].stat().st_mtime_ns, default=None)
        if last is not None and not _is_glb(written[last]):
            self._set_aside(last, written[last], f"may be cut short, as the generator exited with {self.exit_code}")

    def _set_aside(self, name: str, file: Path, cause: str) -> None:
        folder = self.generator.out.parent / "rejected" / self.name
        folder.mkdir(parents=True, exist_ok=True)
        self._rejected[name] = f"{file.replace(folder / file.name)}: {cause}"


def _is_glb(file: Path) -> bool:
    return file.suffix.lower() == ".glb"
