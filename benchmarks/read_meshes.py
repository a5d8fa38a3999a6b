"""Time `read_mesh` on one surface saved in every format, beside trimesh.

    python benchmarks/read_meshes.py [--faces 1000000] [--texture 4096] [--no-trimesh]

"Longest stall" is the longest that another thread waited for the GIL during a read: scoring reads in background
threads while the main thread feeds the device.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from forgebench.formats.mesh.read import read_mesh


def write_meshes(folder: Path, face_count: int, texture_size: int) -> list[Path]:
    side = round((face_count / 2) ** 0.5) + 1
    uv = np.mgrid[0 : 1 : side * 1j, 0 : 1 : side * 1j].reshape(2, -1).T
    vertices = np.c_[uv - 0.5, 0.1 * np.sin(9 * uv).prod(axis=1)]
    cells = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = np.add(cells, [0, side, 1, 1, side, side + 1]).reshape(-1, 3)
    noise = np.random.default_rng(0).integers(0, 256, (texture_size // 16, texture_size // 16, 3), np.uint8)
    image = Image.fromarray(noise).resize((texture_size, texture_size), Image.Resampling.BICUBIC)
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=image)
    textured = trimesh.Trimesh(vertices, faces, visual=trimesh.visual.TextureVisuals(uv, material), process=False)
    painted = trimesh.Trimesh(vertices, faces, vertex_colors=np.c_[uv, uv[:, 0]], process=False)
    exports = {
        "webp.glb": partial(textured.export, extension_webp=True),
        "png.glb": textured.export,
        "painted.glb": painted.export,
        "textured.obj": textured.export,
        "binary.ply": painted.export,
        "ascii.ply": partial(painted.export, encoding="ascii"),
        "binary.stl": painted.export,
        "ascii.stl": partial(painted.export, file_type="stl_ascii"),
    }
    for name, export in exports.items():
        if not (folder / name).exists():
            export(folder / name)
    return [folder / name for name in exports]


def read_with_trimesh(path: Path) -> None:
    material = getattr(trimesh.load_mesh(path, process=False).visual, "material", None)
    np.asarray(getattr(material, "baseColorTexture", None) or getattr(material, "image", None))


def timed(read: Callable[[Path], object], path: Path) -> tuple[float, float]:
    """Seconds for the read, and the longest stall of this thread while it ran."""
    with ThreadPoolExecutor(1) as pool:
        start = last = time.perf_counter()
        reading, stall = pool.submit(read, path), 0.0
        while not reading.done():
            time.sleep(0.001)
            stall, last = max(stall, time.perf_counter() - last), time.perf_counter()
        reading.result()
    return last - start, stall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faces", type=int, default=1_000_000)
    parser.add_argument("--texture", type=int, default=4096)
    parser.add_argument("--folder", type=Path, help="keep the files here, and reuse any that it holds")
    parser.add_argument("--no-trimesh", action="store_true")
    args = parser.parse_args()
    print("| file | MB | read_mesh (s) | longest stall (ms) | trimesh (s) |\n|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as scratch:
        for path in write_meshes(args.folder or Path(scratch), args.faces, args.texture):
            seconds, stall = min(timed(read_mesh, path) for _ in range(3))
            theirs = "" if args.no_trimesh else f"{timed(read_with_trimesh, path)[0]:.2f}"
            print(f"| {path.name} | {path.stat().st_size / 1e6:.0f} | {seconds:.2f} | {stall * 1e3:.0f} | {theirs} |")


if __name__ == "__main__":
    main()
