"""Time inputs that defeat the usual data structures, beside an ordinary object. The target is 3× its time.

    python benchmarks/hard_inputs.py ../shared/scans/spot.glb [--seed 0] [--set metrics=geometry] [--only ball far]

Each is scored by `Scorer` on the CPU, under the default protocol.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import trimesh

from forgebench.workflows.score import Scorer

_SPLATS = 10_000


def write_splats(path: Path, rng: np.random.Generator, size: float, opacity: float) -> Path:
    """Fill the GT's box with splats whose standard deviations are about `size` times its side."""
    columns = {
        ("x", "y", "z"): rng.uniform(-0.5, 0.5, (_SPLATS, 3)),
        ("f_dc_0", "f_dc_1", "f_dc_2"): rng.normal(size=(_SPLATS, 3)),
        ("opacity",): np.full((_SPLATS, 1), np.log(opacity / (1 - opacity))),
        ("scale_0", "scale_1", "scale_2"): np.log(size * rng.uniform(0.5, 1.5, (_SPLATS, 3))),
        ("rot_0", "rot_1", "rot_2", "rot_3"): rng.normal(size=(_SPLATS, 4)),
    }
    properties = "".join(f"property float {name}\n" for names in columns for name in names)
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {_SPLATS}\n{properties}end_header\n"
    path.write_bytes(header.encode() + np.hstack(list(columns.values())).astype("<f4").tobytes())
    return path


def predictions(gt: trimesh.Trimesh, folder: Path, rng: np.random.Generator) -> dict[str, Path]:
    away = rng.normal(size=3)
    meshes = {
        "ordinary": gt.copy().apply_scale(1.02).apply_translation(rng.normal(0, 0.005, 3)),
        "ball": trimesh.creation.icosphere(6, 50 * gt.extents.max()),
        "speck": gt.copy().apply_scale(0.01),
        "far": gt.copy().apply_translation(30 * away / np.linalg.norm(away)),
    }
    for name, mesh in meshes.items():
        mesh.export(folder / f"{name}.glb")
    splats = {"huge-splats": (1.0, 0.5), "faint-huge-splats": (1.0, 0.05), "large-splats": (0.15, 0.5)}
    return {name: folder / f"{name}.glb" for name in meshes} | {
        name: write_splats(folder / f"{name}.ply", rng, *recipe) for name, recipe in splats.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gt", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the inputs to time beside the ordinary one")
    args = parser.parse_args()
    os.environ["FORGE_CACHE_GB"] = "0"  # Every input then pays for the GT's embeddings, as the first must.
    scorer, seconds, cpu = Scorer(args.set, cpu=True), {}, {}
    with tempfile.TemporaryDirectory() as work:
        files = predictions(trimesh.load_mesh(args.gt), Path(work), np.random.default_rng(args.seed))
        if unknown := set(args.only or ()) - files.keys():
            sys.exit(f"no input is named {', '.join(unknown)}; choose from {', '.join(files)}")
        Scorer(["metrics=geometry"], cpu=True).score(files["ordinary"], args.gt)  # A first call is slower.
        for name in ["ordinary", *(args.only or list(files)[1:])]:
            if files[name].suffix == ".glb" or scorer.protocol.view_metrics:
                began, cpu_began = time.perf_counter(), time.process_time()
                scorer.score(files[name], args.gt)
                seconds[name], cpu[name] = time.perf_counter() - began, time.process_time() - cpu_began
                wall, work_done = (
                    f"{each[name]:.2f} s ({each[name] / each['ordinary']:.1f}×)" for each in (seconds, cpu)
                )
                print(f"{name}: {wall}; CPU time {work_done}", flush=True)


if __name__ == "__main__":
    main()
