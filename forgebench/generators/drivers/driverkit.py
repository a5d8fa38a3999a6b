"""What drivers share: their arguments, the input views and the loop over objects.

Needs Python 3.8, NumPy and Pillow, and nothing of forgebench, since each model has its own environment.
"""

from __future__ import annotations

import argparse
import gc
import json
import os
import random
import sys
import time
import traceback
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Callable

import numpy as np
from PIL import Image

SOLID_ALPHA = 204  # the models find an object's box at alpha > 0.8
FAILURES_IN_A_ROW = 5  # of the model; the environment is then the likely cause, and each reload takes minutes


@dataclass
class InputView:
    tag: str
    path: Path
    image: Image.Image  # RGBA; alpha is the visible mask
    intrinsics: np.ndarray  # (3, 3), into `image`, whose pixel (i, j) has its centre at (j + 0.5, i + 0.5)
    c2w: np.ndarray  # (4, 4) in the GT frame: x right, y down, z forward
    frame_width: int  # of the frame that `image` was cut from
    frame_fov: float  # its horizontal field of view, in radians

    def mask_rays(self) -> np.ndarray:
        """(N, 3) unit directions, in the GT frame, through the first and last masked pixel of each row."""
        mask = np.asarray(self.image)[..., 3] > 127
        rows = np.flatnonzero(mask.any(1))
        ends = [mask[rows].argmax(1), mask.shape[1] - 1 - mask[rows, ::-1].argmax(1)]
        pixels = np.stack([np.concatenate(ends) + 0.5, np.tile(rows, 2) + 0.5, np.ones(2 * len(rows))], 1)
        return unit(pixels @ np.linalg.inv(self.intrinsics).T @ self.c2w[:3, :3].T)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def read_view(exp: Path, name: str, tag: str) -> InputView:
    path = exp / "inputs" / f"{name}_{tag}.png"
    image = Image.open(path).convert("RGBA")
    if np.asarray(image)[..., 3].max() <= SOLID_ALPHA:
        raise ValueError(f"{path.name}: the mask is empty")
    with np.load(exp / "renders" / f"{name}_{tag}.npz") as camera:
        fx, fy, cx, cy, res = (float(camera[key].ravel()[-1]) for key in ("fx", "fy", "cx", "cy", "res"))
        y0, y1, x0, x1 = camera["bbox"].ravel().astype(float)
        c2w = np.vstack([camera["c2w_cv"].reshape(-1, 4)[:3], [0.0, 0.0, 0.0, 1.0]])
    # The PNG may be a resized copy of its window.
    zoom = np.diag([image.width / (x1 - x0), image.height / (y1 - y0), 1])
    intrinsics = zoom @ [[fx, 0, cx - x0], [0, fy, cy - y0], [0, 0, 1]]
    return InputView(tag, path, image, intrinsics, c2w, int(res), 2 * np.arctan(res / (2 * fx)))


def square_box(image: Image.Image, margin: float = 1.2) -> tuple[int, int, int, int]:
    """A square around the mask. It always has a clear border: a model takes an opaque image for an unmasked one."""
    rows, columns = np.nonzero(np.asarray(image)[..., 3])
    low, high = np.array([columns.min(), rows.min()]), np.array([columns.max(), rows.max()]) + 1
    side = int((high - low).max() * margin) + 2
    left, top = ((low + high - side) // 2).tolist()
    return left, top, left + side, top + side


def squared(view: InputView) -> Image.Image:
    return view.image.crop(square_box(view.image))


def textured_mesh(postprocessing: Any, outputs: dict, simplify: float = 0.95) -> Any:
    """The export step of the TRELLIS family. It fits the texture by gradient descent, so gradients must be on."""
    if not outputs["mesh"][0].success:
        raise RuntimeError("the model made an empty surface")
    return postprocessing.to_glb(
        outputs["gaussian"][0], outputs["mesh"][0], simplify=simplify, texture_size=1024, verbose=False
    )


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--exp", type=Path, required=True, help="folder with inputs/ and renders/")
    parser.add_argument("--out", type=Path, required=True, help="where <obj>.glb goes; existing ones are skipped")
    parser.add_argument("--objects", type=Path, required=True, help="text file, an object a line")
    parser.add_argument("--tags", required=True, help="input views, front first, separated by commas")
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--checkpoints", nargs="*", default=[], help="paths or Hugging Face ids")
    return parser


def run(
    parser: argparse.ArgumentParser, load: Callable[[argparse.Namespace], Callable[[list[InputView], Path], bytes]]
) -> None:
    """Write each missing `<obj>.glb`, and exit 1 if any failed.

    `load(options)` returns the model as a function from an object's views and its mesh's path to the glb's bytes.
    """
    options = parser.parse_args()
    os.environ.setdefault("SPCONV_ALGO", "native")
    sys.path.insert(0, str(Path.cwd()))  # the upstream checkout
    options.out.mkdir(parents=True, exist_ok=True)
    generate, failed, streak = None, False, 0
    for name in filter(None, options.objects.read_text(encoding="utf-8-sig").splitlines()):
        target = options.out / f"{name}.glb"
        if target.exists():
            continue
        # Outside the `try`: a model that cannot load fails no object, it ends the process.
        generate = generate or load(options)
        views = None
        try:
            views = [read_view(options.exp, name, tag) for tag in options.tags.split(",")]
            _seed(options.seed)
            _write_whole(target, _measured(name, partial(generate, views, target)))
            print(f"{name}: done", flush=True)
            streak = 0
        except Exception as error:
            traceback.print_exc()
            print(f"{name}: {type(error).__name__}: {error}", file=sys.stderr, flush=True)
            failed = True
            if views is not None:
                # A failure can leave samplers patched, or models on the wrong device.
                generate, streak = None, streak + 1
            if streak == FAILURES_IN_A_ROW:
                break
        _free_memory()
    sys.exit(int(failed))


def _measured(name: str, make: Callable[[], bytes]) -> bytes:
    """Make a mesh, and tell `forge generate` what it took. The bytes are on the host, so the GPU's work is done."""
    cuda: Any = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda and cuda.is_initialized():
        cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    mesh = make()
    seconds = time.perf_counter() - start
    on_gpu = cuda and cuda.is_initialized()
    costs = {"time": (seconds, f"from views to mesh on {cuda.get_device_name() if on_gpu else 'the CPU'}, once loaded")}
    if on_gpu:
        costs["memory"] = (cuda.max_memory_allocated() / 2**30, "the peak that torch allocated on the GPU")
    if folder := os.environ.get("FORGE_COSTS"):
        Path(folder).mkdir(exist_ok=True)
        _write_whole(Path(folder, f"{name}.json"), json.dumps(costs).encode())
    return mesh


def _write_whole(target: Path, content: bytes) -> None:
    draft = target.with_name(f".{target.name}.{os.getpid()}.partial")
    draft.write_bytes(content)
    draft.replace(target)


def _seed(seed: int) -> None:
    """For each object anew, so that a mesh does not depend on the ones before it. Texture fitting draws from NumPy."""
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def _free_memory() -> None:
    if "torch" in sys.modules:
        gc.collect()
        sys.modules["torch"].cuda.empty_cache()
