"""`forge audit`: how much of a gap between two scores is convention."""

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

from forgebench.errors import InputError, WeightsUnavailable
from forgebench.evaluator.scoring import Evaluator
from forgebench.metrics.psnr import PSNR
from forgebench.protocols.conventions import CONVENTIONS
from forgebench.protocols.options import SELECTION_OPTIONS
from forgebench.protocols.protocol import Protocol
from forgebench.report.audit.findings import (
    Audit,
    AuditSide,
    Axis,
    Choices,
    Gap,
    PresetScore,
    difference,
    mean_shares,
    subsets,
)
from forgebench.report.table.columns import VIEW_PARTS, Column
from forgebench.workflows.audit.pairs import Question
from forgebench.workflows.audit.plan import Plan
from forgebench.workflows.audit.scores import Answers, answer
from forgebench.workflows.audit.subjects import Subjects

_INFINITY_DB = 100
_Asking: TypeAlias = Callable[[Protocol], list[Question]]


def audit(plan: Plan, subjects: Subjects, device: str, say: Callable[[str], None] = lambda note: None) -> Audit:
    evaluator, notes = Evaluator(device), list(subjects.notes)
    usable = _weights_check(evaluator, notes)

    def asking(metrics: Iterable[str]) -> _Asking:
        return lambda protocol: [Question(name, protocol) for name in metrics if usable(name, protocol)]

    in_full, for_choices = asking(plan.metrics), asking(plan.choice_metrics)
    gap_questions = []
    if subjects.audited:
        singles = [plan.switched([axis]) for axis in plan.axes]
        whole = [plan.start, plan.end, *singles, *_presets(plan).values()]
        gap_questions = [question for protocol in whole for question in in_full(protocol)]
        gap_questions += _corners(plan).values()
    variants = [plan.base, *map(plan.base.with_overrides, plan.choices.values())] if plan.choices else []
    choice_questions = [question for protocol in variants for question in for_choices(protocol)]

    everyone = [*subjects.audited, *subjects.peers]
    asked = [(each, choice_questions + ([] if each.peer else gap_questions)) for each in everyone]
    answers = dict(zip([each.name for each in everyone], answer(evaluator, asked, say), strict=True))
    for name in [name for name, each in answers.items() if each.failure]:
        notes.append(f"Note: left out of the ranking: {name}: {answers.pop(name).failure}")
    audited = {each.name: answers[each.name] for each in subjects.audited}
    if unseen := [name for name, each in audited.items() if not any(each.views.values())]:
        raise InputError(f"{unseen[0]} has no novel view to score; to audit its geometry, add --set metrics=chamfer")
    gap = _gap(plan, audited, in_full) if audited else None
    ranked = [each.name for each in everyone if each.ranked and each.name in answers]
    choices = _choices(plan, answers, ranked, for_choices) if plan.choices else None
    # On a mesh dataset alpha is the visible mask, and a right prediction covers what an occluder hides.
    return Audit(gap, choices, notes + _remarks(gap, {} if plan.choices else audited))


def _weights_check(evaluator: Evaluator, notes: list[str]) -> Callable[[str, Protocol], bool]:
    """Make a test of whether a metric's network can be had under a protocol. The other metrics go on without it."""
    known: dict[tuple[str, ...], bool] = {}

    def usable(name: str, protocol: Protocol) -> bool:
        metric = protocol.metric(name)
        if metric.network is None:
            return True
        variant = getattr(protocol, metric.network.option)
        if (name, variant) not in known:
            try:
                with evaluator.computing():
                    evaluator.networks.of(metric.network, protocol)
                known[name, variant] = True
            except WeightsUnavailable as error:
                known[name, variant] = False
                notes.append(f"Note: {metric.heading} with {variant} is left out: {error.reason}")
        return known[name, variant]

    return usable


def _presets(plan: Plan) -> dict[tuple[str, str], Protocol]:
    return {
        (name, split): plan.base.with_overrides([f"convention={name}", f"split={split}"])
        for split in plan.splits
        for name in CONVENTIONS
    }


def _psnr_axes(plan: Plan) -> list[str]:
    """Another metric's options are worth exactly 0 dB, and leaving them out changes no other Shapley value."""
    relevant = {*SELECTION_OPTIONS, *PSNR.options}
    return [axis for axis, options in plan.axes.items() if relevant.intersection(options)]


def _corners(plan: Plan) -> dict[frozenset[str], Question]:
    return {axes: Question(PSNR.name, plan.switched(axes)) for axes in subsets(_psnr_axes(plan))}


def _gap(plan: Plan, audited: dict[str, Answers], asking: _Asking) -> Gap:
    names, corners = list(audited), _corners(plan)
    first, last = audited[names[0]], audited[names[-1]]
    views = [value for each in audited.values() for corner in corners.values() for value in each.each_view(corner)]
    # No finite view may beat an exact one.
    infinity = max([_INFINITY_DB, *(math.ceil(value) for value in views if value < math.inf)])

    def values(answers: Answers, protocol: Protocol, infinity: float = math.inf) -> dict[str, float]:
        return {question.metric: answers.mean(question, "nv", infinity) for question in asking(protocol)}

    def change(answers: Answers, protocol: Protocol) -> dict[str, float]:
        before, after = values(first, plan.start, infinity), values(answers, protocol, infinity)
        return {metric: difference(after[metric], value) for metric, value in before.items() if metric in after}

    def side(label: str, name: str, protocol: Protocol) -> AuditSide:
        return AuditSide(
            label, name, protocol, len(audited[name].views[protocol.split]), values(audited[name], protocol)
        )

    worths = [{axes: each.mean(corner, "nv", infinity) for axes, corner in corners.items()} for each in (first, last)]
    shares = mean_shares(_psnr_axes(plan), worths)
    axes = [
        Axis(
            axis,
            *plan.spelled(axis),
            alone=change(first, plan.switched([axis])),
            shapley=shares.get(axis, 0.0),
        )
        for axis in plan.axes
    ]
    none, every, real = frozenset[str](), frozenset(_psnr_axes(plan)), None
    if len(names) == 2:
        real = (worths[1][none] - worths[0][none], worths[1][every] - worths[0][every])
        axes.append(Axis("prediction", names[0], names[1], change(last, plan.start), shares["prediction"]))
    presets = [
        PresetScore(preset, split if plan.base.has_scenes else None, name, protocol, values(answers, protocol))
        for name, answers in audited.items()
        for (preset, split), protocol in _presets(plan).items()
    ]
    start, end = side(plan.labels[0], names[0], plan.start), side(plan.labels[1], names[-1], plan.end)
    ends = (worths[0][none], worths[1][every])
    return Gap(PSNR, start, end, ends, infinity if math.inf in views else None, axes, real, presets)


def _choices(plan: Plan, answers: dict[str, Answers], ranked: list[str], asking: _Asking) -> Choices:
    baseline = asking(plan.base)
    parts = [part for part in VIEW_PARTS if all(part in each.values[baseline[0]] for each in answers.values())]
    columns = [Column(part, plan.base.metric(question.metric)) for part in parts for question in baseline]

    def means(protocol: Protocol) -> dict[str, dict[Column, float]]:
        return {
            name: {column: each.mean(Question(column.metric, protocol), column.part) for column in columns}
            for name, each in answers.items()
        }

    varied = {choice: means(plan.base.with_overrides(overrides)) for choice, overrides in plan.choices.items()}
    changes = {choice: ", ".join(overrides) for choice, overrides in plan.choices.items()}
    return Choices(columns, means(plan.base), varied, changes, ranked)


def _remarks(gap: Gap | None, audited: dict[str, Answers]) -> list[str]:
    remarks = []
    for name, each in audited.items():
        if each.covered[0] > each.pixels[0] / 2:
            remarks.append(
                f"Note: {name} covers {each.covered[0] / each.pixels[0]:.0%} of the photos' transparent area, so it "
                "brings its own background, which no flag can undo."
            )
        if each.covered[255] < each.pixels[255] / 2:
            remarks.append(
                f"Warning: {name} covers only {each.covered[255] / each.pixels[255]:.0%} of the photos' opaque area. "
                "It may be in another frame: nerfstudio and gsplat move and scale the world by default."
            )
    if gap and gap.infinity and gap.axes:
        remarks.append(
            f"Note: some views match exactly, so their PSNR is infinite. The gap, the axes and the chart count such a "
            f"view as {gap.infinity:g} dB."
        )
    return remarks
