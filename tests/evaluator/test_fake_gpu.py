"""The CUDA code without a card: it keeps to one device, seldom waits for it, and its kernels compile."""

import importlib
import pkgutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from forgebench.evaluator import kernels
from forgebench.evaluator.appearance import pixel_metrics
from forgebench.evaluator.scoring import Evaluator
from forgebench.jobs import Prediction
from forgebench.metrics.lpips import NETWORK
from tests.conftest import unavailable

pytest.importorskip("triton")
import triton

from tests.support.fake_gpu import FakeGpu
from tests.support.fake_gpu.jobs import mesh_job, place_job, splat_job
from tests.support.hub_weights import small_dinov2_fixture  # noqa: F401

SCORING_LAUNCHES, PLACEMENT_LAUNCHES = 250, 500
# How many splats a view shows, and on how many tiles, sets the sizes of its tensors.
SPLAT_WAITS = 12
# Depth points, inside tests and both alignments have sizes or steps that depend on values.
PUBLISHED_WAITS = {
    "partcrafter": 0, "meshrcnn": 0, "dso": 2, "zeroshape": 2, "eschernet": 14, "convonet": 14, "syncdreamer": 32,
}  # fmt: skip


@pytest.fixture(scope="module")
def gpu(shared):
    if not (torch.cuda.is_available() or hasattr(torch._C, "_ensureCUDADeviceGuardSet")):
        unavailable("this torch is too old to fake CUDA tensors on a machine with no driver")
    with FakeGpu() as gpu:
        yield gpu


def test_a_batch_waits_only_to_read_back(gpu, tmp_path):
    fb = mesh_job(tmp_path, name="fb")
    toys = mesh_job(tmp_path, "toys300", photos=1, orbit=2, name="toys")
    launches = gpu.run([fb, replace(fb, prediction=Prediction(fb.gt)), toys]).launches
    assert launches["fb"]["triton flood"] == 2
    assert launches["toys"]["triton flood"] == 1


@pytest.mark.parametrize(
    "overrides",
    [
        ["antialias=off", "ref=gtrender"],
        ["ssim_border=zero", "quantise=round"],
        ["ssim_range=data", "image_size=32"],
        ["ssim_window=uniform", "alpha=cutout"],
    ],
)
def test_other_conventions_do_not_wait(gpu, tmp_path, overrides):
    gpu.run([mesh_job(tmp_path, "omni300", [*overrides, "metrics=psnr,ssim"])])


def test_optional_geometry_metrics_do_not_wait(gpu, tmp_path):
    metrics = "precision@0.01,recall@0.01,accuracy,completeness,hausdorff95,closedness,pieces,face_count"
    gpu.run([mesh_job(tmp_path, overrides=[f"metrics={metrics}"], photos=0)])


def test_maps_do_not_wait(gpu, tmp_path):
    metrics = "metrics=normal_psnr,normal_lpips,normal_angle,depth_error,silhouette_iou"
    launches = gpu.run([mesh_job(tmp_path, "toys300", [metrics], photos=1, orbit=2)]).launches["ball"]
    assert launches["triton draw_small"] == 4  # two meshes, on the photo's atlas and on the orbit's


@pytest.mark.parametrize(("protocol", "waits"), PUBLISHED_WAITS.items())
def test_published_protocols_keep_to_one_device(gpu, tmp_path, protocol, waits):
    small = ["metrics=geometry", "samples=64", "depth_views=2", "depth_size=16"]
    gpu.run([mesh_job(tmp_path, protocol, small, photos=0)], waits)


def test_dinov2_does_not_wait(gpu, tmp_path, small_dinov2):
    gpu.run([mesh_job(tmp_path, overrides=["metrics=dinov2,fd_dinov2,kd_dinov2", small_dinov2], photos=2)])


def test_predicted_images_do_not_wait(gpu, tmp_path):
    job = mesh_job(tmp_path, overrides=["metrics=psnr"])
    images = Prediction(job.gt, "images", images=tuple((view.tag, view.photo) for view in job.views))
    gpu.run([replace(job, prediction=images, geometry=False)])


def test_without_triton_the_plain_code_neither_waits_nor_breaks_a_graph(gpu, tmp_path, monkeypatch):
    """A container with no C compiler takes this path. Drawing and voxels, whose sizes depend on values, do wait."""
    monkeypatch.setattr(kernels, "fault", lambda device: "no C compiler")
    job = mesh_job(tmp_path, overrides=["metrics=-vol_iou", "samples=64"], photos=2)
    images = Prediction(job.gt, "images", images=tuple((view.tag, view.photo) for view in job.views))
    launches = gpu.run([replace(job, views=()), replace(job, prediction=images, geometry=False)]).launches["ball"]
    assert launches["CUDA graph"] == 2 and not any(name.startswith("triton") for name in launches)


def test_a_large_network_is_given_small_atlases(gpu, tmp_path, monkeypatch):
    monkeypatch.setitem(gpu.evaluator.networks._loaded, (NETWORK, "vgg"), SimpleNamespace(large=True))
    for net, heights in (("vgg", [1056] * 3), ("alex", [3168])):
        job = mesh_job(tmp_path, "toys300", [f"lpips_net={net}"], photos=0, orbit=24)
        (inputs,) = gpu.evaluator.prefetch([job]).objects
        assert [layout.atlas.height for layout in inputs.atlases()] == heights


def test_an_fb_object_takes_few_launches(gpu, tmp_path):
    launches = gpu.run([mesh_job(tmp_path, photos=23)]).launches["ball"]
    assert launches["CUDA graph"] == 2 and launches.total() <= SCORING_LAUNCHES


def test_cached_embeddings_add_no_wait(tmp_path, gpu, monkeypatch):
    cache = replace(gpu.evaluator.networks.embedding_cache, limit=1 << 30)
    monkeypatch.setattr(gpu.evaluator.networks, "embedding_cache", cache)
    job = replace(mesh_job(tmp_path, overrides=["metrics=clip"]), geometry=False)
    assert gpu.run([job]).launches["ball"]["triton resize"] == 1


def test_splats_wait_a_few_times(gpu, tmp_path):
    gpu.run([splat_job(tmp_path)], SPLAT_WAITS)


@pytest.mark.parametrize(("placement", "tiebreak"), [("align", "colour"), ("fit", "silhouette")])
def test_placement_is_one_graph_and_never_waits(gpu, tmp_path, placement, tiebreak):
    launches = gpu.run([place_job(tmp_path, placement, [f"align_tiebreak={tiebreak}"])]).launches["ball"]
    assert launches["CUDA graph"] == 1 and launches.total() <= PLACEMENT_LAUNCHES


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda image: image + torch.ones(image.shape), "mixed devices: add"),
        (lambda image: pixel_metrics.ssim_map(image, torch.ones(image.shape)), "mixed devices: blur_rows"),
        (lambda image: float(image.sum()), "_local_scalar_dense at metrics/ssim.py"),
        (lambda image: image.tolist(), "a copy to the host"),
        (lambda image: image[image > 0], "indexing by a mask"),
        (lambda image: image[[0, 2]], "upload"),
        (lambda image: image.nonzero(), "nonzero"),
        (lambda image: torch.tensor([1.0], device=image.device), "a blocking upload"),
        (lambda image: torch.linalg.inv(image[:, :2, :2]), "_linalg_check_errors"),
    ],
)
def test_the_fake_gpu_catches(gpu, tmp_path, monkeypatch, mistake, message):
    ssim = pixel_metrics.ssim
    monkeypatch.setattr(pixel_metrics, "ssim", lambda pred, *rest: (mistake(pred), ssim(pred, *rest))[1])
    with pytest.raises(AssertionError, match=message):
        gpu.run([replace(mesh_job(tmp_path, overrides=["metrics=ssim"], photos=1), geometry=False)])


def test_the_provenance_says_whether_kernels_ran(gpu, tmp_path, monkeypatch):
    protocol = mesh_job(tmp_path, overrides=["metrics=psnr"]).protocol
    assert gpu.evaluator.require(protocol).kernels
    assert not Evaluator("cpu").require(protocol).kernels
    monkeypatch.setattr(kernels, "fault", lambda device: "no C compiler")
    assert not gpu.evaluator.require(protocol).kernels


def called_from(kernel):
    """Return the kernel, and the Triton functions that are compiled into it."""
    named = (kernel.fn.__globals__.get(name) for name in kernel.fn.__code__.co_names)
    return {kernel}.union(*(called_from(value) for value in named if isinstance(value, triton.JITFunction)))


def triton_functions():
    modules = pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}.")
    values = (value for module in modules for value in vars(importlib.import_module(module.name)).values())
    return {value for value in values if isinstance(value, triton.JITFunction)}


@pytest.mark.parametrize("capability", [75, 90])
def test_every_kernel_compiles_as_it_is_called(gpu, tmp_path, monkeypatch, capability):
    from triton.backends.compiler import GPUTarget

    gpu.run([mesh_job(tmp_path), splat_job(tmp_path)], SPLAT_WAITS)
    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",  # Triton keeps compiled kernels under this key.
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    compiled = set()
    for call in gpu.watcher.kernel_calls:  # These include the calls of the tests above.
        assert call.compile().asm["cubin"]
        compiled |= called_from(call.kernel)
    assert not triton_functions() - compiled, "add a job that launches these"
