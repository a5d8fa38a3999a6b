"""Where the marks of a chart go, as percentages of its axis."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import quantiles

from forgebench.jobs import F_CURVE_THRESHOLDS


@dataclass(frozen=True)
class Spread:
    """One method's values over objects: a box between the quartiles, with whiskers and a dot for each outlier."""

    quartiles: list[float]
    whiskers: tuple[float, float]
    outliers: list[tuple[str, float, float]]  # object, value, position
    median: float


@dataclass(frozen=True)
class Distribution:
    ticks: list[tuple[str, float]]
    spreads: dict[str, Spread]
    infinite: int  # values left out


def distribution(values: Mapping[str, Mapping[str, float]]) -> Distribution | None:
    """`values` is method → object → value. All methods share one axis."""
    finite = {
        method: kept
        for method, objects in values.items()
        if (kept := {name: value for name, value in objects.items() if math.isfinite(value)})
    }
    if not finite:
        return None
    everything = [value for objects in finite.values() for value in objects.values()]
    ticks = round_ticks(min(everything), max(everything))
    return Distribution(
        labelled(ticks),
        {method: _spread(objects, ticks) for method, objects in finite.items()},
        sum(map(len, values.values())) - len(everything),
    )


def round_ticks(low: float, high: float) -> list[float]:
    """Up to six multiples of 1, 2 or 5 times a power of ten that enclose both ends."""
    span = max(high - low, 1e-4, abs(high) * 1e-3)
    power = 10.0 ** math.floor(math.log10(span / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 4)
    first = math.floor(low / step)
    return [round(index * step, 10) for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


def labelled(ticks: Sequence[float]) -> list[tuple[str, float]]:
    """Give each tick's text and position."""
    return [(f"{tick:.10g}", position(tick, ticks)) for tick in ticks]


def threshold_position(threshold: float) -> float:
    """On a logarithmic axis."""
    return position(math.log(threshold), [math.log(F_CURVE_THRESHOLDS[0]), math.log(F_CURVE_THRESHOLDS[-1])])


def position(value: float, ticks: Sequence[float]) -> float:
    return round(100 * (value - ticks[0]) / (ticks[-1] - ticks[0]), 2)


def _spread(objects: Mapping[str, float], ticks: Sequence[float]) -> Spread:
    values = list(objects.values())
    lower, median, upper = quantiles(values, n=4, method="inclusive") if len(values) > 1 else values * 3
    reach = 1.5 * (upper - lower)
    inside = {name: value for name, value in objects.items() if lower - reach <= value <= upper + reach} or objects
    return Spread(
        [position(value, ticks) for value in (lower, median, upper)],
        (position(min(inside.values()), ticks), position(max(inside.values()), ticks)),
        [(name, value, position(value, ticks)) for name, value in objects.items() if name not in inside],
        median,
    )
