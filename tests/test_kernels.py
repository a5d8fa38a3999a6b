"""Each Triton kernel against its plain twin: on a GPU if there is one, else in Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

from forgebench.evaluator import antialias, kernels, pixel_metrics, raster, shading, volume
from forgebench.evaluator.cameras import window_size
from forgebench.evaluator.device_mesh import stage_mesh
from forgebench.evaluator.neighbours import nearest_by_all_pairs
from forgebench.evaluator.projection import Viewports, project
from forgebench.evaluator.sheets import Sheet, Tile
from tests.shapes import DEVICE, camera, lumpy

pytest.importorskip("triton")
# The interpreter is too slow for more than a token size.
SCALE = 12 if DEVICE == "cuda" else 1


def check_render():
    from forgebench.evaluator.kernels import raster as raster_kernel
    from forgebench.evaluator.kernels import render as render_kernel

    size = (24 * SCALE, 28 * SCALE)
    cameras = [camera((2, 1, 1), size, bbox=(3, size[0], 2, size[1] - 4)), camera((0.05, 0.3, 0.1), size)]
    tiles = (Tile(1, 1, *window_size(cameras[0])), Tile(1, size[1] + 2, *size))
    viewports = Viewports.of(Sheet(size[0] + 2, 2 * size[1] + 3, tiles, (0, 1)), cameras, DEVICE)
    mesh = lumpy(3, subdivisions=1 if SCALE == 1 else 4, wrap=("mirror", "repeat"))
    (projection,) = project(stage_mesh(mesh, DEVICE).to(DEVICE), viewports)
    hits, kernel_hits = raster.rasterise(projection), raster_kernel.rasterise(projection, large_grid=(3, 2))
    assert 0.3 < (hits != 0).float().mean() < 0.9
    assert (raster.triangle_of(hits) != raster.triangle_of(kernel_hits)).float().mean() < 1e-4
    image = shading.shade(projection, hits)
    blended = antialias.antialias(projection, hits, image).clamp(0, 1)
    assert ((blended - image).abs().amax(0) > 0.01).sum() > 20
    for twin, smooth in ((image, False), (blended, True)):
        error = (render_kernel.colour(projection, hits, smooth) - twin).abs().amax(0)
        assert (error > 1e-3).float().mean() < 1e-4


def check_ssim():
    from forgebench.evaluator.kernels import ssim

    pred = torch.rand(3, 23 * SCALE, 31 * SCALE, generator=torch.manual_seed(0))
    ref = (pred + pred.roll(1, 2)) / 2
    got = ssim.ssim_map(pred.to(DEVICE), ref.to(DEVICE)).cpu()
    torch.testing.assert_close(got, pixel_metrics.ssim_map(pred, ref), atol=1e-5, rtol=0)


def check_nearest():
    from forgebench.evaluator.kernels.nearest import Blocks

    rng = np.random.default_rng(0)
    queries, targets = (torch.from_numpy(rng.random((n * SCALE**2, 3), np.float32)).to(DEVICE) for n in (150, 700))
    found, twin = Blocks(queries).nearest_in(Blocks(targets)), nearest_by_all_pairs(queries, targets)
    torch.testing.assert_close(*((queries - targets[index]).norm(dim=1) for index in (found, twin)), atol=1e-7, rtol=0)


def check_voxels():
    from forgebench.evaluator.kernels import voxels

    # A closed ball, and a cup whose inside is reached only from above; both straddle the two words of a column.
    ball, box = trimesh.creation.icosphere(1, 4.2 * SCALE), trimesh.creation.box((7.1, 6.2, 9.3))
    cup = box.faces[box.face_normals[:, 2] < 0.5] + len(ball.vertices)
    vertices = torch.tensor(np.vstack([ball.vertices + 63.7, box.vertices + np.array([6.2, 120.1, 62.4])]))
    faces = torch.tensor(np.vstack([ball.faces, cup]), dtype=torch.int32)
    assert torch.equal(
        voxels.solids([(vertices.to(DEVICE), faces.to(DEVICE))]).cpu(), volume.solids([(vertices, faces)])
    )


@pytest.mark.parametrize("check", [check_render, check_ssim, check_nearest, check_voxels])
def test_kernel_equals_twin(check):
    if kernels.usable(DEVICE):
        check()
    else:
        # Triton reads this variable once, as it is imported.
        code = f"from tests.test_kernels import {check.__name__} as check; check()"
        environment = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
        subprocess.run(
            [sys.executable, "-W", "ignore", "-c", code], env=environment, cwd=Path(__file__).parents[1], check=True
        )
