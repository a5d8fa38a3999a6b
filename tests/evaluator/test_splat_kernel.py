"""The Triton compositor against its torch twin: on a GPU if there is one, else in Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from forgebench.evaluator import kernels
from forgebench.evaluator.render.splats import render
from forgebench.evaluator.render.splats.composite import composite
from forgebench.evaluator.render.splats.project import project
from forgebench.formats.mesh.splats import read_splats
from tests.support.splat_cases import camera_at, columns_of, random_scene, slow_render, write_ply

pytest.importorskip("triton")


def compare(folder, device):
    from forgebench.evaluator.kernels import splats as kernel

    scene, camera = random_scene(300, seed=1, degree=0, log_scale=-1.5), camera_at((0.7, -1.9, 0.4), 3, size=(27, 35))
    splats = render.upload_splats(read_splats(write_ply(Path(folder) / "a.ply", columns_of(scene))), device)
    ellipses = project(splats, camera, camera.frame)
    sure = ~torch.from_numpy(slow_render(scene, camera)[1])
    twin = render.draw(ellipses, camera.frame, composite).cpu()
    assert 0.2 < (twin[..., 3] > 0.9998).float().mean() < 0.9
    for pairs_a_slab in (1 << 20, 900):
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(render._PAIRS_A_SLAB, device, pairs_a_slab)
            image = render.draw(ellipses, camera.frame, kernel.composite).cpu()
        torch.testing.assert_close(image[sure], twin[sure], atol=1e-5, rtol=0)


def test_kernel_equals_twin(tmp_path):
    if kernels.usable("cuda" if torch.cuda.is_available() else "cpu"):
        compare(tmp_path, "cuda")
    else:
        # Triton reads this variable once, as it is imported.
        code = "import sys; from tests.evaluator.test_splat_kernel import compare; compare(sys.argv[1], 'cpu')"
        environment = os.environ | {"TRITON_INTERPRET": "1"}
        subprocess.run(
            [sys.executable, "-c", code, tmp_path], env=environment, cwd=Path(__file__).parents[2], check=True
        )
