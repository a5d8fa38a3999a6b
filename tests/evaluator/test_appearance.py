"""Metrics on a shared atlas against each library's own answer for the crop alone."""

import warnings
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from forgebench.errors import WeightsUnavailable
from forgebench.evaluator.appearance.embedding_queue import EmbeddingQueue
from forgebench.evaluator.appearance.lpips_net import Lpips, lpips_from
from forgebench.evaluator.appearance.pixel_metrics import ssim
from forgebench.evaluator.appearance.reference import Reference
from forgebench.evaluator.networks import Networks
from forgebench.evaluator.render.atlas import GPU_ATLAS_HEIGHT, pack
from forgebench.protocols.protocol import Protocol
from tests.support.shapes import DEVICE

# Sizes on and beside the strides, and under LPIPS's 32 px.
SIZES = [(39, 39), (40, 55), (23, 71), (64, 31), (87, 48), (11, 12), (55, 103)]


def scored(protocol, height):
    """For each size: the prediction over white, the photo, and our metrics. The gaps hold noise."""
    networks, generator, rows = Networks(DEVICE), torch.manual_seed(0), []
    for atlas in pack(SIZES, height):
        photo = torch.randint(256, (4, atlas.height, atlas.width), generator=generator, dtype=torch.uint8)
        photo[3] = 255
        render = (photo + photo.roll(1, 2).float()) / 510 * 0.8
        pair = Reference(networks, EmbeddingQueue(), protocol, atlas, photo.to(DEVICE)).pair(
            render.to(DEVICE), protocol
        )
        values = {name: protocol.metric(name).compute(pair) for name in protocol.metrics}
        for number, tile in enumerate(atlas.tiles):
            ours = {metric: value[number].item() for metric, value in values.items()}
            rows.append((tile.of(render[:3] + 0.2), tile.of(photo[:3] / 255), ours))
    assert len(rows) == len(SIZES)
    return rows


@pytest.mark.parametrize("height", [0, GPU_ATLAS_HEIGHT])
def test_psnr_and_ssim_equal_scikit_image_s(height):
    for pred, ref, ours in scored(Protocol.named("fb150", ["metrics=psnr,ssim"]), height):
        pair = ref.double().numpy(), pred.double().numpy()
        options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
        assert ours["ssim"] == pytest.approx(structural_similarity(*pair, data_range=1, **options), abs=1e-5)
        assert ours["psnr"] == pytest.approx(peak_signal_noise_ratio(*pair, data_range=1), abs=1e-4)


@pytest.mark.parametrize(("height", "input_range"), [(0, "signed"), (GPU_ATLAS_HEIGHT, "signed"), (0, "unit")])
def test_lpips_equals_the_package_s(shared, height, input_range):
    import lpips

    with warnings.catch_warnings(action="ignore"):
        model = lpips.LPIPS(net="alex", pnet_rand=True, verbose=False).requires_grad_(False)
    trunk = load_file(shared / "weights/alexnet.safetensors")
    for name, parameter in model.net.named_parameters():
        parameter.copy_(trunk["features." + name.split(".", 1)[1]])
    for pred, ref, ours in scored(Protocol.named("fb150", ["metrics=lpips", f"lpips_range={input_range}"]), height):
        padding = [0, max(0, 32 - pred.shape[2]), 0, max(0, 32 - pred.shape[1])]
        expected = model(
            *(F.pad(image, padding, value=1)[None] for image in (pred, ref)), normalize=input_range == "signed"
        )
        assert ours["lpips"] == pytest.approx(expected.item(), abs=2e-4 if DEVICE == "cuda" else 1e-6)


@pytest.mark.parametrize("net", ["alex", "vgg"])
@pytest.mark.parametrize("seed", range(8))
def test_lpips_and_ssim_are_exact_when_only_the_objects_boxes_are_computed(monkeypatch, net, seed):
    model = untrained_lpips(net)
    trunk = {"features." + name.split(".", 1)[1]: value for name, value in model.net.state_dict().items()}
    monkeypatch.setattr("forgebench.evaluator.weights.load", lambda *_: (trunk, "untrained"))
    monkeypatch.setattr("lpips.LPIPS", lambda **_: model)
    rng = np.random.default_rng(seed)
    # One side is long enough to hold a background that feels neither an object nor the border.
    size = tuple(rng.permutation([rng.integers(250, 340), rng.integers(32, 40 if net == "vgg" else 300)]).tolist())
    images = torch.full((2, 3, *size), float(seed % 3 > 0))
    if seed >= 6:  # The prediction's background is not the reference's.
        images[0] = 1 - images[0]
    for image in images[: 1 if seed == 5 else 2]:
        top, left = (rng.choice([0, side - 1, *rng.integers(0, side, 2)]) for side in size)
        box = image[:, top : top + rng.integers(1, 60), left : left + rng.integers(1, 60)]
        box.copy_(torch.from_numpy(rng.random(box.shape)))
    (atlas,), (pred, ref) = pack([size], 0), F.pad(images, (1, 1, 1, 1), value=0.5)
    ours = lpips_from(ref, atlas, Lpips(net, torch.device("cpu")), "signed")
    assert ours.distances(pred).item() == pytest.approx(model(*images[:, None], normalize=True).item(), rel=1e-4)
    assert ours.distances(ref).item() == 0
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0, "data_range": 1}
    expected = structural_similarity(*images.double().numpy(), **options)
    assert ssim(pred, ref, atlas.tiles, "valid").item() == pytest.approx(expected, abs=1e-6)


@cache
def untrained_lpips(net):
    """Build the package's model with random features. Its biases make a blank image's differ at the border."""
    import lpips

    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = lpips.LPIPS(net=net, pnet_rand=True, verbose=False).requires_grad_(False)
        for name, parameter in model.net.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(0, 0.1)
    return model


def test_other_weights_than_the_pinned_ones_are_refused(shared, tmp_path, monkeypatch):
    trunk = load_file(shared / "weights/alexnet.safetensors")
    trunk["features.0.bias"] = trunk["features.0.bias"] + np.float32(1e-3)
    save_file(trunk, tmp_path / "alexnet.safetensors")
    monkeypatch.setenv("FORGE_WEIGHTS", str(tmp_path))
    with pytest.raises(WeightsUnavailable, match=r"alexnet\.safetensors does not hold"):
        Networks("cpu").digests(Protocol.named("fb150", ["metrics=lpips"]))


def test_a_failed_download_says_what_to_do_and_keeps_stdout_clean(monkeypatch, capsys):
    def unreachable(*args, **kwargs):
        print("Downloading")
        raise OSError("no route")

    monkeypatch.delenv("FORGE_WEIGHTS", raising=False)
    monkeypatch.setattr("forgebench.evaluator.hubs.TorchHubFile.cached", lambda _: None)
    monkeypatch.setattr("forgebench.evaluator.hubs.TorchHubFile.download", unreachable)
    with pytest.raises(WeightsUnavailable, match=r"no route.*FORGE_WEIGHTS.*metrics=-lpips"):
        Networks("cpu").digests(Protocol.named("fb150", ["metrics=lpips"]))
    assert not capsys.readouterr().out
