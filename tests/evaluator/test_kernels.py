"""Each Triton kernel against its plain twin: on a GPU if there is one, else in Triton's interpreter."""

import os
import subprocess
import sys

import pytest

from forgebench.evaluator import kernels
from tests.support.shapes import DEVICE

pytest.importorskip("triton")
from forgebench.evaluator.kernels import self_check


@pytest.mark.parametrize("check", self_check.CHECKS)
def test_kernel_equals_twin(check):
    if DEVICE == "cuda":
        check(DEVICE, scale=4)
        assert kernels.usable(DEVICE)
    else:
        # Triton reads this variable once, as it is imported. The interpreter is too slow for more than a token size.
        code = f"from {self_check.__name__} import {check.__name__} as check; check('cpu', scale=1)"
        subprocess.run(
            [sys.executable, "-W", "ignore", "-c", code], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
        )


def test_a_kernel_that_disagrees_is_not_used(monkeypatch, caplog):
    monkeypatch.setattr(self_check, "CHECKS", [self_check.check_ssim])
    monkeypatch.setattr(self_check.ssim, "ssim_map", lambda *pair: self_check.pixel_metrics.ssim_map(*pair) + 1e-4)
    assert "not close" in kernels.fault.__wrapped__("cpu")
    assert "Using plain torch" in caplog.text
