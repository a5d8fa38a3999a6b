"""The presets against a few lines of NumPy each, and against values measured with other tools."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from forgebench.evaluator.scoring import Evaluator
from forgebench.jobs import Prediction, ScoreJob, Source, View
from forgebench.protocols.conventions import CONVENTIONS
from forgebench.protocols.protocol import Protocol
from tests.support.splat_cases import camera_at, numpy_psnr, preset_pair

BORDERS = {"brush": "zero", "brush_masked": "zero", "inria": "zero", "gsplat": "mirror"}


@pytest.fixture
def score(tmp_path):
    """The evaluator's values for a premultiplied render against a photo's bytes."""

    def score(photo, render, *settings):
        Image.fromarray(photo).save(tmp_path / "photo.png", compress_level=0)
        np.save(tmp_path / "render.npy", render)
        view = View("view", camera_at((0, 0, 0), 1, photo.shape[:2]), Source(str(tmp_path / "photo.png")))
        images = (("view", Source(str(tmp_path / "render.npy"))),)
        prediction = Prediction(Source(str(tmp_path)), "images", images=images, premultiplied=True)
        protocol = Protocol.named("nerf", ["metrics=psnr,ssim", *settings])
        (scores,) = Evaluator("cpu").evaluate([ScoreJob("scene", protocol, prediction, None, (view,), False)])
        return scores.views["view"]

    return score


@pytest.fixture(scope="module")
def chair(shared):
    return np.asarray(Image.open(shared / "splats" / "chair" / "test" / "r_0.png"))


def premultiplied(photo):
    return np.dstack([photo[..., :3] / 255 * (photo[..., 3:] / 255), photo[..., 3] / 255])


def noisy_pair():
    """Every kind of alpha, colour under alpha 0, and a render that passes 1."""
    random = np.random.default_rng(0)
    photo = random.integers(0, 256, (30, 41, 4), dtype=np.uint8)
    photo[:8, :, 3], photo[20:, :, 3] = 0, 255
    render = abs(premultiplied(photo) + random.normal(0, (0.002, 0.01, 0.02, 0.004), photo.shape))
    render[..., 3] = render[..., 3].clip(0, 1)
    return photo, render.astype(np.float32)


def numpy_ssim(x, y, border):
    def blur(image):
        return gaussian_filter(image, (1.5, 1.5, 0), radius=5, mode="mirror" if border == "mirror" else "constant")

    x, y = np.float64(x), np.float64(y)
    mx, my = blur(x), blur(y)
    structure = (2 * (blur(x * y) - mx * my) + 0.03**2) / (blur(x * x + y * y) - mx**2 - my**2 + 0.03**2)
    values = structure * (2 * mx * my + 0.01**2) / (mx**2 + my**2 + 0.01**2)
    return (values[5:-5, 5:-5] if border == "valid" else values).mean()


@pytest.mark.parametrize("preset", CONVENTIONS)
def test_preset_equals_numpy(score, preset):
    photo, render = noisy_pair()
    pair, values = preset_pair(preset, photo, render), score(photo, render, f"convention={preset}")
    assert values["psnr"] == pytest.approx(numpy_psnr(*pair), abs=1e-4)
    assert values["ssim"] == pytest.approx(numpy_ssim(*pair, BORDERS.get(preset, "valid")), abs=1e-6)


def test_psnr_of_inrias_training_log_is_pooled_by_channel(score):
    photo, render = noisy_pair()
    x, y = render[..., :3].clip(0, 1), preset_pair("inria", photo, render)[1]
    expected = np.mean([numpy_psnr(x[..., channel], y[..., channel]) for channel in range(3)])
    values = score(photo, render, "convention=inria", "quantise=none", "psnr_pool=channel")
    assert values["psnr"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("preset", CONVENTIONS)
def test_only_legacy_splat_caps_psnr(score, preset):
    photo = np.full((16, 16, 4), 255, np.uint8)
    assert score(photo, photo / 255, f"convention={preset}")["psnr"] == (100 if preset == "legacy_splat" else np.inf)


@pytest.mark.parametrize(
    ("border", "crop_ssim", "whole_ssim"),
    [
        ("zero", 0.964905, 0.979795),  # Inria's and brush's formula
        ("mirror", 0.950650, 0.979795),  # torchmetrics 1.9.0
        ("valid", 0.953595, 0.979281),  # torchmetrics 1.4.1, pytorch-msssim 1.0.0, scikit-image 0.26
    ],
)
def test_ssim_table(score, chair, border, crop_ssim, whole_ssim):
    for photo, ssim, psnr in [(chair[400:464, 256:320], crop_ssim, 37.9096), (chair, whole_ssim, 32.2444)]:
        rolled = np.roll(premultiplied(photo), 1, axis=1)
        values = score(photo, rolled, "convention=forge3d", "alpha=premultiplied", f"ssim_border={border}")
        assert values == {"ssim": pytest.approx(ssim, abs=2e-6), "psnr": pytest.approx(psnr, abs=1e-4)}


@pytest.mark.parametrize(
    ("settings", "psnr"),
    [
        (["convention=brush", "quantise=none"], 81.9),  # premultiplied in bytes against floats
        # Truncated against float, over white, with NerfBaselines' C·A + (1 − A). Adding the 1 first would give 62 dB.
        (["convention=nerfbaselines", "quantise=none"], 76.36),
        (["convention=gsplat"], 28.7),  # raw colour against premultiplied
    ],
)
def test_single_effects_on_a_perfect_chair(score, chair, settings, psnr):
    assert score(chair, premultiplied(chair), *settings)["psnr"] == pytest.approx(psnr, abs=0.05)


@pytest.mark.parametrize(("rule", "count"), [("truncate64", 152), ("truncate32", 397)])
def test_truncation_depends_on_float_width(score, rule, count):
    a, c = np.indices((256, 256))
    exact_floor = np.dstack([(c * a + 255 * (255 - a)) // 255 / 255] * 3)
    values = score(np.uint8(np.dstack([c, c, c, a])), exact_floor, "convention=nerfbaselines", f"ref_quantise={rule}")
    assert 10 ** (-values["psnr"] / 10) * 255**2 * 65536 == pytest.approx(count, abs=0.1)


def test_a_perfect_transparent_chair_scores_0_67_db_under_legacy_splat(shared, forge, tmp_path):
    chair = shared / "splats" / "chair"
    transforms = json.loads((chair / "transforms_test.json").read_text())
    (tmp_path / "chair").mkdir()
    (tmp_path / "chair" / "test").symlink_to(chair / "test")
    (tmp_path / "chair" / "transforms_test.json").write_text(
        json.dumps(transforms | {"frames": transforms["frames"][:1]})
    )
    found = json.loads(forge("audit", "chair", chair / "test", "--from", "legacy_splat", "--to", "brush", "--json").out)
    assert found["from"]["psnr"] == pytest.approx(0.67, abs=0.005)
    assert (found["to"]["psnr"], found["infinity_counted_as"]) == ("inf", 100)
    assert sum(found["shapley"].values()) == pytest.approx(100 - found["from"]["psnr"], abs=1e-9)
