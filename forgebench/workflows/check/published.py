"""The GT mesh scored as a prediction, beside the ceilings that its protocol publishes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from forgebench.errors import InputError
from forgebench.evaluator.device import is_gpu
from forgebench.evaluator.scoring import Evaluator
from forgebench.jobs import Failed, Prediction, ScoreJob, Scores
from forgebench.metrics.catalogue import in_order
from forgebench.protocols.loading import SHIPPED, load_preset
from forgebench.protocols.preset import PublishedCeiling
from forgebench.protocols.protocol import Protocol
from forgebench.registry.state.inputs import RegisteredObject, ViewInputs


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
    ceilings = protocol.preset.published.ceilings
    if not ceilings:
        others = [name for name in SHIPPED if load_preset(name).published.ceilings]
        raise InputError(
            f"--published: no ceiling was published for {protocol.name}, only for {' and '.join(others)}; "
            "`forge add meshes DATASET SETTING gt --pred-is-gt` scores the ceiling of any dataset with GT meshes"
        )
    metrics = dict.fromkeys(metric for ceiling in ceilings for metric in ceiling.means)
    if metrics.keys().isdisjoint(protocol.metrics):
        raise InputError(f"--published compares {', '.join(metrics)}; add one of them with --set metrics=...")
    return {ceiling.title: Figures(ceiling.views, dict(ceiling.means)) for ceiling in ceilings}


def published_metrics(published: Mapping[str, Figures]) -> tuple[str, ...]:
    return in_order(metric for figures in published.values() for metric in figures.means)


def published_subset(objects: Sequence[RegisteredObject], protocol: Protocol) -> list[RegisteredObject]:
    """Take every nth object, if the ceiling was published so. That picks out nothing in a dataset of another size."""
    objects = sorted(objects, key=lambda inputs: inputs.name)
    if len(objects) == protocol.preset.published.objects:
        objects = objects[:: protocol.preset.published.ceiling_step]
    return [inputs for inputs in objects if inputs.exclusion is None]


def score_ceiling(
    objects: Sequence[RegisteredObject], protocol: Protocol, device: str, progress: Callable[[int, int], None]
) -> Ceiling:
    """Nothing is stored."""
    published, objects = published_figures(protocol), published_subset(objects, protocol)
    protocol = replace(
        protocol, metrics=tuple(metric for metric in published_metrics(published) if metric in protocol.metrics)
    )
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
    failed |= {name: cause for name, outcome in scores.items() for cause in outcome.failures.values()}
    groups = () if failed else protocol.preset.published.ceilings
    ours = {group.title: _figures(group, objects, scores, protocol) for group in groups}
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


def _figures(
    group: PublishedCeiling, objects: Sequence[RegisteredObject], scores: dict[str, Scores], protocol: Protocol
) -> Figures:
    """The mean over each object's views, then over the objects that have any."""
    by_object = [
        [scores[inputs.name].views[each.view.tag] for each in inputs.views if _is_in(group, each, protocol)]
        for inputs in objects
    ]
    by_object = [views for views in by_object if views]
    means = {
        metric: fmean(fmean(view[metric] for view in views) for views in by_object)
        for metric in (protocol.metrics if by_object else ())
    }
    return Figures(sum(map(len, by_object)), means)


def _is_in(group: PublishedCeiling, inputs: ViewInputs, protocol: Protocol) -> bool:
    if group.setting is None:
        return inputs.selected and inputs.kind != "input"
    return inputs.selected and inputs.view.tag in protocol.preset.settings[group.setting]
