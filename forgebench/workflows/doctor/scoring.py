"""The checks that need torch: the device, its kernels, the weights, and a sample that is really scored."""

import math
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from forgebench.errors import ForgeError, InputError
from forgebench.evaluator import kernels
from forgebench.evaluator.device import describe_device, is_gpu, pick_device
from forgebench.evaluator.scoring import Evaluator
from forgebench.formats.dataset.rig import look_at
from forgebench.formats.mesh.gltf.write import encode_glb
from forgebench.jobs import Camera, Failed, Prediction, ScoreJob, Scores, Source, View
from forgebench.metrics.declaration import Metric
from forgebench.protocols.protocol import Protocol
from forgebench.workflows.demo.shapes import dented, shape
from forgebench.workflows.doctor.diagnosis import Diagnosis, Health

_SIDE = 256
_EYES = {"front": (2.4, 0.6, 0.8), "back": (-1.5, -2.0, -0.7)}
# This is for a metric that declares no tolerance of its own. Every device samples the same points.
_RELATIVE_TOLERANCE = 0.004
_KERNELS_REMEDY = "Triton needs Linux, a C compiler and Python's headers: apt install gcc python3-dev, or the like"


def check_scoring(protocol: Protocol, gpu: int | None, cpu: bool) -> Iterator[Diagnosis]:
    """Go on after a fault wherever the other checks still mean something, so that one run shows all of them."""
    try:
        device = pick_device(gpu, cpu)
        evaluator = Evaluator(device)
        yield Diagnosis("device", Health.OK, describe_device(device))
    except Exception as error:
        yield Diagnosis("device", Health.ERROR, _explained(error))
        evaluator = Evaluator("cpu")
    yield _check_kernels(evaluator)
    for name in [name for name in protocol.metrics if protocol.metric(name).network]:
        yield (weights := _check_weights(evaluator, protocol, name))
        if weights.health is Health.ERROR:
            if protocol.metrics == (name,):
                return
            protocol = protocol.with_overrides([f"metrics=-{name}"])
    yield _check_sample(evaluator, protocol)


def _check_kernels(evaluator: Evaluator) -> Diagnosis:
    if not is_gpu(evaluator.device):
        return Diagnosis("kernels", Health.OK, "not used on the CPU")
    try:
        with evaluator.computing():
            fault = kernels.fault(str(evaluator.device))
    except Exception as error:
        return Diagnosis("kernels", Health.ERROR, _explained(error))
    if fault:
        detail = f"not usable, so slower torch code takes their place: {fault}\n{_KERNELS_REMEDY}"
        return Diagnosis("kernels", Health.WARNING, detail)
    return Diagnosis("kernels", Health.OK, "the Triton kernels compile, and agree with the plain code")


def _check_weights(evaluator: Evaluator, protocol: Protocol, metric: str) -> Diagnosis:
    """Load the weights as a worker would, which downloads any that are missing."""
    try:
        with evaluator.computing():
            digests = evaluator.networks.digests(protocol.with_overrides([f"metrics={metric}"]))
    except Exception as error:
        return Diagnosis("weights", Health.ERROR, _explained(error))
    files = ", ".join(f"{name} {digest[:8]}" for name, digest in digests.items())
    return Diagnosis("weights", Health.OK, f"{metric}: {files}")


def _check_sample(evaluator: Evaluator, protocol: Protocol) -> Diagnosis:
    try:
        with TemporaryDirectory() as folder:
            job = _sample_job(Path(folder), protocol)
            ours = _values(evaluator, job)
            if not is_gpu(evaluator.device):
                return Diagnosis("sample", Health.OK, f"{len(ours)} values scored on the CPU")
            # The other engine draws on a GPU only, and samples differently there.
            if protocol.engine != "default":
                return Diagnosis("sample", Health.OK, f"{len(ours)} values scored on {evaluator.device}")
            on_cpu = _values(Evaluator("cpu"), job)
    except Exception as error:
        return Diagnosis("sample", Health.ERROR, f"it could not be scored: {_explained(error)}")
    faults = [
        f"{metric} of {place} is {ours[metric, place]:.5g} on {evaluator.device} and {value:.5g} on the CPU"
        for (metric, place), value in on_cpu.items()
        if not _agree(protocol.metric(metric), ours[metric, place], value)
    ]
    if faults:
        remedy = "Do not trust this GPU's numbers: use another GPU or torch build, or --cpu"
        return Diagnosis("sample", Health.ERROR, "\n".join([*faults, remedy]))
    return Diagnosis("sample", Health.OK, f"all {len(ours)} values agree on {evaluator.device} and on the CPU")


def _sample_job(folder: Path, protocol: Protocol) -> ScoreJob:
    """Write a textured vase and a dented copy, to be compared from two sides and by their geometry."""
    pred, gt = folder / "dented.glb", folder / "vase.glb"
    pred.write_bytes(encode_glb(dented("vase", 0.008)))
    gt.write_bytes(encode_glb(shape("vase")))
    focal, centre = 1.8 * _SIDE, _SIDE / 2
    views = tuple(
        View(tag, Camera(focal, focal, centre, centre, look_at(eye), (_SIDE, _SIDE), (0, _SIDE, 0, _SIDE)))
        for tag, eye in _EYES.items()
        if protocol.view_metrics
    )
    prediction, geometry = Prediction(Source(str(pred))), bool(protocol.geometry_metrics)
    return ScoreJob("vase", protocol, prediction, Source(str(gt)), views, geometry)


def _values(evaluator: Evaluator, job: ScoreJob) -> dict[tuple[str, str], float]:
    """Score the job, and return its values by metric and place."""
    evaluator.require(job.protocol)
    (outcome,) = evaluator.evaluate([job])
    if isinstance(outcome, Failed):
        raise InputError(outcome.cause)
    assert isinstance(outcome, Scores)
    if outcome.failures:
        raise InputError("; ".join(outcome.failures.values()))
    rows = {f"the {tag} view": row for tag, row in outcome.views.items()} | {"the geometry": outcome.geometry or {}}
    return {(metric, place): value for place, row in rows.items() for metric, value in row.items()}


def _agree(metric: Metric, first: float, second: float) -> bool:
    if metric.device_tolerance is not None:
        return math.isclose(first, second, abs_tol=metric.device_tolerance)
    return math.isclose(first, second, rel_tol=_RELATIVE_TOLERANCE)


def _explained(error: Exception) -> str:
    """Word an error. Our own carry their remedy; torch's and the driver's, of many kinds, do not."""
    if isinstance(error, ForgeError):
        return str(error)
    return f"{error!r}\nIf nvidia-smi shows the GPU full or in use, free it or choose another. To do without, add --cpu"
