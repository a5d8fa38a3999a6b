"""The paired difference in each metric, with its interval and its test."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from forgebench.report.compare.statistics import bootstrap_intervals, holm, permutation_p_values
from forgebench.report.table.columns import Column, mean

_LARGEST = 3
Pairs = dict[str, tuple[float, float]]  # object → A's value, B's value


@dataclass(frozen=True)
class Difference:
    """A minus B. A win is an object on which A is better, and a tie one whose difference prints as zero.

    Each mean is over its side's finite values, and the difference is over the objects that are finite on both sides.
    """

    n: int
    mean_a: float
    mean_b: float
    difference: float
    interval: tuple[float, float] | None
    p: float
    p_holm: float
    wins: int
    ties: int
    losses: int
    mean_abs_difference: float
    largest: dict[str, float]
    n_infinite: int  # objects that are infinite on either side

    def swapped(self) -> "Difference":
        return replace(
            self,
            mean_a=self.mean_b,
            mean_b=self.mean_a,
            difference=-self.difference,
            interval=self.interval and (-self.interval[1], -self.interval[0]),
            wins=self.losses,
            losses=self.wins,
            largest={name: -delta for name, delta in self.largest.items()},
        )


def paired_differences(pairs: Mapping[Column, Pairs]) -> dict[Column, Difference]:
    return differences_of_many([pairs])[0]


def differences_of_many(comparisons: Sequence[Mapping[Column, Pairs]]) -> list[dict[Column, Difference]]:
    """Test all columns of all comparisons at once. Holm's correction is within each comparison."""
    every = {(index, column): own for index, pairs in enumerate(comparisons) for column, own in pairs.items()}
    finite = {key: _finite_deltas(objects) for key, objects in every.items()}
    intervals = bootstrap_intervals(finite)
    # Where no difference is finite, the test goes by their signs.
    p_values = permutation_p_values({key: finite[key] or _signs(objects) for key, objects in every.items()})
    results = []
    for index, pairs in enumerate(comparisons):
        own = {column.key: p_values[index, column] for column in pairs}
        adjusted = holm(own)
        results.append(
            {
                column: _difference(
                    column, objects, intervals.get((index, column)), own[column.key], adjusted[column.key]
                )
                for column, objects in pairs.items()
            }
        )
    return results


def _difference(
    column: Column, pairs: Pairs, interval: tuple[float, float] | None, p: float, p_holm: float
) -> Difference:
    apart = {name: delta for name, delta in _deltas(pairs).items() if float(column.spell(delta))}
    wins = sum((delta < 0) == column.lower_is_better for delta in apart.values())
    sample, lead = _finite_deltas(pairs), sum(_signs(pairs))
    return Difference(
        n=len(pairs),
        mean_a=mean([a for a, _ in pairs.values()]),
        mean_b=mean([b for _, b in pairs.values()]),
        difference=mean(sample) if sample else lead and math.copysign(math.inf, lead),
        interval=interval,
        p=p,
        p_holm=p_holm,
        wins=wins,
        ties=len(pairs) - len(apart),
        losses=len(apart) - wins,
        mean_abs_difference=mean_abs_difference(pairs),
        largest=dict(sorted(apart.items(), key=lambda pair: -abs(pair[1]))[:_LARGEST]),
        n_infinite=len(pairs) - len(sample),
    )


def _signs(pairs: Pairs) -> list[float]:
    return [float((a > b) - (a < b)) for a, b in pairs.values()]


def _deltas(pairs: Pairs) -> dict[str, float]:
    return {name: 0.0 if a == b else a - b for name, (a, b) in pairs.items()}


def _finite_deltas(pairs: Pairs) -> list[float]:
    return [a - b for a, b in pairs.values() if math.isfinite(a - b)]


def mean_abs_difference(pairs: Pairs) -> float:
    finite = [abs(delta) for delta in _finite_deltas(pairs)]
    return mean(finite) if finite else max(map(abs, _deltas(pairs).values()))
