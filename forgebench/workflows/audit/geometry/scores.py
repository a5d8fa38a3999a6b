"""Scoring predictions under many protocols with the evaluator itself. A value that several share is computed once."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from forgebench.evaluator.scoring import Evaluator
from forgebench.jobs import Failed, Outcome, ScoreJob, Scores
from forgebench.metrics.declaration import SURFACE_OPTIONS
from forgebench.protocols.gt_frame import expected_extent
from forgebench.protocols.protocol import Protocol
from forgebench.workflows.audit.scores import PROGRESS_SECONDS
from forgebench.workflows.audit.subjects import Subject


@dataclass
class GeometryAnswers:
    """One subject's results, keyed by `question`. A metric that fails for any object has no mean."""

    values: dict[Hashable, list[float]] = field(default_factory=lambda: defaultdict(list))
    causes: dict[Hashable, str] = field(default_factory=dict)
    remarks: dict[Hashable, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))  # code → first text

    def mean(self, protocol: Protocol, metric: str) -> float | None:
        return None if (key := question(protocol, metric)) in self.causes else fmean(self.values[key])

    def add(self, protocol: Protocol, outcome: Outcome) -> None:
        for metric in protocol.metrics:
            key = question(protocol, metric)
            if isinstance(outcome, Failed):
                self.causes.setdefault(key, outcome.cause)
                continue
            assert isinstance(outcome, Scores) and outcome.geometry is not None
            if metric in outcome.failures:
                self.causes.setdefault(key, outcome.failures[metric])
            else:
                self.values[key].append(outcome.geometry[metric])
                self.remarks[key] = outcome.flags | self.remarks[key]


def question(protocol: Protocol, metric: str) -> Hashable:
    """Give a key that is equal for equal values. It has the metric's heading, since names differ by protocol."""
    # A refusal names its protocol, so one that can refuse a GT shares no answer with another.
    refuser = protocol.name if expected_extent(protocol) else None
    return protocol.metric(metric).heading, protocol.value_options(metric), refuser


def answer_geometry(
    evaluator: Evaluator, asked: Sequence[tuple[Subject, Iterable[Protocol]]], say: Callable[[str], None]
) -> list[GeometryAnswers]:
    """Score each subject on the metrics of each of its protocols. An object's jobs share what they decode."""
    answers = [GeometryAnswers() for _ in asked]
    by_object: dict[str, list[tuple[GeometryAnswers, ScoreJob]]] = defaultdict(list)
    for found, (subject, protocols) in zip(answers, asked, strict=True):
        distinct = _without_repeats(protocols)
        for job in subject.whole_jobs:
            by_object[job.object_name] += [
                (found, replace(job, protocol=protocol, views=(), geometry=True)) for protocol in distinct
            ]
    reported = time.monotonic()
    for done, pairs in enumerate(by_object.values(), 1):
        for (found, job), outcome in zip(pairs, evaluator.evaluate([job for _, job in pairs]), strict=True):
            found.add(job.protocol, outcome)
        if time.monotonic() - reported > PROGRESS_SECONDS:
            reported = time.monotonic()
            say(f"{done:,}/{len(by_object):,} objects scored")
    return answers


def _without_repeats(protocols: Iterable[Protocol]) -> list[Protocol]:
    """Drop the metrics that an earlier protocol answers, and put those that take the same points side by side."""
    seen: set[Hashable] = set()
    kept = []
    for protocol in protocols:
        if new := tuple(name for name in protocol.metrics if question(protocol, name) not in seen):
            seen.update(question(protocol, name) for name in new)
            kept.append(replace(protocol, metrics=new))
    return sorted(kept, key=lambda protocol: [getattr(protocol, option) for option in SURFACE_OPTIONS])
