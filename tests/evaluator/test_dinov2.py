"""DINOv2's similarity, FD and KD against the authors' own code, on SyncDreamer's example views."""

import numpy as np
import pytest
import torch
from PIL import Image

from forgebench.evaluator.appearance.byte_resizing import resize_bytes
from forgebench.evaluator.scoring import Evaluator
from forgebench.jobs import Prediction, ScoreJob, Source, View
from forgebench.metrics.sets import set_value
from forgebench.protocols.protocol import Protocol
from tests.support.hub_weights import small_dinov2_fixture  # noqa: F401
from tests.support.shapes import DEVICE, camera

# From facebookresearch/dinov2's ViT-S/14, with the transform and the two distances of layer6ai-labs/dgm-eval.
COSINES, FD, KD = [0.94838, 0.906, 0.92693, 0.89452], 411.28, 53.548


@pytest.mark.parametrize("size", [(256, 256), (224, 224), (37, 501), (512, 512), (1, 3)])
def test_resizing_gives_pillows_bytes(size):
    """Recent versions of Pillow take a tall image down first, so none is tried."""
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    ours = resize_bytes(torch.from_numpy(pixels).permute(2, 0, 1).float(), 224).permute(1, 2, 0)
    np.testing.assert_array_equal(ours, Image.fromarray(pixels).resize((224, 224), Image.Resampling.BICUBIC))


def test_the_small_model_gives_the_authors_values(shared, small_dinov2):
    protocol = Protocol.named("general", ["metrics=dinov2,fd_dinov2,kd_dinov2", small_dinov2])
    files = {side: sorted((shared / f"field/chicken/{side}_views").glob("*.png"))[:4] for side in ("pred", "gt")}
    views = tuple(View(path.stem, camera((0, -2, 0), (256, 256)), Source(str(path))) for path in files["gt"])
    images = Prediction(Source(""), "images", images=tuple((path.stem, Source(str(path))) for path in files["pred"]))
    (scores,) = Evaluator(DEVICE).evaluate([ScoreJob("chicken", protocol, images, None, views, False)])
    assert [list(row) for row in scores.views.values()] == [["dinov2"]] * 4
    assert [row["dinov2"] for row in scores.views.values()] == pytest.approx(COSINES, abs=1e-4)
    features = list(scores.features.values())
    assert set_value(protocol.metric("fd_dinov2"), features) == pytest.approx(FD, rel=2e-4)
    assert set_value(protocol.metric("kd_dinov2"), features) == pytest.approx(KD, rel=2e-4)
