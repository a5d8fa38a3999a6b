"""The plain nvdiffrast + pytorch3d evaluator, `evaluate.py`, and comparisons with its scores."""

import json
import re
import tempfile
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from measuring.shell import Shell

LIBRARIES = ("nvdiffrast", "pytorch3d", "torchmetrics")
_START_UP = "import runpy, sys, os; runpy.run_path(sys.argv[1])['Evaluator'](sys.argv[2] or None); os._exit(0)"


@dataclass(frozen=True)
class ReferenceRun:
    seconds: float  # for each object
    summary: str
    scores: dict


@dataclass(frozen=True)
class Reference:
    script: Path
    untrained_clip: bool

    def run(self, shell: Shell, data: Path, kind: str, method: str = "close") -> ReferenceRun:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "scores.json")
            words = [data, "--kind", kind, "--meshes", data / "pred" / method, "--out", out]
            words += ["--untrained-clip"] * self.untrained_clip
            summary = shell.python("-W", "ignore", self.script, *words).splitlines()[-1]
            milliseconds = float(re.findall(r"(\d+) ms/object", summary)[0])
            return ReferenceRun(milliseconds / 1e3, summary, json.loads(out.read_text()))

    def start_up_seconds(self, shell: Shell) -> float:
        began = time.monotonic()
        shell.python("-W", "ignore", "-c", _START_UP, self.script, "" if self.untrained_clip else "openai")
        return time.monotonic() - began


def without(results: dict, metrics: Collection[str]) -> dict:
    """Copy a `results.json`, or any part of one, leaving out these metrics."""
    kept = {key: value for key, value in results.items() if key not in metrics}
    return {key: without(value, metrics) if isinstance(value, dict) else value for key, value in kept.items()}


def largest_differences(pairs: Collection[tuple[dict, dict]]) -> str:
    """Describe each metric's largest difference over every view and object of pairs of `results.json`."""
    largest: dict[str, float] = {}
    for ours, theirs in pairs:
        for got, expected in _rows(ours, theirs):
            for metric in (metric for metric in expected if metric in got):
                a, b = float(got[metric]), float(expected[metric])
                largest[metric] = max(largest.get(metric, 0), 0 if a == b else abs(a - b))
    return ", ".join(f"{metric} {gap:.2g}" for metric, gap in largest.items()) or "nothing to compare"


def _rows(ours: dict, theirs: dict) -> Iterator[tuple[dict, dict]]:
    for name, expected in theirs.items():
        for block in ("iv", "nv"):
            yield from ((ours[name].get(block, {}).get(tag, {}), row) for tag, row in expected[block].items())
        yield ours[name].get("geometry") or {}, expected["geometry"]
