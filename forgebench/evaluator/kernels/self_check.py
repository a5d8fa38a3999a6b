"""Each kernel on a device against its plain twin on the CPU. A worker runs these once before it trusts the kernels.

Triton compiles for the user's own card with the user's own version, so no test of ours has seen that very code.
"""

import numpy as np
import torch
from torch.testing import assert_close

from forgebench.evaluator.appearance import lpips_net, pixel_metrics
from forgebench.evaluator.geometry import volume
from forgebench.evaluator.geometry.neighbours import nearest_by_all_pairs
from forgebench.evaluator.inputs.device_mesh import stage_mesh
from forgebench.evaluator.kernels import features, nearest, splats, ssim, tiles, voxels
from forgebench.evaluator.kernels import raster as raster_kernel
from forgebench.evaluator.kernels import render as render_kernel
from forgebench.evaluator.render import antialias, raster, shading
from forgebench.evaluator.render.atlas import Atlas, Regions, Tile
from forgebench.evaluator.render.projection import Viewports, project
from forgebench.evaluator.render.splats.composite import composite
from forgebench.evaluator.render.splats.project import Ellipses
from forgebench.evaluator.render.splats.render import draw
from forgebench.formats.dataset.rig import look_at
from forgebench.formats.mesh.model import Mesh, Part, Texture
from forgebench.jobs import Camera


def _ring(steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and faces of a closed, tilted torus about 1 across."""
    around, through = np.indices((steps, steps)).reshape(2, -1) * 2 * np.pi / steps
    radius = 0.35 + 0.15 * np.cos(through)
    x, y = radius * np.cos(around), radius * np.sin(around)
    a = np.arange(steps * steps).reshape(steps, steps)
    b, c, d = np.roll(a, 1, 0), np.roll(a, (1, 1), (0, 1)), np.roll(a, 1, 1)
    return np.c_[x, y, 0.15 * np.sin(through) + 0.3 * x], np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)


def _assert_mostly(agree: torch.Tensor, what: str) -> None:
    # Rounding may tip the odd pixel over a threshold.
    if (share := agree.float().mean()) < 0.999:
        raise AssertionError(f"only {share:.1%} of the {what} agree with the plain code")


def check_render(device: str, scale: int = 3) -> None:
    """Draw small and large triangles, a two-sided face, a cropped window, and a mesh that the near plane cuts."""
    rng, (points, faces) = np.random.default_rng(0), _ring(6 * scale)
    texture = Texture(rng.integers(0, 256, (5, 7, 4), np.uint8), ("mirror", "repeat"))
    plate = np.array([(-0.5, -0.4, -0.1), (0.6, -0.3, 0.1), (0.1, 0.7, -0.05)], np.float32)
    ring = Part(points.astype(np.float32), faces.astype(np.int32), 4 * points[:, :2].astype(np.float32), texture)
    back = Part(plate, np.array([[0, 1, 2]], np.int32), colours=np.abs(plate))
    front = Part(plate, np.array([[1, 0, 2]], np.int32), colours=1 - np.abs(plate))
    mesh = stage_mesh(Mesh((ring, front, back), materials="authored"), "cpu")
    side = 26 * scale
    cameras = [
        Camera(zoom * side, zoom * side, side / 2, side / 2, look_at(eye), (side, side), (edge, side + edge, 0, side))
        for eye, zoom, edge in (((1.5, 1, 1.2), 1.7, 2), ((0.02, 0.13, 0.1), 0.4, 0))
    ]
    atlas = Atlas(side + 2, 2 * side + 5, (Tile(1, 1, side, side), Tile(1, side + 4, side, side)), (0, 1))
    plain, fast = (next(project(mesh.to(each), Viewports.of(atlas, cameras, each))) for each in ("cpu", device))
    hits, found = raster.rasterise(plain), raster_kernel.rasterise(fast, large_grid=(3, 2))
    _assert_mostly(raster.triangle_of(found).cpu() == raster.triangle_of(hits), "visible triangles")
    image = shading.shade(plain, hits)
    for twin, smooth in ((image, False), (antialias.antialias(plain, hits, image).clamp(0, 1), True)):
        error = render_kernel.colour(fast, hits.to(device), smooth).cpu() - twin
        _assert_mostly(error.abs().amax(0) < 1e-3, "colours")


def check_ssim(device: str, scale: int = 3) -> None:
    pred = torch.from_numpy(np.random.default_rng(0).random((3, 23 * scale, 31 * scale), np.float32))
    ref = (pred + pred.roll(1, 2)) / 2
    got = ssim.ssim_map(pred.to(device), ref.to(device))
    assert_close(got.cpu(), pixel_metrics.ssim_map(pred, ref), atol=1e-5, rtol=0)


def check_tiles(device: str, scale: int = 3) -> None:
    """Average and resize tiles that are larger and smaller than the result, one of them in the far corner."""
    image = torch.from_numpy(np.random.default_rng(0).random((3, 40 * scale, 150 * scale), np.float32))
    boxes = np.array([(1, 1, 35, 20), (2, 23, 5, 7), (30, 21, 10, 129)], np.int32) * scale
    regions, table = Regions(boxes, image.shape[1:], image.device), torch.from_numpy(boxes).to(device)
    for values in (image, image[0], image > 0.3):
        assert_close(tiles.means(values.to(device), table).cpu(), regions.means(values), atol=1e-12, rtol=0)
    side = 18 * scale
    assert_close(tiles.resized(image.to(device), table, side).cpu(), regions.resized(image, side), atol=2e-4, rtol=0)


def check_features(device: str, scale: int = 3) -> None:
    """Compare features at each width that the networks have, some of them equal and some all zero."""
    rng = np.random.default_rng(0)
    for channels in (64, 128, 192, 384):
        first, second = torch.from_numpy(rng.normal(size=(2, channels, 3 * scale, 5 * scale))).float().relu()
        first[:, 0], first[:, 1], head = second[:, 0], 0, torch.from_numpy(rng.random(channels, np.float32))
        got = features.distance_map(first.to(device), second.to(device), head.to(device)).cpu()
        assert_close(got, lpips_net.distance_map(first, second, head), atol=1e-9, rtol=1e-5)


def check_nearest(device: str, scale: int = 3) -> None:
    rng = np.random.default_rng(0)
    queries, targets = (torch.from_numpy(rng.random((count * scale**2, 3), np.float32)) for count in (150, 700))
    found = nearest.Blocks(queries.to(device)).nearest_in(nearest.Blocks(targets.to(device))).cpu()
    distances = ((queries - targets[index]).norm(dim=1) for index in (found, nearest_by_all_pairs(queries, targets)))
    assert_close(*distances, atol=1e-7, rtol=0)


def check_voxels(device: str, scale: int = 3) -> None:
    """A closed ring, and one that the outside enters through a missing patch. Both straddle a column's two words."""
    points, faces = _ring(6)
    vertices = torch.from_numpy(np.vstack([points * 14 * scale + (x, 63.7, 63.9) for x in (32.3, 95.1)]))
    both = torch.from_numpy(np.vstack([faces, faces[4:] + len(points)]).astype(np.int32))
    got = voxels.solids([(vertices.to(device), both.to(device))])
    assert_close(got.cpu(), volume.solids([(vertices, both)]))


def check_splats(device: str, scale: int = 3) -> None:
    """Blend enough splats that a tile takes several steps. They crowd the left, where pixels stop early."""
    rng, count, (height, width) = np.random.default_rng(0), 100 * scale**2, (11 * scale, 21 * scale)
    centres = rng.random((count, 2)) ** (3, 1) * (width, height)
    shapes = rng.uniform((0.15, -0.2, 0.15), (0.5, 0.2, 0.5), (count, 3))
    table = np.c_[centres, shapes, np.log(rng.uniform(0.2, 1, count)), rng.random((count, 3)), np.ones(count)]
    boxes = np.c_[centres - 9, centres + 9].clip(0, [width - 1, height - 1] * 2)
    tensors = torch.from_numpy(table).float(), torch.from_numpy(boxes).int()
    twin = draw(Ellipses(*tensors), (height, width), composite)
    got = draw(Ellipses(*(tensor.to(device) for tensor in tensors)), (height, width), splats.composite)
    _assert_mostly((got.cpu() - twin).abs().amax(2) < 1e-3, "splats' colours")


CHECKS = (check_render, check_ssim, check_tiles, check_features, check_nearest, check_voxels, check_splats)
