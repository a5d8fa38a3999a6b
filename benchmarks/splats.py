"""Time the splat renderer on a seeded scene, beside its plain twin and gsplat where those can run.

python benchmarks/splats.py --device cuda
"""

import argparse
import resource
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from statistics import median

import numpy as np
import torch
from torch import Tensor

from forgebench.evaluator import kernels
from forgebench.evaluator.render.splats.composite import composite
from forgebench.evaluator.render.splats.project import project
from forgebench.evaluator.render.splats.render import draw, render_splats, upload_splats
from forgebench.formats.dataset.rig import look_at
from forgebench.formats.mesh.splats import Splats
from forgebench.jobs import Camera

SIZE = (800, 800)


def make_scene(count: int, magnify: float, seed: int = 0) -> Splats:
    """Degree-3 splats on twelve overlapping spheres. As in a trained object, they are flat, uneven in size, and mostly
    either faint or nearly opaque. Their size falls as their number grows."""
    random = np.random.default_rng(seed)

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, dtype=np.float32)

    def unit(vectors: np.ndarray) -> np.ndarray:
        return vectors / np.linalg.norm(vectors, axis=0)

    sphere = random.integers(12, size=count)
    centres = random.uniform(-0.6, 0.6, (3, 12))[:, sphere] + unit(normal(3, count)) * (0.45 + 0.01 * normal(count))
    typical = 0.005 * magnify * (300_000 / count) ** 0.5
    scales = typical * np.exp(0.5 * normal(count) + 0.5 * normal(3, count)) * [[1.5], [1.0], [0.2]]
    harmonics = normal(16, 3, count)
    harmonics[1:] *= 0.05
    opacities = 1 / (1 + np.exp(-3 * normal(count)))
    return Splats(centres.astype("f4"), unit(normal(4, count)), scales.astype("f4"), opacities, harmonics)


def make_cameras(count: int) -> list[Camera]:
    """NeRF-Synthetic's lens and distance, 30° above the horizon."""
    turns = np.linspace(0, 2 * np.pi, count, endpoint=False)
    eyes = [(3.491 * np.cos(turn), 3.491 * np.sin(turn), 2.016) for turn in turns]
    return [Camera(1111.111, 1111.111, 400, 400, look_at(eye, (0, 0, 0)), SIZE, (0, 800, 0, 800)) for eye in eyes]


def gsplat_renderer(splats: Splats, device: str) -> Callable[[Camera], Tensor]:
    import gsplat

    arrays = (splats.centres.T, splats.rotations.T, splats.scales.T, splats.opacities)
    tensors = [torch.from_numpy(array).to(device) for array in (*arrays, splats.harmonics.transpose(2, 0, 1))]
    tensors = [tensor.contiguous() for tensor in tensors]

    def render(camera: Camera) -> Tensor:
        view = torch.tensor(np.linalg.inv(camera.c2w)[None], dtype=torch.float32, device=device).contiguous()
        lens = [[[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]]
        colour, alpha, _ = gsplat.rasterization(
            *tensors, view, torch.tensor(lens, device=device), *SIZE[::-1], sh_degree=3, packed=False
        )
        return torch.cat([colour[0], alpha[0]], dim=-1)

    return render


def measure(render: Callable[[Camera], Tensor], cameras: list[Camera], device: str) -> tuple[str, Tensor]:
    """The median time a view and the peak memory, after one view that warms up; and that view."""
    on_gpu = device.startswith("cuda")
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(device)
    first = render(cameras[0]).cpu()
    seconds = []
    for camera in cameras:
        start = time.perf_counter()
        render(camera)[0, 0, 0].item()  # reading a value waits for the GPU
        seconds.append(time.perf_counter() - start)
    if on_gpu:
        memory = f"{torch.cuda.max_memory_allocated(device) / 1e6:,.0f} MB of GPU memory"
    else:
        memory = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:,.0f} MB in the process so far"
    return f"{1000 * median(seconds):9,.1f} ms a view, peak {memory}", first


def difference(ours: Tensor, other: Tensor) -> str:
    error = (ours - other).abs().double()
    far = int((error.amax(-1) > 1e-4).sum())
    return f"{-10 * error.square().mean().log10():.1f} dB from ours, {far} pixels over 1e-4, largest {error.max():.1e}"


def run(count: int, magnify: float, device: str, views: int) -> None:
    scene, cameras = make_scene(count, magnify), make_cameras(views)
    splats = upload_splats(scene, device)
    timing, ours = measure(partial(render_splats, splats, size=SIZE), cameras, device)
    print(f"{count:,} splats × {magnify:g} at 800², covering {(ours[..., 3] > 0.5).float().mean():.0%} of the image")
    print(f"  ours   {timing}", flush=True)
    others = {}
    if kernels.usable(splats.centres.device):
        others["twin"] = lambda camera: draw(project(splats, camera, SIZE), SIZE, composite)
    # gsplat holds every (splat, tile) pair at once, which magnified splats would not fit.
    if device.startswith("cuda") and magnify == 1 and find_spec("gsplat"):
        others["gsplat"] = gsplat_renderer(scene, device)
    for name, render in others.items():
        timing, image = measure(render, cameras, device)
        print(f"  {name:6} {timing}; {difference(ours, image)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--splats", type=int, nargs="+", default=[300_000, 3_000_000])
    parser.add_argument("--magnify", type=float, default=1, help="scale every splat; 100 makes them huge on screen")
    parser.add_argument("--views", type=int, default=5)
    options = parser.parse_args()
    on_gpu = options.device.startswith("cuda")
    print(torch.cuda.get_device_name(options.device) if on_gpu else f"CPU, {torch.get_num_threads()} threads")
    for count in options.splats:
        run(count, options.magnify, options.device, options.views)


if __name__ == "__main__":
    main()
