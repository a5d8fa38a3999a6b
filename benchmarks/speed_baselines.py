"""What speed.py compares with: a plain GPU evaluator's script, and bare network passes on a CPU."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch

from forgebench.formats.image.photos import photo_size

_START_UP = "import runpy, sys, os; runpy.run_path(sys.argv[1])['Evaluator'](sys.argv[2] or None); os._exit(0)"


class ReferenceRun(NamedTuple):
    seconds: float
    line: str
    scores: dict


def reference_start_up(script: Path, untrained: bool) -> float:
    began = time.monotonic()
    subprocess.run([sys.executable, "-W", "ignore", "-c", _START_UP, script, "" if untrained else "openai"], check=True)
    return time.monotonic() - began


def reference_run(script: Path, data: Path, kind: str, untrained: bool, out: Path) -> ReferenceRun:
    command = [
        sys.executable,
        "-W",
        "ignore",
        script,
        data,
        "--kind",
        kind,
        "--meshes",
        data / "pred/close",
        "--out",
        out,
    ]
    run = subprocess.run(command + ["--untrained-clip"] * untrained, check=True, stdout=subprocess.PIPE, text=True)
    line = run.stdout.splitlines()[-1]
    return ReferenceRun(float(re.findall(r"(\d+) ms/object", line)[0]) / 1e3, line, json.loads(out.read_text()))


def largest_differences(ours: dict, theirs: dict, skip: set[str]) -> dict[str, float]:
    """Over every view and object of two `results.json`."""
    largest: dict[str, float] = {}
    for name, expected in theirs.items():
        rows = [(ours[name][block][tag], row) for block in ("iv", "nv") for tag, row in expected[block].items()]
        for got, row in [*rows, (ours[name]["geometry"], expected["geometry"])]:
            for metric in (metric for metric in got if metric not in skip):
                gap = 0 if got[metric] == row[metric] else abs(got[metric] - row[metric])
                largest[metric] = max(largest.get(metric, 0), gap)
    return largest


@torch.no_grad()
def plain_network_seconds(results: dict, data: Path) -> float:
    """For each of the objects that speed.py times: float32 LPIPS a pair at a time, and CLIP on all crops at once."""
    import lpips
    import open_clip

    distance = lpips.LPIPS(net="alex", pnet_rand=True, verbose=False)
    clip = open_clip.create_model("ViT-B-32-quickgelu").eval()
    seconds = []
    for name, scores in results.items():
        photos = [next(data.glob(f"*/inputs/{name}_{tag}.png"), None) for tag in (*scores["iv"], *scores["nv"])]
        sizes = [photo_size(photo) if photo else (512, 512) for photo in photos]
        pairs = [torch.rand(2, 1, 3, max(32, height), max(32, width)) for height, width in sizes]
        crops = torch.rand(2 * len(pairs), 3, 224, 224)
        began = time.perf_counter()
        for pair in pairs:
            distance(*pair, normalize=True)
        clip.encode_image(crops, normalize=True)
        seconds.append(time.perf_counter() - began)
    timed = seconds[-(-len(seconds) // 4) :] or seconds
    return sum(timed) / len(timed)
