"""One GPU's share of a cell: claim objects, launch the generator, and find the objects that crash it."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forgebench.errors import WorkerStopped
from forgebench.generators.launch import Generator, Launch
from forgebench.generators.origin import recipe
from forgebench.jobs import Failed
from forgebench.registry.catalog import Cell
from forgebench.registry.costs import Costs
from forgebench.registry.db.connection import Registry
from forgebench.registry.queue.generation import Generated, GenerationLeases
from forgebench.registry.queue.outcomes import Claim
from forgebench.registry.queue.states import Verdict
from forgebench.workflows.generate.destination import generate_command

# With this many launches and no mesh, the fault is the method's or the machine's, and no object is blamed.
_BARREN_LAUNCHES = 8
# The same holds at once for a clean exit that leaves no mesh for this many objects.
_BARREN_OBJECTS = 5


@dataclass
class GpuShare:
    registry: Registry
    cell: Cell
    generator: Generator
    gpus: Sequence[str]
    unusable: dict[str, str]  # objects whose input views cannot be read, with the cause
    stop: threading.Event
    say: Callable[[str], None]
    generated: int = 0

    def drain(self, batch: int) -> None:
        """Claims that are still held on the way out go back to the queue."""
        with GenerationLeases(self.registry, self.cell) as worker:
            while not self.stop.is_set() and (claims := worker.exchange(limit=batch)):
                self._generate(worker, {claim.object_name: claim for claim in claims})

    def _generate(self, worker: GenerationLeases, claims: dict[str, Claim]) -> None:
        def finish(name: str, outcome: Generated | Failed) -> None:
            claim = claims[name]
            worker.exchange([(claim, outcome)])
            self.generated += claim.verdict is Verdict.GENERATED
            self.say(f"{self.cell.words}: {name} {claim.verdict}" + (f": {claim.cause}" if claim.cause else ""))

        def deliver(name: str, file: Path, origin: dict[str, Any], costs: Costs) -> None:
            finish(name, Generated(file, origin, costs))

        for name in claims.keys() & self.unusable:
            finish(name, Failed(self.unusable[name]))
        groups = deque(filter(None, [[name for name in claims if name not in self.unusable]]))
        blamed: dict[str, str] = {}
        launches, any_made = 0, False
        while groups:
            if recipe(self.generator.definition) != self.generator.recipe:
                raise WorkerStopped(
                    f"a checkpoint was overwritten mid-run; run: {generate_command(self.cell, '--all')}"
                )
            names = groups.popleft()
            launch = Launch(self.generator, list(names), self.gpus, deliver)
            self.say(f"{self.cell.words}: generating {len(names)} on {device_name(self.gpus)}; log: {launch.log}")
            launch.run(self.stop)
            if self.stop.is_set():
                return
            launches, any_made = launches + 1, any_made or len(launch.left) < len(names)
            if len(names) > 1:
                groups.extend(regroup(names, launch.left))
            elif launch.left:
                blamed[names[0]] = launch.cause(names[0])
            barren = launches >= _BARREN_LAUNCHES or (launch.exit_code == 0 and len(names) >= _BARREN_OBJECTS)
            if barren and groups and not any_made:
                raise WorkerStopped(f"no object gave a mesh on {device_name(self.gpus)}: {launch.cause(names[0])}")
            while blamed and (any_made or not groups):
                name, cause = blamed.popitem()
                finish(name, Failed(cause))


def regroup(asked: list[str], left: list[str]) -> list[list[str]]:
    """The launches to follow one that left some objects without a mesh. Only a launch of its own can blame an object.

    A driver works down its list, so it went past those before its last mesh and probably died on the next one. If it
    made nothing, it may be one that writes only at the end, and halving finds the culprit.
    """
    unmade = set(left)
    reached = max((index + 1 for index, name in enumerate(asked) if name not in unmade), default=0)
    suspects = [[name] for name in asked[: reached + 1] if name in unmade]
    rest = asked[reached + 1 :]
    middle = 0 if reached else len(rest) // 2
    return [group for group in (rest[:middle], rest[middle:], *suspects) if group]


def device_name(gpus: Sequence[str]) -> str:
    return f"GPU {', '.join(gpus)}" if gpus else "the CPU"
