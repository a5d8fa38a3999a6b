"""A geometry audit: the scores under every preset, each option's share of a gap, and the order of the methods."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from forgebench.errors import InputError
from forgebench.evaluator.scoring import Evaluator
from forgebench.metrics.remarks import remark_of
from forgebench.protocols.options import spell
from forgebench.protocols.protocol import Protocol
from forgebench.registry.wording import counted
from forgebench.report.audit.findings import (
    Audit,
    AuditSide,
    Axis,
    Choices,
    Gap,
    PresetScore,
    mean_shares,
    subsets,
)
from forgebench.report.table.columns import Column
from forgebench.workflows.audit.geometry.plan import GeometryPlan
from forgebench.workflows.audit.geometry.scores import GeometryAnswers, answer_geometry, question
from forgebench.workflows.audit.subjects import Subject, Subjects
from forgebench.workflows.score import place_pair

_SIGNIFICANT_DIGITS, _MOST_DIGITS = 3, 9


def audit_geometry(
    plan: GeometryPlan, subjects: Subjects, device: str, say: Callable[[str], None] = lambda note: None
) -> Audit:
    evaluator, notes = Evaluator(device), list(subjects.notes)
    everyone = [_placed(each, subjects.placement, evaluator, notes) for each in (*subjects.audited, *subjects.peers)]
    whole = [plan.start, plan.end, *plan.presets.values()]
    in_full, for_ranking = [*whole, *map(plan.switched, subsets(plan.axes))], list(map(plan.narrowed, whole))
    found = answer_geometry(evaluator, [(each, for_ranking if each.peer else in_full) for each in everyone], say)

    answers = {}
    for subject, each in zip(everyone, found, strict=True):
        if not (cause := _cause(plan, each, plan.start) or _cause(plan, each, plan.end)):
            answers[subject.name] = each
        elif subject.peer and (answers or subject is not everyone[-1]):
            notes.append(f"Note: left out of the ranking: {subject.name}: {cause}")
        else:
            raise InputError(cause)
    audited = {each.name: answers[each.name] for each in subjects.audited}
    gap = _gap(plan, audited, len(everyone[0].whole_jobs)) if audited else None
    ranked = [each.name for each in everyone if each.ranked and each.name in answers and plan.metric.is_ranked]
    choices = _order(plan, answers, ranked) if len(answers) > 1 or not gap else None
    for subject in everyone:
        if subject.name in answers and (count := sum(job.prediction.kind == "empty" for job in subject.whole_jobs)):
            notes.append(f"Note: {subject.name} has {counted(count, 'declared failure')}, scored as empty.")
    return Audit(gap, choices, [*notes, *dict.fromkeys(_remarks(plan, answers))], of_geometry=True)


def _placed(subject: Subject, placement: str, evaluator: Evaluator, notes: list[str]) -> Subject:
    """Place a file's prediction once, for all protocols. A cell's predictions come placed."""
    if placement == "none":
        return subject
    ((split, (job,)),) = subject.jobs.items()
    assert job.gt
    placed = place_pair(evaluator, job.protocol, job.prediction.source, job.gt, placement)
    notes += [f"Note: {subject.name}: {text}" for text in placed.flags.values()]
    job = replace(job, prediction=replace(job.prediction, transform=placed.transform))
    return replace(subject, jobs={split: [job]})


def _cause(plan: GeometryPlan, answers: GeometryAnswers, protocol: Protocol) -> str | None:
    return answers.causes.get(question(protocol, plan.metric.name))


def _value(plan: GeometryPlan, answers: GeometryAnswers, protocol: Protocol) -> float:
    if (value := answers.mean(protocol, plan.metric.name)) is None:
        raise InputError(f"cannot score under {protocol.signature}: {_cause(plan, answers, protocol)}")
    return value


def _values(plan: GeometryPlan, answers: GeometryAnswers, protocol: Protocol) -> dict[str, float]:
    """Give the means that there are, with the explained metric first and under one name in every protocol."""
    own_name = protocol.metric(plan.metric.name).name
    names = [plan.metric.name, *(name for name in protocol.metrics if name != own_name)]
    return {name: value for name in names if (value := answers.mean(protocol, name)) is not None}


def _gap(plan: GeometryPlan, audited: dict[str, GeometryAnswers], n_objects: int) -> Gap:
    names, metric = list(audited), plan.metric.name
    first, last = names[0], names[-1]
    none, every = frozenset[str](), frozenset(plan.axes)
    worths = [{axes: _value(plan, audited[name], plan.switched(axes)) for axes in subsets(plan.axes)} for name in names]
    ends = worths[0][none], worths[-1][every]
    shares, factors = mean_shares(plan.axes, worths), {}
    if all(value > 0 for worth in worths for value in worth.values()):
        logs = mean_shares(plan.axes, [{axes: math.log(value) for axes, value in worth.items()} for worth in worths])
        factors = {axis: math.exp(share) for axis, share in logs.items()}

    def axis(name: str, before: str, after: str, alone: float) -> Axis:
        return Axis(name, before, after, {metric: alone - ends[0]}, shares[name], factors.get(name))

    def side(label: str, name: str, protocol: Protocol) -> AuditSide:
        return AuditSide(label, name, protocol, n_objects, _values(plan, audited[name], protocol))

    axes = [
        axis(name, spell(getattr(plan.start, name)), spell(getattr(plan.end, name)), worths[0][frozenset([name])])
        for name in plan.axes
    ]
    real = None
    if len(names) == 2:
        real = (worths[1][none] - worths[0][none], worths[1][every] - worths[0][every])
        axes.append(axis("prediction", first, last, worths[1][none]))
    presets = [
        PresetScore(preset, None, name, protocol, _values(plan, answers, protocol))
        for name, answers in audited.items()
        for preset, protocol in plan.presets.items()
    ]
    start, end = side(plan.labels[0], first, plan.start), side(plan.labels[1], last, plan.end)
    shown = _with_enough_digits(plan, [*ends, *(row.values.get(metric, 0) for row in presets)])
    return Gap(shown.declaration, start, end, ends, None, axes, real, presets)


def _order(plan: GeometryPlan, answers: dict[str, GeometryAnswers], ranked: list[str]) -> Choices:
    """Set each preset against `--from`. One that cannot score every method ranks none."""
    rivals = {plan.labels[1]: plan.end} | {
        name: protocol for name, protocol in plan.presets.items() if name != plan.labels[1]
    }
    rivals = {
        name: protocol
        for name, protocol in rivals.items()
        if name != plan.labels[0] and not any(_cause(plan, each, protocol) for each in answers.values())
    }
    means = {
        label: {name: _value(plan, each, protocol) for name, each in answers.items()}
        for label, protocol in {plan.labels[0]: plan.start, **rivals}.items()
    }
    column = _with_enough_digits(plan, [value for row in means.values() for value in row.values()])
    varied = {label: {name: {column: value} for name, value in row.items()} for label, row in means.items()}
    changes = {label: protocol.signature for label, protocol in rivals.items()}
    return Choices([column], varied.pop(plan.labels[0]), varied, changes, ranked, plan.labels[0])


def _with_enough_digits(plan: GeometryPlan, values: list[float]) -> Column:
    """A squared distance may be too small for the metric's usual digits."""
    smallest = min((abs(value) for value in values if value), default=1)
    digits = min(_SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(smallest)), _MOST_DIGITS)
    return Column("geometry", replace(plan.metric, digits=max(plan.metric.digits, digits)))


def _remarks(plan: GeometryPlan, answers: dict[str, GeometryAnswers]) -> Iterator[str]:
    """Say why a preset has no value, and what bears on the values that there are."""
    protocols = plan.presets | dict(zip(plan.labels, (plan.start, plan.end), strict=True))
    refusing = set()
    for name, each in answers.items():
        where: dict[str, list[str]] = {}
        for label, protocol in protocols.items():
            if (cause := _cause(plan, each, protocol)) and label not in refusing:
                refusing.add(label)
                yield f"Note: n/a under {label}: {cause}"
            for code, text in each.remarks[question(protocol, plan.metric.name)].items():
                if (remark := remark_of(code, text)).bears_on(plan.metric):
                    where.setdefault(remark.meaning, []).append(label)
        for meaning, labels in where.items():
            under = "every protocol" if len(labels) == len(protocols) else ", ".join(labels)
            yield f"Note: {name}, under {under}: {meaning}."
