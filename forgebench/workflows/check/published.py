"""The GT mesh scored as a prediction, beside the ceilings that the FORGE3D group published."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from forgebench.errors import InputError
from forgebench.evaluator.device import is_gpu
from forgebench.evaluator.scoring import Evaluator
from forgebench.jobs import Failed, Prediction, ScoreJob, Scores
from forgebench.protocols.protocol import BENCHMARKS, INPUT_TAGS, Protocol
from forgebench.registry.state.inputs import RegisteredObject, ViewInputs

METRICS = ("lpips", "ssim", "psnr")
# For each group of views: LPIPS, SSIM, PSNR and the number of views.
_PUBLISHED = {
    "fb150": {
        "4v IV": (0.1450, 0.8604, 18.51, 600),
        "NV": (0.1444, 0.8615, 18.43, 2798),
        "1v IV": (0.1477, 0.8565, 18.35, 150),
    },
    "omni300": {"4v IV": (0.0781, 0.9191, 23.01, 228), "NV": (0.0821, 0.9165, 22.73, 228)},
}
_OMNI_STEP = 5


@dataclass(frozen=True)
class Figures:
    n_views: int
    means: dict[str, float]


@dataclass(frozen=True)
class Ceiling:
    """`ours` is empty if any object failed: a mean over the rest would be a mean of something else."""

    signature: str
    objects: list[str]
    failed: dict[str, str]
    ours: dict[str, Figures]
    published: dict[str, Figures]


def published_figures(protocol: Protocol) -> dict[str, Figures]:
    if protocol.name not in _PUBLISHED:
        raise InputError(
            f"--published: no ceiling was published for {protocol.name}, only for {' and '.join(_PUBLISHED)}; "
            "`forge add meshes DATASET SETTING gt --pred-is-gt` scores the ceiling of any dataset with GT meshes"
        )
    if not set(METRICS) & set(protocol.metrics):
        raise InputError(f"--published compares {', '.join(METRICS)}; add one of them with --set metrics=...")
    return {
        group: Figures(n_views, dict(zip(METRICS, values, strict=True)))
        for group, (*values, n_views) in _PUBLISHED[protocol.name].items()
    }


def published_subset(objects: Sequence[RegisteredObject], protocol: Protocol) -> list[RegisteredObject]:
    """omni300's ceiling was published for every fifth object. That picks out nothing in a dataset of another size."""
    objects = sorted(objects, key=lambda inputs: inputs.name)
    if protocol.name == "omni300" and len(objects) == BENCHMARKS["omni300"].objects:
        objects = objects[::_OMNI_STEP]
    return [inputs for inputs in objects if inputs.exclusion is None]


def score_ceiling(
    objects: Sequence[RegisteredObject], protocol: Protocol, device: str, progress: Callable[[int, int], None]
) -> Ceiling:
    """Nothing is stored."""
    published, objects = published_figures(protocol), published_subset(objects, protocol)
    protocol = replace(protocol, metrics=tuple(metric for metric in METRICS if metric in protocol.metrics))
    failed, jobs = {}, []
    for inputs in objects:
        views = [each for each in inputs.views if each.selected]
        if problem := inputs.problem or next((each.problem for each in views if each.problem), None):
            failed[inputs.name] = problem
        elif inputs.gt:
            scored = tuple(each.view for each in views)
            jobs.append(ScoreJob(inputs.name, protocol, Prediction(inputs.gt), inputs.gt, scored, geometry=False))
    outcomes = {} if failed else _evaluate(jobs, protocol, device, progress)
    failed |= {name: outcome.cause for name, outcome in outcomes.items() if isinstance(outcome, Failed)}
    scores = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Scores)}
    ours = {} if failed else {group: _figures(group, objects, scores, protocol) for group in published}
    return Ceiling(protocol.signature, [inputs.name for inputs in objects], failed, ours, published)


def _evaluate(
    jobs: list[ScoreJob], protocol: Protocol, device: str, progress: Callable[[int, int], None]
) -> dict[str, object]:
    evaluator = Evaluator(device)
    evaluator.require(protocol)
    size = 8 if is_gpu(device) else 1
    outcomes: dict[str, object] = {}
    upcoming = evaluator.prefetch(jobs[:size])
    for start in range(0, len(jobs), size):
        batch, upcoming = upcoming, evaluator.prefetch(jobs[start + size : start + 2 * size])
        outcomes.update(zip((job.object_name for job in batch.jobs), evaluator.run(batch), strict=True))
        progress(len(outcomes), len(jobs))
    return outcomes


def _figures(group: str, objects: Sequence[RegisteredObject], scores: dict[str, Scores], protocol: Protocol) -> Figures:
    """The mean over each object's views, then over the objects that have any."""
    by_object = [
        [scores[inputs.name].views[each.view.tag] for each in inputs.views if _is_in(group, each)] for inputs in objects
    ]
    by_object = [views for views in by_object if views]
    means = {
        metric: fmean(fmean(view[metric] for view in views) for views in by_object)
        for metric in (protocol.metrics if by_object else ())
    }
    return Figures(sum(map(len, by_object)), means)


def _is_in(group: str, inputs: ViewInputs) -> bool:
    if group == "NV":
        return inputs.selected and inputs.kind != "input"
    return inputs.selected and inputs.view.tag in INPUT_TAGS[group.removesuffix(" IV")]
