"""Time the registry at the size of the FORGE3D paper and at a multiple of it.

    python benchmarks/registry_scale.py [--scale 1 10] [--folder DIR]

The three benchmarks, six methods and five columns make 7,200 object scorings. Every file exists, so that `status`
pays for looking at each, but photos are tiny and the scorer is trivial: what is timed is the registry alone.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from forgebench.jobs import Placed, PlaceJob, Provenance, Scores
from forgebench.protocols.loading import load_preset
from forgebench.registry.db.connection import open_registry
from forgebench.registry.queue.commands import queue_work
from forgebench.registry.queue.leases import LeaseHolder
from forgebench.workflows.study.add import add_study

METHODS = ("forge3d", "reconviagen", "amodal3r", "hunyuan3d-2mv", "pixal3d", "cupid")
HELDOUT_TAGS = tuple(f"cam{index:02d}" for index in range(19))
IDENTITY = tuple(map(tuple, np.eye(4).tolist()))


def write_study(root, scale):
    """Views are hard links to an object's first photo and camera, which keeps the writing quick."""
    lines = []
    for name in ("fb150", "omni300", "toys300"):
        preset = load_preset(name)
        benchmark = preset.published
        exp, objects = root / name, [f"{name}_{index:05d}" for index in range(round(benchmark.objects * scale))]
        tags = preset.input_tags + {"fb150": HELDOUT_TAGS, "omni300": preset.photos.saved, "toys300": ()}[name]
        cells = [exp / setting / method for setting in benchmark.settings for method in METHODS]
        for folder in [exp / "inputs", exp / "renders", exp / "gt", *cells]:
            folder.mkdir(parents=True)
        for obj in objects:
            photo, camera = exp / "inputs" / f"{obj}_front.png", exp / "renders" / f"{obj}_front.npz"
            Image.new("RGBA", (24, 24), (9, 9, 9, 255)).save(photo)
            np.savez(camera, fx=30, fy=30, cx=12, cy=12, c2w_cv=np.eye(4), bbox=[0, 24, 0, 24], res=24)
            for tag in tags[1:]:
                os.link(photo, photo.with_stem(f"{obj}_{tag}"))
                os.link(camera, camera.with_stem(f"{obj}_{tag}"))
            for folder in [exp / "gt", *cells]:
                (folder / f"{obj}.glb").write_text(f"{folder.name} {obj}")
        lines += [f"[datasets.{name}]", f'exp = "{name}"', f'gt = "{name}/gt/{{obj}}.glb"']
        if name == "fb150":
            index = {obj: [{"tag": tag, "vis": 0.8} for tag in HELDOUT_TAGS] for obj in objects}
            (root / "index.json").write_text(json.dumps(index))
            lines.append('heldout_index = "index.json"')
        lines += ["[[cells]]", f'dataset = "{name}"', f"setting = {list(benchmark.settings)}"]
        lines += [f"method = {list(METHODS)}", 'meshes = "{dataset}/{setting}/{method}"']
    (root / "forge.toml").write_text("\n".join(lines))
    return root / "forge.toml"


def trivial_outcome(job, random):
    if isinstance(job, PlaceJob):
        return Placed(IDENTITY)
    value = random.random()
    values = dict.fromkeys(job.protocol.metrics, value)
    return Scores(dict.fromkeys([view.tag for view in job.views], values), values)


def score_all(path, batch=32):
    """Returns the object results and the placements written."""
    random = np.random.default_rng(0)
    with open_registry(path, "write") as registry, LeaseHolder(registry) as worker:
        for protocol in queue_work(registry):
            worker.accept(protocol, Provenance("0" * 64, {}, {}, "benchmark", "none"))
        claims = []
        while claims := worker.exchange([(claim, trivial_outcome(claim.job, random)) for claim in claims], batch):
            pass
        return worker.verdicts["scored"], worker.verdicts["placed"]


def synthetic_registry(root, scale=1.0, scored=True):
    """A registry of the paper's shape, for other benchmarks to use."""
    with open_registry(root / "forge.db", "create") as registry:
        add_study(registry, write_study(root, scale))
    if scored:
        score_all(root / "forge.db")
    return root / "forge.db"


def seconds(*arguments, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return min(times)


def measure(root, scale):
    study, path = write_study(root, scale), root / "forge.db"
    forge = ("-m", "forgebench", "--db", path)
    print(f"\nscale {scale:g}")
    for label in ("add study", "add study, repeated"):
        print(f"  {label:24} {seconds(*forge, 'add', 'study', study):7.2f} s")
    start = time.perf_counter()
    n_scored, n_placed = score_all(path)
    rate = (n_scored + n_placed) / (time.perf_counter() - start)
    print(f"  {n_scored:,} scorings and {n_placed:,} placements: {rate:,.0f} results/s in batches of 32")
    with open_registry(path) as registry, registry.reading() as db:
        (n_values,) = db.execute("SELECT count(*) FROM result_value").fetchone()
    print(f"  {n_values:,} values, {path.stat().st_size / 1e6:.0f} MB")
    baseline = seconds("-c", "import sqlmodel, typer, rich.table", repeats=5)
    print(f"  {'import baseline':24} {baseline:7.2f} s")
    for command in (["--help"], ["status"], ["table", "toys300", "4v"], ["table", "fb150", "4v"]):
        took = seconds(*forge, *command, repeats=5)
        print(f"  {' '.join(command):24} {took:7.2f} s  {took / baseline:4.1f}× the baseline")
    print(f"  {'backup':24} {seconds(*forge, 'backup', root / 'copy.db'):7.2f} s")
    for label in ("merge into an empty one", "merge, repeated"):
        print(f"  {label:24} {seconds('-m', 'forgebench', '--db', root / 'merged.db', 'merge', path):7.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--folder", type=Path, help="where the files go, which decides the file system that is timed")
    options = parser.parse_args()
    for each in options.scale:
        with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
            measure(Path(scratch), each)
