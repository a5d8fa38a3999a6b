"""What an audit finds, as data and as JSON."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from math import comb, fsum
from typing import Any, TypeAlias

from forgebench.metrics.declaration import Metric
from forgebench.protocols.protocol import Protocol
from forgebench.report.table.columns import Column, by_part

Values: TypeAlias = dict[str, float]  # by metric


@dataclass(frozen=True)
class AuditSide:
    """One end of the gap: a prediction, scored under a protocol."""

    label: str
    prediction: str
    protocol: Protocol
    count: int  # of views, or for geometry of objects
    values: Values


@dataclass(frozen=True)
class Axis:
    name: str
    before: str
    after: str
    alone: Values  # the change when only this axis moves
    shapley: float  # in the metric's unit
    factor: float | None = None  # the same share of a ratio, for geometry whose values are all positive


@dataclass(frozen=True)
class PresetScore:
    preset: str
    split: str | None  # None on a mesh dataset
    prediction: str
    protocol: Protocol
    values: Values


@dataclass(frozen=True)
class Gap:
    """With two predictions the last axis is the prediction itself, and `real` is its effect under each convention."""

    metric: Metric
    start: AuditSide
    end: AuditSide
    ends: tuple[float, float]  # the metric's two values, with `infinity` for each infinite view
    infinity: float | None  # None where no view is infinite
    axes: list[Axis]
    real: tuple[float, float] | None
    presets: list[PresetScore]

    @property
    def total(self) -> float:
        return self.ends[1] - self.ends[0]

    @property
    def ratio(self) -> float | None:
        """A ratio of dB means nothing, so only geometry has one."""
        return self.ends[1] / self.ends[0] if self.ends[0] > 0 and not self.metric.per_view else None

    @property
    def unit(self) -> str:
        return " dB" if self.metric.per_view else ""

    @property
    def convention(self) -> float:
        return fsum(axis.shapley for axis in (self.axes[:-1] if self.real else self.axes))


@dataclass(frozen=True)
class Choices:
    """Each method's means under one protocol, and with one of our own choices changed, or under another preset."""

    columns: list[Column]
    baseline: dict[str, dict[Column, float]]  # by method
    varied: dict[str, dict[str, dict[Column, float]]]  # by choice, then method
    changes: dict[str, str]  # each choice's overrides
    ranked: list[str]
    baseline_label: str = "as scored"

    def ranking(self, column: Column, choice: str | None = None) -> list[str]:
        """Best first."""
        values = self.varied[choice] if choice else self.baseline
        return sorted(self.ranked, key=lambda name: values[name][column], reverse=not column.lower_is_better)

    def reordered(self, choice: str) -> list[Column]:
        """The columns in which one method overtakes another. Making or breaking a tie does not count."""
        before, after = self.baseline, self.varied[choice]
        return [
            column
            for column in self.columns
            if any(
                difference(before[a][column], before[b][column]) * difference(after[a][column], after[b][column]) < 0
                for a, b in combinations(self.ranked, 2)
            )
        ]


@dataclass(frozen=True)
class Audit:
    gap: Gap | None
    choices: Choices | None
    notes: list[str] = field(default_factory=list)
    of_geometry: bool = False


def difference(after: float, before: float) -> float:
    """Two infinite PSNRs differ by 0."""
    return 0.0 if after == before else after - before


def subsets(axes: Sequence[str]) -> list[frozenset[str]]:
    return [frozenset(chosen) for size in range(len(axes) + 1) for chosen in combinations(axes, size)]


def shapley_values(axes: Sequence[str], worth: Mapping[frozenset[str], float]) -> dict[str, float]:
    """Each axis's effect, averaged over every order of switching them. `worth` holds every subset's value."""
    count = len(axes)
    return {
        axis: fsum(
            (worth[others | {axis}] - worth[others]) / (count * comb(count - 1, len(others)))
            for others in worth
            if axis not in others
        )
        for axis in axes
    }


def mean_shares(axes: Sequence[str], worths: Sequence[Mapping[frozenset[str], float]]) -> dict[str, float]:
    """Share out the gap from the first prediction with no axis switched to the last with all of them.

    The axes as a whole and the `prediction` are switched in either order.
    """
    first, last = worths[0], worths[-1]
    before, after = shapley_values(axes, first), shapley_values(axes, last)
    real = [last[corner] - first[corner] for corner in (frozenset[str](), frozenset(axes))]
    return {axis: (before[axis] + after[axis]) / 2 for axis in axes} | {"prediction": sum(real) / 2}


def audit_json(audit: Audit) -> dict[str, Any]:
    gap = _gap_json(audit.gap) if audit.gap else {}
    return gap | (_choices_json(audit.choices) if audit.choices else {}) | {"notes": audit.notes}


def _gap_json(gap: Gap) -> dict[str, Any]:
    def side(side: AuditSide) -> dict[str, Any]:
        facts = {"prediction": side.prediction, "signature": side.protocol.signature}
        count = {"n_views" if gap.metric.per_view else "n_objects": side.count}
        return side.values | {"convention": side.label} | facts | count

    data: dict[str, Any] = {
        "metric": gap.metric.name,
        "from": side(gap.start),
        "to": side(gap.end),
        "gap": gap.total,
        "infinity_counted_as": gap.infinity,
        "shapley": {axis.name: axis.shapley for axis in gap.axes},
        "one_at_a_time": {axis.name: axis.alone[gap.metric.name] for axis in gap.axes},
        "axes": {axis.name: {"from": axis.before, "to": axis.after, "alone": axis.alone} for axis in gap.axes},
        "presets": [
            {"preset": row.preset, "split": row.split, "prediction": row.prediction} | row.values for row in gap.presets
        ],
    }
    if not gap.metric.per_view:
        data |= {"ratio": gap.ratio, "factors": {axis.name: axis.factor for axis in gap.axes}}
    if gap.real:
        data |= {"convention": gap.convention, "real": gap.axes[-1].shapley}
        data |= {"real_under_from": gap.real[0], "real_under_to": gap.real[1]}
    return data


def _choices_json(choices: Choices) -> dict[str, Any]:
    def nested(value: Callable[[Column], Any]) -> dict[str, dict[str, Any]]:
        return by_part({column.key: value(column) for column in choices.columns}, choices.columns)

    def state(choice: str | None) -> dict[str, Any]:
        methods = choices.varied[choice] if choice else choices.baseline
        return {
            "means": {method: nested(values.get) for method, values in methods.items()},
            "ranking": nested(lambda column: choices.ranking(column, choice)),
        }

    varied = {
        choice: {"settings": overrides, "reordered": [column.key for column in choices.reordered(choice)]}
        | state(choice)
        for choice, overrides in choices.changes.items()
    }
    changed = any(choices.reordered(choice) for choice in varied) if len(choices.ranked) > 1 else None
    return {"baseline": state(None), "choices": varied, "ranking_changes": changed}
