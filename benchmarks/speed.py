"""Time the whole of `forge claim`, from files on disk to committed rows, beside a plain evaluator.

    python benchmarks/speed.py DATA --kind fb [--copies 8] [--methods 6] [--reference evaluate.py]

DATA has the layout of the test fixtures: exp/, pred/close/ and, for fb, heldout/ with heldout_index.json.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from speed_baselines import largest_differences, plain_network_seconds, reference_run, reference_start_up
from speed_worker import MEASUREMENTS, measured_evaluator, stage_milliseconds, use_untrained_clip

from forgebench.registry.db.connection import open_registry
from forgebench.registry.state.cells import cell_states
from forgebench.registry.state.history import score_jobs
from forgebench.registry.state.results import view_results
from forgebench.workflows.claim import claim

PROTOCOLS = {"fb": "fb150", "omni": "omni300", "toys": "toys300"}


def register(args: argparse.Namespace, work: Path) -> None:
    """Each copy of an object, and each method, has its own mesh bytes, so that none can reuse another's work."""
    names = sorted(path.stem for path in (args.data / "pred/close").glob("*.glb"))
    copies = {f"{copy:02d}-{name}": name for copy in range(args.copies) for name in names}
    for number, (copy, name) in enumerate(copies.items()):
        for path in [*args.data.glob(f"*/*/{name}_*"), args.data / f"exp/gt/{name}/canon.glb"]:
            link = work / str(path.relative_to(args.data)).replace(name, copy)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.resolve())
        mesh = (args.data / f"pred/close/{name}.glb").read_bytes()
        for method in range(args.methods):
            (work / f"m{method}").mkdir(exist_ok=True)
            (work / f"m{method}/{copy}.glb").write_bytes(mesh.replace(b"trimesh", b"%02d%05d" % (method, number), 1))
    dataset = ["dataset", "bench", "--exp", "exp", "--protocol", PROTOCOLS[args.kind]]
    dataset += [word for setting in args.set for word in ("--set", setting)]
    if args.kind == "fb":
        index = json.loads((args.data / "heldout_index.json").read_text())
        (work / "index.json").write_text(json.dumps({copy: index[name] for copy, name in copies.items()}))
        dataset += ["--heldout-root", "heldout", "--heldout-index", "index.json"]
    for words in [dataset, *(["meshes", "bench", "4v", f"m{n}", f"m{n}"] for n in range(args.methods))]:
        command = [sys.executable, "-m", "forgebench", "--db", "forge.db", "add", *words]
        subprocess.run(command, cwd=work, check=True, capture_output=True)


def time_claim(db: Path, cpu: bool) -> tuple[float, float, int]:
    """Seconds to the first claim; seconds for each further object, once a quarter are done; objects scored."""
    began, reached = time.monotonic(), {}
    last = claim(
        db,
        cpu=cpu,
        make_evaluator=measured_evaluator,
        on_progress=lambda now: reached.setdefault(now.scored, now.seconds),
    )
    assert not last.failed, "some objects failed"
    running = min(count for count in reached if count >= last.scored / 4)
    each = (reached[last.scored] - reached[running]) / (last.scored - running)
    return time.monotonic() - began - last.seconds, each, last.scored


def measure(args: argparse.Namespace, work: Path) -> None:
    register(args, work)
    os.environ[MEASUREMENTS] = str(work / "worker.json")
    if args.untrained_clip:
        use_untrained_clip(args.data.resolve().parent / "untrained-weights")
    start_up, each, scored = time_claim(work / "forge.db", args.cpu)
    worker = json.loads((work / "worker.json").read_text())
    label = ", CLIP untrained" * args.untrained_clip
    print(f"{args.kind} on {worker['hardware']}: {scored} scorings, {args.methods} method(s){label}")
    print(f"  forge claim: {each * 1e3:.1f} ms an object, start-up {start_up:.1f} s, peak memory {worker['memory']}")
    with open_registry(work / "forge.db") as registry:
        states = cell_states(registry)
        names = states[0].scored[: len(states[0].scored) // args.copies]
        jobs = [job for state in states for job in score_jobs(registry, state, names[: args.profiled]).values()]
        ours = {name.partition("-")[2]: rows for name, rows in view_results(registry, states[0], names).items()}
    if jobs:
        stages = stage_milliseconds(jobs, worker["device"])
        print("  ms by stage:", ", ".join(f"{name} {value:.1f}" for name, value in stages.items()))
    if args.cpu:
        plain = plain_network_seconds(ours, args.data)
        print(
            f"  plain LPIPS and CLIP passes: {plain * 1e3:.0f} ms an object; forge claim takes {each / plain:.2f}× that"
        )
    if args.reference:
        theirs = reference_run(args.reference, args.data, args.kind, args.untrained_clip, work / "reference.json")
        print(f"  reference: {theirs.line}")
        if args.start_up:
            print(f"  reference start-up: {reference_start_up(args.reference, args.untrained_clip):.1f} s")
        print(f"  ratio: {theirs.seconds / each:.1f}×")
        differences = largest_differences(ours, theirs.scores, skip={"clip"} if args.untrained_clip else set())
        print("  largest differences:", ", ".join(f"{name} {value:.2g}" for name, value in differences.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--kind", choices=PROTOCOLS, required=True)
    parser.add_argument("--copies", type=int, default=1, help="score each object under this many names")
    parser.add_argument("--methods", type=int, default=1)
    parser.add_argument("--profiled", type=int, default=8, help="objects in the pass that times each stage")
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--reference", type=Path, help="the nvdiffrast + pytorch3d evaluator's script")
    parser.add_argument("--untrained-clip", action="store_true", help="for timing where the weights cannot be had")
    parser.add_argument("--start-up", action="store_true", help="time the reference's start-up too")
    args = parser.parse_args()
    # The registry is thrown away, so no untrained score outlives the run.
    with tempfile.TemporaryDirectory() as work:
        measure(args, Path(work))


if __name__ == "__main__":
    main()
