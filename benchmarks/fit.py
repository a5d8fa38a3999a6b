"""How often `--place fit` ends within 0.05 of the true pose's F@0.01, and how long it takes.

    python -m benchmarks.fit --scans DIR [--pairs DIR] [--trials 200] [--seed 0] [--device cuda]

A trial takes a scan that is bent a little, or a generator's real output, and spoils it with floaters, a ground plane,
a missing third, or two of those. It then turns it at random, scales it by 0.01 to 1,000 and moves it. Every second
scan loses its colours. Results are judged with trimesh and SciPy, not with our own code.
"""

import argparse
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from benchmarks.placement import bent, moved
from forgebench.evaluator.device import pick_device
from forgebench.evaluator.graphs import allow_graphs
from forgebench.evaluator.inputs.placing import PlacingInputs
from forgebench.evaluator.placement.run import place
from forgebench.formats.mesh.model import Mesh, Part
from forgebench.formats.mesh.read import read_mesh
from forgebench.jobs import PlaceJob, Source
from forgebench.protocols.protocol import Protocol

ALLOWED_LOSS = 0.05
POINTS, QUERIES = 100_000, 20_000


def with_part(mesh: Mesh, extra: trimesh.Trimesh) -> Mesh:
    return Mesh((*mesh.parts, Part(np.float32(extra.vertices), np.int32(extra.faces))))


def floaters(mesh: Mesh, rng: np.random.Generator) -> Mesh:
    """Add up to six balls, from specks to a fifth of the object across, up to ten sizes away."""
    for _ in range(rng.integers(1, 7)):
        ball = trimesh.creation.icosphere(1, np.exp(rng.uniform(np.log(0.005), np.log(0.1))))
        place = Rotation.random(rng=rng).apply([np.exp(rng.uniform(np.log(0.6), np.log(10))), 0, 0])
        mesh = with_part(mesh, ball.apply_translation(place))
    return mesh


def ground(mesh: Mesh, rng: np.random.Generator) -> Mesh:
    """Stand the object, on any of its six sides, on a sheet or a slab that is 1 to 1.5 times its size."""
    up, side = rng.integers(3), rng.choice([-1, 1])
    sizes = np.full(3, rng.uniform(1, 1.5))
    sizes[up] = 0.02
    slab = trimesh.creation.box(sizes)
    if rng.random() < 0.7:
        slab.update_faces(slab.face_normals[:, up] * side > 0.5)
        slab.remove_unreferenced_vertices()
    centre = rng.uniform(-0.1, 0.1, 3)
    centre[up] = side * ((side * mesh.geometry()[0][:, up]).min() - 0.01)
    return with_part(mesh, slab.apply_translation(centre))


def missing_third(mesh: Mesh, rng: np.random.Generator) -> Mesh:
    """Cut off a third of the area, across one of the axes or across any direction."""
    across = Rotation.random(rng=rng).apply([1, 0, 0]) if rng.random() < 0.5 else np.eye(3)[rng.integers(3)]
    across = across * rng.choice([-1, 1])
    limit = np.quantile(sampled(mesh, 0, 5000) @ across, 2 / 3)
    kept = [replace(part, faces=part.faces[part.vertices[part.faces].mean(1) @ across < limit]) for part in mesh.parts]
    return Mesh(tuple(part for part in kept if len(part.faces)))


FAULTS = [
    (),
    (floaters,),
    (ground,),
    (missing_third,),
    (ground, floaters),
    (missing_third, floaters),
    (missing_third, ground),
]


def sampled(mesh: Mesh, seed: int, count: int = POINTS) -> np.ndarray:
    return trimesh.sample.sample_surface(trimesh.Trimesh(*mesh.geometry(), process=False), count, seed=seed)[0]


def f_score(points: np.ndarray, gt: np.ndarray) -> float:
    precision, recall = (
        np.isfinite(KDTree(b, balanced_tree=False).query(a[:QUERIES], distance_upper_bound=0.01)[0]).mean()
        for a, b in ((points, gt), (gt, points))
    )
    return 2 * precision * recall / max(precision + recall, 1e-12)


def real_pair(folder: Path) -> tuple[Mesh, Mesh]:
    """Read a prediction and its GT, and give both the GT's unit box."""
    pair = read_mesh(folder / "pred.ply"), read_mesh(folder / "gt.ply")
    low, high = trimesh.PointCloud(pair[1].geometry()[0]).bounds
    pred, gt = (moved(mesh, lambda vertices: (vertices - (low + high) / 2) / (high - low).max()) for mesh in pair)
    return pred, gt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scans", type=Path, required=True, help="a folder of textured .glb files of extent 1")
    parser.add_argument("--pairs", type=Path, help="a folder of NAME/pred.ply and NAME/gt.ply, each pair in one frame")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--only", type=int, nargs="+", help="run these trials alone")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--deformation", type=float, default=0.006, help="the most, as in placement.py")
    parser.add_argument("--device", default=pick_device())
    args = parser.parse_args()
    allow_graphs()
    objects = [(path.stem, None, read_mesh(path)) for path in sorted(args.scans.glob("*.glb"))]
    folders = sorted(path.parent for path in args.pairs.glob("*/pred.ply")) if args.pairs else []
    objects += [(folder.name, *real_pair(folder)) for folder in folders]
    job = PlaceJob("trial", Protocol(), "fit", Source("raw"), Source("gt"), ())
    losses, seconds, remarks = [], [], Counter()
    for index in args.only or range(args.trials):
        rng = np.random.default_rng([args.seed, index])
        (name, mesh, gt), faults = objects[index % len(objects)], FAULTS[index % len(FAULTS)]
        mesh = mesh or bent(gt, rng, rng.uniform(0, args.deformation))
        for fault in faults:
            mesh = fault(mesh, rng)
        mesh = Mesh((Part(*mesh.geometry()),)) if index % 2 else mesh
        pose, scale = np.eye(4), np.exp(rng.uniform(np.log(0.01), np.log(1000)))
        pose[:3] = scale * np.column_stack([Rotation.random(rng=rng).as_matrix(), rng.uniform(-2, 2, 3)])
        raw = moved(mesh, lambda vertices, pose=pose: trimesh.transform_points(vertices, pose))
        start = time.process_time() if args.device == "cpu" else time.perf_counter()
        placed = place(job, PlacingInputs(raw, gt), args.device)
        seconds.append((time.process_time() if args.device == "cpu" else time.perf_counter()) - start)
        points, gt_points, error = sampled(mesh, 1), sampled(gt, 2), placed.transform @ pose
        true, ours = f_score(points, gt_points), f_score(trimesh.transform_points(points, error), gt_points)
        losses.append(true - ours)
        remarks.update(placed.flags.keys())
        if losses[-1] > ALLOWED_LOSS or args.only or placed.flags.keys() - {"ambiguous_pose"}:
            size = np.cbrt(np.linalg.det(error))
            degrees = np.degrees(Rotation.from_matrix(error[:3, :3] / size).magnitude())
            what = " ".join([name, *(fault.__name__ for fault in faults)])
            found = f"F {ours:.3f} for {true:.3f}, {degrees:.0f}° off, {size:.2f} times the size"
            print(f"  trial {index}, {what}: {found}", *placed.flags, "MISSED" * bool(losses[-1] > ALLOWED_LOSS))
    passed = sum(loss <= ALLOWED_LOSS for loss in losses)
    print(
        f"within {ALLOWED_LOSS}: {passed}/{len(losses)} (median loss {np.median(losses):.3f}, worst {max(losses):.3f})"
    )
    print(f"remarks: {dict(remarks)}; {np.median(seconds):.2f} s an object (median), {max(seconds):.2f} s at most")


if __name__ == "__main__":
    main()
