"""How often `--place align` recovers a known pose, and how long it takes.

    python benchmarks/placement.py --scans DIR [--trials 200] [--seed 0] [--device cuda]

Each trial bends a scan, turns it at random, scales it by 0.3 to 3 and moves it. Its input views are four random
cameras, and every second trial hides up to half of each view. Results are judged with SciPy, not with our own code.
"""

import argparse
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from forgebench.evaluator.device import is_gpu, pick_device
from forgebench.evaluator.graphs import allow_graphs
from forgebench.evaluator.inputs.placing import PlacingInputs
from forgebench.evaluator.placement.run import place
from forgebench.evaluator.render.mesh import render_views
from forgebench.formats.dataset.rig import look_at
from forgebench.formats.image.photos import Photo
from forgebench.formats.mesh.model import Mesh
from forgebench.formats.mesh.read import read_mesh
from forgebench.jobs import Camera, PlaceJob, Source, View
from forgebench.protocols.protocol import Protocol

SIDE = 256
QUERIES = 25_000
RIGHT_SIDE_DEGREES = 30


@dataclass(frozen=True)
class Trial:
    gt: Mesh
    raw: Mesh
    truth: np.ndarray  # (4, 4), from `raw` to the GT frame
    views: tuple[View, ...]
    photos: dict[str, Photo]


def bent(mesh: Mesh, rng: np.random.Generator, amount: float) -> Mesh:
    """Move the surface by a smooth random field, `amount` along each axis (root mean square)."""
    frequencies, phases = rng.normal(0, 6, (3, 12)), rng.uniform(0, 2 * np.pi, 12)
    heights = rng.normal(0, amount / 6**0.5, (12, 3))
    return moved(mesh, lambda vertices: vertices + np.sin(vertices @ frequencies + phases) @ heights)


def moved(mesh: Mesh, move) -> Mesh:
    return Mesh(tuple(replace(part, vertices=move(part.vertices).astype(np.float32)) for part in mesh.parts))


def photograph(gt: Mesh, rng: np.random.Generator, hidden: float, device: str) -> tuple[Camera, Photo]:
    """A view from a random side, under uneven light, with the share `hidden` behind a straight edge."""
    eye = Rotation.from_euler("yz", [rng.uniform(-1, 0.5), rng.uniform(0, 2 * np.pi)]).apply([2.6, 0, 0])
    focal = SIDE / 2 / np.tan(np.radians(18))
    camera = Camera(focal, focal, SIDE / 2, SIDE / 2, look_at(eye, (0, 0, 0)), (SIDE, SIDE), (0, SIDE, 0, SIDE))
    rgba = render_views(gt, [camera], device)[0].cpu().numpy()
    light, edge = np.moveaxis(np.mgrid[:SIDE, :SIDE].T @ rng.normal(size=(2, 2)), 2, 0)
    rgba[..., :3] *= (0.6 + 0.4 * (light - light.min()) / np.ptp(light))[..., None] / rgba[..., 3:].clip(1e-6)
    rgba[edge < np.quantile(edge[rgba[..., 3] > 0], hidden)] = 0
    return camera, Photo((rgba.clip(0, 1) * 255).round().astype(np.uint8), True, "")


def make_trial(gt: Mesh, rng: np.random.Generator, deformation: float, occluded: bool, device: str) -> Trial:
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_quat(rng.normal(size=4)).as_matrix() * np.exp(rng.uniform(np.log(0.3), np.log(3)))
    pose[:3, 3] = rng.uniform(-2, 2, 3)
    raw = moved(bent(gt, rng, deformation), lambda vertices: trimesh.transform_points(vertices, pose))
    shots = {
        tag: photograph(gt, rng, rng.uniform(0, 0.5) * occluded, device)
        for tag in Protocol.named("fb150").preset.settings["4v"]
    }
    views = tuple(View(tag, camera) for tag, (camera, _) in shots.items())
    return Trial(gt, raw, np.linalg.inv(pose), views, {tag: photo for tag, (_, photo) in shots.items()})


def timed_placement(trial: Trial, tiebreak: str, device: str) -> tuple[np.ndarray, float]:
    job = PlaceJob("trial", Protocol(align_tiebreak=tiebreak), "align", Source("raw"), Source("gt"), trial.views)
    start = time.perf_counter()
    placed = place(job, PlacingInputs(trial.raw, trial.gt, trial.photos), device)
    return np.array(placed.transform), time.perf_counter() - start


def chamfer_ratio(trial: Trial, transform: np.ndarray) -> float:
    """`cd_l1` under `transform`, over that under the true pose, which has the true scale too."""
    raw, gt = (
        trimesh.sample.sample_surface(trimesh.Trimesh(*mesh.geometry(), process=False), 100_000, seed=seed)[0]
        for seed, mesh in enumerate((trial.raw, trial.gt))
    )
    tree = partial(KDTree, balanced_tree=False, compact_nodes=False)
    gt_tree, threads = tree(gt), torch.get_num_threads()
    ours, true = (
        gt_tree.query(points[:QUERIES], workers=threads)[0].mean()
        + tree(points).query(gt[:QUERIES], workers=threads)[0].mean()
        for points in (trimesh.transform_points(raw, pose) for pose in (transform, trial.truth))
    )
    return ours / true


def degrees_off(trial: Trial, transform: np.ndarray) -> float:
    error = (transform @ np.linalg.inv(trial.truth))[:3, :3]
    return np.degrees(Rotation.from_matrix(error / np.cbrt(np.linalg.det(error))).magnitude())


def run(scans: list[Path], tiebreak: str, measure, limit: float, label: str, args: argparse.Namespace) -> None:
    """Print how often `measure` is within `limit`, and the trials in which it is not."""
    print(f"align_tiebreak={tiebreak}, {len(scans)} scans")
    meshes = [read_mesh(path) for path in scans]
    errors, seconds = [], []
    for index in range(args.trials):
        lap, scan = divmod(index, len(scans))
        rng = np.random.default_rng([args.seed, index])
        trial = make_trial(meshes[scan], rng, args.deformation, (lap + scan) % 2 == 1, args.device)
        if lap == 0 and (scan == 0 or is_gpu(args.device)):
            timed_placement(trial, tiebreak, args.device)  # kernels compile on first use
        transform, took = timed_placement(trial, tiebreak, args.device)
        errors.append(measure(trial, transform))
        seconds.append(took)
        if errors[-1] > limit:
            print(f"  missed: trial {index}, {scans[scan].stem}, {errors[-1]:.3f}", flush=True)
    passed = sum(error <= limit for error in errors)
    rate = f"{passed}/{args.trials} = {passed / args.trials:.1%}"
    print(f"  {label}: {rate} (median {np.median(errors):.3f}, worst {max(errors):.3f})")
    print(f"  {np.mean(seconds):.3f} s an object", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scans", type=Path, required=True, help="a folder of textured .glb files of extent 1")
    parser.add_argument("--trials", type=int, default=200, help="for each of the two rates")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--deformation", type=float, default=0.006, help="root mean square along each axis")
    parser.add_argument("--device", default=pick_device())
    args = parser.parse_args()
    allow_graphs()
    scans = sorted(args.scans.glob("*.glb"))
    if not scans:
        parser.error(f"no .glb files in {args.scans}")
    print(f"seed {args.seed}, deformation {args.deformation}, on {args.device}")
    run(scans, "silhouette", chamfer_ratio, 1.1, "Chamfer within 10% of the true pose's", args)
    if symmetric := [path for path in scans if path.stem.endswith(("_can", "_box"))]:
        run(symmetric, "colour", degrees_off, RIGHT_SIDE_DEGREES, f"right side (within {RIGHT_SIDE_DEGREES}°)", args)


if __name__ == "__main__":
    main()
