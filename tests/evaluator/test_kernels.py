"""Each Triton kernel against its plain twin: on a GPU if there is one, else in Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from forgebench.evaluator import kernels
from forgebench.evaluator.inputs.device_mesh import stage_mesh
from forgebench.evaluator.render import raster, shading
from forgebench.evaluator.render.atlas import pack
from forgebench.evaluator.render.projection import Viewports, project
from forgebench.formats.mesh.model import Mesh, Texture
from tests.support.shapes import DEVICE, camera, part

pytest.importorskip("triton")
from forgebench.evaluator.kernels import nearest, self_check
from forgebench.evaluator.kernels import raster as raster_kernel
from forgebench.evaluator.kernels import render as render_kernel


def check_wild_points(device, scale):
    """Every index is in range, and the tame points still find their neighbours."""
    rng = np.random.default_rng(0)
    queries, targets = (torch.from_numpy(rng.random((count, 3), np.float32)) for count in (70, 300))
    expected = torch.cdist(queries.double(), targets[8:].double()).argmin(1) + 8
    wild = torch.tensor([torch.nan, torch.inf, -torch.inf, 3e38, -3e38, 1e20, -1e20, torch.nan])
    queries[:8, 0], targets[:8, 1] = wild, wild
    in_targets = nearest.Blocks(targets.to(device))
    found = nearest.Blocks(queries.to(device)).nearest_in(in_targets).cpu()
    assert torch.equal(found[8:], expected[8:])
    lost = nearest.Blocks(torch.full((40, 3), torch.nan, device=device)).nearest_in(in_targets).cpu()
    assert all(0 <= index < len(targets) for index in [*found, *lost])


def check_wild_meshes(device, scale):
    """Numbers that overflow float32 give NaN pixels on both paths, which fails the job, and never a stray index."""
    texture = Texture(np.full((3, 2, 4), 200, np.uint8), ("repeat", "mirror"))
    (atlas,), cameras = pack([(12, 12)], 0), [camera((0.01, 0.02, 2), (12, 12))]
    for size, uv in ((1, 3e38), (1e20, 1)):
        corners = np.array([(-1, -1, 0), (1, -1, 0), (0, 1, 0)], np.float32)
        wild = part(corners * size, [(0, 1, 2)], uv=corners[:, :2] * np.float32(uv), texture=texture)
        mesh = stage_mesh(Mesh((wild, part(corners, [(0, 1, 2)]))), "cpu")
        plain, fast = (next(project(mesh.to(each), Viewports.of(atlas, cameras, each))) for each in ("cpu", device))
        raster_kernel.rasterise(fast, large_grid=(2, 1))
        hits = torch.full((atlas.height * atlas.width,), 1 << 32 | raster.LAST_TRIANGLE)  # the wild face, everywhere
        assert shading.shade(plain, hits).isnan().any()
        for antialias in (False, True):
            assert render_kernel.colour(fast, hits.to(device), antialias).isnan().any()


@pytest.mark.parametrize("check", [*self_check.CHECKS, check_wild_points, check_wild_meshes])
def test_kernel_equals_twin(check):
    if DEVICE == "cuda":
        check(DEVICE, scale=4)
        assert kernels.usable(DEVICE)
    else:
        # Triton reads this variable once, as it is imported. The interpreter is too slow for more than a token size.
        code = f"from {check.__module__} import {check.__name__} as check; check('cpu', scale=1)"
        environment = os.environ | {"TRITON_INTERPRET": "1"}
        root = Path(__file__).parents[2]
        subprocess.run([sys.executable, "-W", "ignore", "-c", code], env=environment, cwd=root, check=True)


def test_a_kernel_that_disagrees_is_not_used(monkeypatch, caplog):
    monkeypatch.setattr(self_check, "CHECKS", [self_check.check_ssim])
    monkeypatch.setattr(self_check.ssim, "ssim_map", lambda *pair: self_check.pixel_metrics.ssim_map(*pair) + 1e-4)
    assert "not close" in kernels.fault.__wrapped__("cpu")
    assert "Using plain torch" in caplog.text
