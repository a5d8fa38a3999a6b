"""The parts of gpu.py. Each prints its results, and raises if it fails."""

import json
import runpy
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from measuring import claims
from measuring.reference import LIBRARIES, Reference, largest_differences, without
from measuring.shell import BENCHMARKS, CACHE, CommandFailed, Shell, say
from measuring.untrained import use_untrained_clip


class Skipped(Exception):
    pass


@dataclass(frozen=True)
class Recipe:
    """The options of make_dataset.py."""

    kind: str
    objects: int
    faces: int = 65_000
    held_out: int = 20


_RECIPES = {
    "fb": Recipe("fb", 16),
    "omni": Recipe("omni", 8),
    "toys": Recipe("toys", 8),
    "million": Recipe("fb", 4, faces=1_000_000),
}

TARGETS = {
    **dict.fromkeys(("fb", "omni", "toys"), "20 ms an object, 10× evaluate.py, 4 GB on the GPU"),
    "six-methods": "12 ms a scoring",
    "four-cores": "40 ms an object on the later run",
    "million-faces": "3× evaluate.py, 4 GB on the GPU",
    "placement": "30 ms an object",
}


class Parts:
    def __init__(self, shell: Shell, shared: Path, work: Path, rehearsal: bool) -> None:
        self.shell, self.shared, self.work, self.rehearsal = shell, shared, work, rehearsal
        self._clip: list[str] = []  # the override that selects untrained weights, if they are in use
        self._datasets: dict[str, Future[Path]] = {}
        self._makers, self._makers_shell = ThreadPoolExecutor(2), replace(shell)

    def in_order(self) -> dict[str, Callable[[], None]]:
        """List the parts by name, the most wanted first."""
        return {
            "fixtures": self.fixtures,
            "fb": partial(self.against_reference, "fb", 192),
            "reference-fixtures": self.reference_fixtures,
            "reference-engine": self.reference_engine,
            "omni": partial(self.against_reference, "omni", 128),
            "toys": partial(self.against_reference, "toys", 128),
            "six-methods": partial(self.timed, "six-methods", "fb", 48, methods=6),
            "four-cores": partial(self.timed, "four-cores", "fb", 96, cores=4, again=True),
            "million-faces": partial(self.against_reference, "million", 24),
            "placement": self.placement,
            "splats": self.splats,
            "check": partial(self.command, "check", "fb"),
            "prepare": self.prepare,
            "audit": partial(self.command, "audit", "fb", "4v", "rough"),
            "report": partial(self.command, "report", "--out", "site", "--pictures", 1),
            "stages": self.stages,
        }

    def start(self) -> None:
        """Choose CLIP's weights. The datasets are made meanwhile, and during the fixtures, which are not timed."""
        if find_spec("embreex"):
            self._datasets = {name: self._makers.submit(self._make, name) for name in _RECIPES}
        self._clip = use_untrained_clip(self.shell, self.work / "weights", if_needed=not self.rehearsal)
        if self._clip:
            say("CLIP is UNTRAINED throughout: it is timed at full size, and its values are not checked.")

    def stop(self) -> None:
        self._makers_shell.deadline = 0
        self._makers.shutdown(cancel_futures=True)

    def fixtures(self, folder: str = "fixtures", overrides: Sequence[str] = ()) -> None:
        """Put the fixtures through `add`, `claim` and `export`, and hold the scores to the expected ones."""
        work, cells = self._folder(folder), self._fixture_cells(["close", "rough", "gt"])
        left_out = ["clip", "lpips"] if self.rehearsal else []
        overrides = [*self._clip, *overrides, *["metrics=-clip,-lpips"] * self.rehearsal]
        for kind in dict.fromkeys(kind for kind, _ in cells):
            claims.add_dataset(self.shell, work, self.shared / "fixtures" / kind, kind, overrides)
        for kind, method in cells:
            meshes = "--pred-is-gt" if method == "gt" else self.shared / "fixtures" / kind / "pred" / method
            self.shell.forge(work, "add", "meshes", kind, "4v", method, meshes)
        say(f"  forge claim: {self.shell.forge(work, 'claim', *self.shell.device_flags).strip()}")
        self._judge({cell: claims.exported(self.shell, work, *cell) for cell in cells}, left_out)

    def reference_fixtures(self) -> None:
        """Hold evaluate.py itself, with nvdiffrast's real rasteriser, to the expected scores."""
        reference, cells = self._reference(), self._fixture_cells(["close", "rough"])

        def score(kind: str, method: str) -> dict:
            return reference.run(self.shell, self.shared / "fixtures" / kind, kind, method).scores

        with ThreadPoolExecutor(3) as pool:  # Most of each run is its start-up.
            self._judge(dict(zip(cells, pool.map(score, *zip(*cells, strict=True)), strict=True)))

    def reference_engine(self) -> None:
        if self.rehearsal:
            say("  engine=default stands in for engine=reference")
        else:
            _require("nvdiffrast", "pytorch3d")
        self.fixtures("reference-engine", ["engine=default" if self.rehearsal else "engine=reference"])

    def timed(
        self, folder: str, dataset: str, objects: int, methods: int = 1, cores: int | None = None, again: bool = False
    ) -> float:
        """Time `forge claim` on about this many objects, and return the seconds for each scoring.

        With `again`, also time a method that is added afterwards, and so finds the cache filled.
        """
        work, data, kind = self._folder(folder), self._dataset(dataset), _RECIPES[dataset].kind
        copies = max(1, objects // len(list(data.glob("pred/close/*.glb"))))
        overrides = self._clip
        if self.rehearsal:
            copies, methods = 2 if folder == "fb" else 1, min(methods, 2)
            overrides = [*overrides, *["metrics=psnr"] * (folder != "fb")]
        claims.add_copies(self.shell, work, data, kind, copies, methods, overrides)
        timing = claims.time_claim(limited := replace(self.shell, cores=cores), work)
        say(f"  forge claim{', CLIP untrained' * bool(self._clip)}: {timing}")
        if again:
            claims.add_later_method(self.shell, work, kind)
            say(f"  a later run, of a new method: {claims.time_claim(limited, work)}")
        shutil.rmtree(work / CACHE, ignore_errors=True)
        return timing.seconds

    def against_reference(self, dataset: str, objects: int) -> None:
        seconds, kind = self.timed(dataset, dataset, objects, again=dataset == "fb"), _RECIPES[dataset].kind
        reference = self._reference()
        theirs = reference.run(self.shell, self._dataset(dataset), kind)
        say(f"  evaluate.py: {theirs.summary}\n  ratio: {theirs.seconds / seconds:.1f}×")
        ours = without(claims.first_copies(self.shell, self.work / dataset, kind), self._unchecked)
        say(f"  largest differences: {largest_differences([(ours, theirs.scores)])}")
        if dataset == "fb":
            say(f"  evaluate.py's start-up: {reference.start_up_seconds(self.shell):.1f} s")

    def placement(self) -> None:
        for place in ("align", "fit"):
            work, data = self._folder(place), self._dataset("omni")
            claims.add_copies(
                self.shell, work, data, "omni", 1 if self.rehearsal else 8, 1, ["metrics=face_count"], place
            )
            say(f"  forge claim, {place} and a count of faces: {claims.time_claim(self.shell, work, 'placed')}")
        words = ["--scans", self.shared / "scans", "--trials", 1 if self.rehearsal else 11]
        self.shell.python(BENCHMARKS / "placement.py", *words, "--device", self.shell.device, echo=True)

    def splats(self) -> None:
        words = ["--splats", 500, "--views", 1] if self.rehearsal else []
        self.shell.python(BENCHMARKS / "splats.py", *words, "--device", self.shell.device, echo=True)
        if not find_spec("gsplat"):
            say("  gsplat is not installed, so it was not timed beside ours")

    def prepare(self) -> None:
        self.command("prepare", self.shared / "scans", "--out", "prepared", *["--res", 32] * self.rehearsal)

    def command(self, *words: object) -> None:
        """Run a command once, on the fixtures' registry."""
        if words[0] != "prepare":
            self._require_scores("fixtures")
        self.shell.forge(self._folder("fixtures"), *words, *self.shell.device_flags)

    def stages(self) -> None:
        objects = 1 if self.rehearsal else 8
        self.shell.python("-m", "measuring.stages", self._require_scores("fb"), self.shell.device, objects, echo=True)
        claims.say_decoding(self.shell, self.work / "fb", 2 * objects)

    @property
    def _unchecked(self) -> list[str]:
        return ["clip"] if self._clip else []

    def _fixture_cells(self, methods: list[str]) -> list[tuple[str, str]]:
        if self.rehearsal:
            return [("fb", method) for method in methods[1:]]
        return [(kind, method) for kind in claims.PROTOCOLS for method in methods]

    def _judge(self, results: dict[tuple[str, str], dict], left_out: Sequence[str] = ()) -> None:
        left_out = sorted({*left_out, *self._unchecked})
        expected = without(json.loads((self.shared / "fixtures/expected.json").read_text()), left_out)
        disagreements = runpy.run_path(str(self.shared / "reference/agreement.py"))["disagreements"]
        pairs = {f"{kind} {method}": (got, expected[kind][method]) for (kind, method), got in results.items()}
        large = [(got, {name: row for name, row in want.items() if not row["tiny"]}) for got, want in pairs.values()]
        say(f"  largest differences, tiny objects aside: {largest_differences(large)}")
        if faults := [f"{cell}: {line}" for cell, pair in pairs.items() for line in disagreements(*pair)]:
            raise CommandFailed("\n    ".join([f"{len(faults)} values are out of tolerance", *faults[:20]]))
        say(f"  {len(pairs)} cells match expected.json" + f"; not checked: {', '.join(left_out)}" * bool(left_out))

    def _reference(self) -> Reference:
        script = self.shared / "reference/evaluate.py"
        if self.rehearsal:
            say("  a stand-in takes the place of evaluate.py's evaluator")
            self.shell.environment["FORGE_REFERENCE"] = str(script)
            return Reference(BENCHMARKS / "measuring/stand_in.py", bool(self._clip))
        _require(*LIBRARIES, what="evaluate.py")
        return Reference(script, bool(self._clip))

    def _make(self, name: str) -> Path:
        recipe, out = _RECIPES[name], self.work / "datasets" / name
        if self.rehearsal:
            recipe = Recipe(recipe.kind, objects=1, faces=500, held_out=1)
        words = ["--kind", recipe.kind, "--objects", recipe.objects, "--faces", recipe.faces, "--seed", 1]
        script = self.shared / "reference/make_dataset.py"
        self._makers_shell.python(script, out, *words, "--held-out", recipe.held_out)
        return out

    def _dataset(self, name: str) -> Path:
        if self._datasets:
            # Nothing is timed while another dataset is still being made.
            if wait(self._datasets.values(), max(0, self.shell.deadline - time.monotonic())).not_done:
                raise CommandFailed("out of time: make_dataset.py is still running")
            return self._datasets[name].result()
        if name == "million" and not self.rehearsal:
            _require("embreex", what="make_dataset.py")
        say("  embreex is not installed, so the fixtures' smaller objects are used: NOT comparable with the targets")
        return self.shared / "fixtures" / _RECIPES[name].kind

    def _folder(self, name: str) -> Path:
        (self.work / name).mkdir(exist_ok=True)
        return self.work / name

    def _require_scores(self, part: str) -> Path:
        if not (db := self.work / part / "forge.db").exists():
            raise Skipped(f"it needs the registry of the part '{part}'")
        return db


def _require(*libraries: str, what: str = "it") -> None:
    if missing := [name for name in libraries if not find_spec(name)]:
        raise Skipped(f"{what} needs {', '.join(missing)}")
