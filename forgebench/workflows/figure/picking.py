"""Which objects a figure shows, and the sentence that says how they were chosen."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

from forgebench.errors import InputError
from forgebench.registry.state.cells import CellState
from forgebench.registry.wording import unknown
from forgebench.report.table.columns import Column

DEFAULT_COUNT = 4


class Rule(StrEnum):
    RANDOM = "random"
    BEST = "best"
    MEDIAN = "median"
    WORST = "worst"


@dataclass(frozen=True)
class Picked:
    names: list[str]
    sentence: str


def named(names: Sequence[str], state: CellState) -> Picked:
    for name in names:
        if name not in state.objects:
            raise unknown("object", name, state.objects, "check --objects", state.cell.dataset.name)
    excluded = [name for name in names if name in state.excluded]
    remark = f" Excluded from the means: {', '.join(excluded)}." if excluded else ""
    return Picked(list(dict.fromkeys(names)), f"Objects: chosen by name.{remark}")


def at_random(states: Sequence[CellState], count: int, seed: int) -> Picked:
    """Sort by a hash, so that a seed gives the same objects on any machine, and a larger count only adds rows."""
    names, pool = _candidates(states)
    names.sort(key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest())
    return Picked(names[:count], f"Objects: {min(count, len(names))} of {pool}, at random with seed {seed}.")


def by_rank(
    states: Sequence[CellState], rule: Rule, count: int, column: Column, values: Mapping[str, Mapping[str, float]]
) -> Picked:
    """Rank objects by the mean of `values`, which has each ranking method's values by object, under its label."""
    names, pool = _candidates(states)
    ranked = [name for name in names if all(name in each for each in values.values())]
    if not values or not ranked:
        raise InputError(f"no object has a {column.title()} to rank it by; choose another --metric")
    if len(ranked) < len(names):
        pool = f"the {len(ranked):,} that have a value, among {pool}"
    sign = 1 if column.lower_is_better else -1
    ranked.sort(key=lambda name: sign * fmean(each[name] for each in values.values()), reverse=rule is Rule.WORST)
    count = min(count, len(ranked))
    start = (len(ranked) - count) // 2 if rule is Rule.MEDIAN else 0
    which = "nearest the median" if rule is Rule.MEDIAN else rule
    whose = f"of {next(iter(values))}" if len(values) == 1 else f"averaged over {', '.join(values)}"
    return Picked(
        ranked[start : start + count], f"Objects: the {count} {which} of {pool}, by {column.title()} {whose}."
    )


def _candidates(states: Sequence[CellState]) -> tuple[list[str], str]:
    """List the expected objects that every cell has scored, and say what they are."""
    expected = states[0].expected
    names = sorted(set(expected).intersection(*(state.scored for state in states)))
    if not names:
        raise InputError("no object is scored under all of these methods; `forge status` says what is left")
    if len(names) == len(expected):
        return names, f"{len(names):,}"
    return names, f"the {len(names):,} of {len(expected):,} that every method has scored so far (not final)"
