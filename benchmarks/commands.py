"""Time every command as users call it, on small and large inputs, with its peak memory.

python benchmarks/commands.py registry [--scale 1 10]             what reads and writes only the registry
python benchmarks/commands.py paper [--objects 10 1000]           `forge eval` again, seeds, plots and a whole export
python benchmarks/commands.py meshes --scans DIR [--objects 3 30]  what reads meshes and photos, on the CPU
python benchmarks/commands.py start_up --scans DIR                 `forge score` on geometry, beside torch's import
python benchmarks/commands.py scene --scene DIR [--views 4 40]     `forge audit`, on copies of a scene's views
python benchmarks/commands.py memory [--objects 2000]              one worker's memory over many small objects
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, product
from pathlib import Path

import psutil
import registry_scale
import trimesh
from PIL import Image

import forgebench
from forgebench.protocols.protocol import Protocol
from forgebench.workflows.claim import claim
from forgebench.workflows.eval.run import register

# In a process of its own, since torch in this one would count towards every later command's memory.
TIME_SCORER = """
import sys, timeit, forgebench
scorer = forgebench.Scorer(cpu=True)
print(f"  Python: Scorer.score     {timeit.timeit(lambda: scorer.score(*sys.argv[1:]), number=1):7.2f} s")
"""


def forge(root: Path, *words: object, label: str = "") -> None:
    began = time.perf_counter()
    command = [sys.executable, "-m", "forgebench", "--db", "forge.db", *map(str, words)]
    with tempfile.TemporaryFile("w+") as log:
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=root, stdout=log, stderr=log).pid, 0)
        log.seek(0)
        assert status == 0, log.read()
    show(label or words[0], began, usage.ru_utime + usage.ru_stime, f" {usage.ru_maxrss / 1024:6.0f} MB")


def call(label: str, function, *arguments, **keywords) -> None:
    began, cpu_began = time.perf_counter(), time.process_time()
    function(*arguments, **keywords)
    show(f"Python: {label}", began, time.process_time() - cpu_began)


def show(label: object, began: float, cpu_seconds: float, more: str = "") -> None:
    print(f"  {label:24} {time.perf_counter() - began:7.2f} s, CPU {cpu_seconds:6.2f} s{more}", flush=True)


def registry(root: Path, scale: float, options: argparse.Namespace) -> None:
    registry_scale.measure(root, scale)
    cell = "toys300", "4v"
    forge(root, "table", *cell, "--ci", label="table --ci")
    forge(root, "compare", *cell, "cupid", "pixal3d")
    forge(root, "export", *cell, "cupid", "--out", "export")
    forge(root, "import", *cell, "cupid", "export/results.json", "--evaluator", "other")
    forge(root, "report", "--out", "site", "--pictures", 0, label="report, no pictures")
    with forgebench.open_registry(root / "forge.db") as results:
        call("status", results.status)
        call("table", results.table, *cell)
        call("views", results.views, *cell, "cupid")
        call("compare", results.compare, *cell, "cupid", "pixal3d")


def paper(root: Path, count: int, options: argparse.Namespace) -> None:
    """The scorer is trivial and the meshes are a few bytes, so the registry and the reports alone are timed."""
    print(f"\n{count} objects, 3 steps × 2 seeds")
    gt, cell = root / "gso/{obj}/meshes/model.obj", ("gso", "default")
    methods = {
        f"ours:seed={seed},step={step}": root / f"{step}/{seed}/{{obj}}/mesh.obj"
        for step, seed in product((1000, 2000, 4000), (0, 1))
    }
    for pattern, number in product([gt, *methods.values()], range(count)):
        path = Path(str(pattern).replace("{obj}", f"o{number}"))
        path.parent.mkdir(parents=True)
        path.write_text(f"# {path}\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    failed = next(iter(methods))
    Path(str(methods[failed]).replace("{obj}", "o0")).unlink()
    call("register", register, root / "forge.db", gt, methods, Protocol.named("general"), None, None, None, str)
    forge(root, "fail", *cell, failed, "o0", "--reason", "crashed")
    registry_scale.score_all(root / "forge.db")
    forge(root, "eval", "--gt", gt, *(f"{name}={path}" for name, path in methods.items()), label="eval, nothing new")
    forge(root, "table", *cell)
    forge(root, "table", *cell, "--over", "seed", label="table --over")
    forge(root, "compare", *cell, "ours:step=1000", "ours:step=4000", label="compare, over seeds")
    forge(root, "plot", *cell, "--x", "step", "--metrics", "nv_lpips,cd_l1", "--out", "plot.pdf")
    forge(root, "export", "--out", "export", label="export --out")
    forge(root, "add", "dataset", "again", "--gt", gt, "--expect", "export/gso.lock.json", label="add dataset --expect")
    call("evaluate", forgebench.evaluate, gt, methods, db=root / "forge.db")
    with forgebench.open_registry(root / "forge.db") as results:
        call("table, over", results.table, *cell, over="seed")
        call("cells", results.cells)
        call("objects", results.objects)


def meshes(root: Path, count: int, options: argparse.Namespace) -> None:
    print(f"\n{count} objects")
    (root / "scans").mkdir()
    (root / "preds").mkdir()
    for number, scan in zip(range(count), cycle(sorted(options.scans.glob("*.glb")))):
        (root / f"scans/object{number}.glb").symlink_to(scan.resolve())
        # A prediction with its GT's bytes would be held.
        trimesh.load_mesh(scan).apply_scale(2).export(root / f"preds/object{number}.glb")
    forge(root, "prepare", "scans", "--out", "made")
    forge(root, "add", "dataset", "d", "--exp", "made/exp", "--protocol", "toys300", "--set", "metrics=geometry")
    forge(root, "check", "d")
    forge(root, "add", "meshes", "d", "4v", "m", "preds", "--place", "align", label="add meshes")
    forge(root, "claim", "--cpu", label="claim: align, geometry")
    forge(root, "report", "--out", "site", label="report, geometry pictures")
    forge(root, "figure", "d", "4v", "--out", "figure.pdf", "--cpu")
    forge(root, "export", "--out", "export", "--meshes", label="export --meshes")
    if count == options.objects[0]:
        pair = root / "scans/object0.glb", root / "made/exp/gt/object0/canon.glb"
        forge(root, "score", *pair, "--cpu")
        subprocess.run([sys.executable, "-c", TIME_SCORER, *pair], check=True)


def start_up(root: Path, runs: int, options: argparse.Namespace) -> None:
    """Take turns, and keep each command's best run, so that a busy moment counts against neither."""
    gt = sorted(options.scans.resolve().glob("*.glb"))[0]
    trimesh.load_mesh(gt).subdivide().apply_scale(1.02).export(root / "pred.glb")
    commands = {
        "import torch": ["-c", "import torch"],
        "score, geometry": ["-m", "forgebench", "score", "pred.glb", gt, "--set", "metrics=geometry", "--cpu"],
    }
    times: dict[str, list[tuple[float, float]]] = {label: [] for label in commands}
    for label, words in [*commands.items()] * runs:
        began, cpu_began = time.perf_counter(), sum(os.times()[2:4])
        subprocess.run([sys.executable, *words], cwd=root, check=True, capture_output=True)
        times[label].append((time.perf_counter() - began, sum(os.times()[2:4]) - cpu_began))
    for label, found in times.items():
        print("  {:24} {:7.2f} s; CPU time {:.2f} s".format(label, *map(min, zip(*found, strict=True))))


def scene(root: Path, count: int, options: argparse.Namespace) -> None:
    print(f"\n{count} views")
    transforms = json.loads((options.scene / "transforms_test.json").read_text())
    frames = []
    for folder in ("scene", "renders"):
        (root / folder).mkdir()
    for number, frame in zip(range(count), cycle(transforms["frames"])):
        photo = Image.open(options.scene / f"{frame['file_path']}.png")
        photo.save(root / f"scene/r_{number}.png")
        photo.rotate(0.5, Image.Resampling.BILINEAR).save(root / f"renders/r_{number}.png")
        frames.append(frame | {"file_path": f"r_{number}"})
    (root / "scene/transforms_test.json").write_text(json.dumps(transforms | {"frames": frames}))
    forge(root, "audit", "scene", "renders", "--from", "legacy_splat", "--to", "brush", "--cpu")


def memory(root: Path, count: int, options: argparse.Namespace) -> None:
    (root / "scans").mkdir()
    for number in range(count):
        trimesh.creation.icosphere(1).apply_scale((1, 0.9, 0.3 + 0.6 * number / count)).export(
            root / f"scans/o{number}.glb"
        )
    forge(root, "prepare", "scans", "--out", "made", "--res", 64)
    overrides = "--set", "nv_set=saved", "--set", f"metrics={options.metrics}"
    forge(root, "add", "dataset", "d", "--exp", "made/exp", "--protocol", "toys300", *overrides)
    forge(root, "add", "meshes", "d", "1v", "gt", "--pred-is-gt", label="add meshes")
    resident = {}

    def sample(progress) -> None:
        if progress.left and progress.scored:
            everyone = [psutil.Process(), *psutil.Process().children()]
            resident[progress.scored * 10 // count] = sum(process.memory_info().rss for process in everyone)

    claim(root / "forge.db", cpu=True, on_progress=sample)
    print("  MB at the end of each tenth of the objects:", *(size >> 20 for size in resident.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {part.__name__: part for part in (registry, paper, meshes, start_up, scene, memory)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--scale", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--objects", type=int, nargs="+")
    parser.add_argument("--views", type=int, nargs="+", default=[4, 40])
    parser.add_argument("--scans", type=Path)
    parser.add_argument("--scene", type=Path)
    parser.add_argument("--metrics", default="lpips,ssim,psnr", help="for `memory`")
    options = parser.parse_args()
    options.objects = options.objects or {"memory": [2000], "paper": [10, 1000]}.get(options.part, [3, 30])
    for size in {"registry": options.scale, "scene": options.views, "start_up": [5]}.get(options.part, options.objects):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["FORGE_CACHE"] = str(Path(scratch, "cache"))
            parts[options.part](Path(scratch), size, options)


if __name__ == "__main__":
    main()
