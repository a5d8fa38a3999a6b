"""`engine=reference` against the expected scores, where its libraries have been built."""

import json
import runpy

import pytest

from tests.end_to_end.test_fixtures import add_dataset, exported
from tests.support.shapes import DEVICE


@pytest.mark.parametrize(("library", "metrics"), [("pytorch3d", "geometry"), ("nvdiffrast", "psnr,ssim,coverage")])
def test_the_reference_engine_matches_the_expected_scores(forge, shared, tmp_path, library, metrics):
    pytest.importorskip(library, reason=f"{library} has no wheels; docs/reference/rendering.md says how to build it")
    if library == "nvdiffrast" and DEVICE != "cuda":
        pytest.skip("nvdiffrast needs CUDA")
    root = add_dataset(forge, shared, "omni", "--set", "engine=reference", "--set", f"metrics={metrics}")
    forge("add", "meshes", "omni", "4v", "close", root / "pred/close")
    forge("claim")
    expected = json.loads((root.parent / "expected.json").read_text())["omni"]["close"]
    for want in expected.values():
        if metrics == "geometry":
            want |= {"iv": {}, "nv": {}}
        else:
            want["geometry"] = {}
            for view in (*want["iv"].values(), *want["nv"].values()):
                del view["lpips"], view["clip"]
    disagreements = runpy.run_path(shared / "reference/agreement.py")["disagreements"]
    assert list(disagreements(exported(forge, tmp_path, "omni", "4v", "close"), expected)) == []
