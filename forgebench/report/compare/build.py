"""Two methods, or one method under two evaluators, compared object by object."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain, islice
from typing import Literal

from forgebench.errors import InputError
from forgebench.metrics.sets import NO_OBJECT_VALUE
from forgebench.registry.db.connection import Registry
from forgebench.registry.protocol_rows import read_protocols
from forgebench.registry.state.cells import CellState, cell_state
from forgebench.registry.state.means import means
from forgebench.registry.state.results import object_means, view_results
from forgebench.report.compare.differences import (
    Difference,
    Pairs,
    differences_of_many,
    mean_abs_difference,
    paired_differences,
)
from forgebench.report.compare.sides import Side, entry_named, imported_side, own_side
from forgebench.report.table.build import judged_on
from forgebench.report.table.columns import Column, cell_columns, choose_columns
from forgebench.report.table.entries import read_over
from forgebench.report.table.scope import table_states

LEVEL = 0.05
# Comparisons that are tested together share their resamples, at about 3 MB each.
_TESTED_TOGETHER = 32


@dataclass
class Comparison:
    """A pending comparison holds no numbers."""

    a: Side
    b: Side
    context: CellState  # any cell of this dataset and setting, for the protocol and the expected objects
    status: Literal["final", "partial", "pending"]
    n: int
    gaps: list[str]
    pairs: dict[Column, Pairs] = field(default_factory=dict)
    differences: dict[Column, Difference] = field(default_factory=dict)
    # Against imported rows: the mean |difference| under each `--set` list that our cell is scored with.
    variants: dict[tuple[str, ...], dict[Column, float]] = field(default_factory=dict)
    other_views: list[str] = field(default_factory=list)
    shares_metrics: bool = True
    unpaired: list[Column] = field(default_factory=list)  # the set metrics that were asked for

    def better(self, column: Column) -> str | None:
        """Name the side that the test shows to be better, if it shows one.

        Partial numbers are never ranked, nor are two evaluators' numbers, nor a difference that prints as zero.
        """
        found = self.differences[column]
        comparable = column.declaration.is_ranked and self.status == "final" and self.a.entry and self.b.entry
        if not comparable or found.p_holm >= LEVEL or not float(column.spell(found.difference)):
            return None
        return self.a.name if (found.difference < 0) == column.lower_is_better else self.b.name

    @property
    def has_too_few_objects(self) -> bool:
        """Tell whether even a win on every object would fall short of the level, once Holm's correction is made."""
        return len(self.differences) * 2.0 ** (1 - self.n) >= LEVEL

    def swapped(self) -> "Comparison":
        """Give the same comparison as B against A."""
        return replace(
            self,
            a=self.b,
            b=self.a,
            pairs={column: {name: (b, a) for name, (a, b) in own.items()} for column, own in self.pairs.items()},
            differences={column: found.swapped() for column, found in self.differences.items()},
        )

    def infinite_values(self, side: Side) -> dict[Column, int]:
        """Count the infinite values that each of a side's means leaves out."""
        if not side.has_infinite_values:
            return {}
        over = cache(partial(means, side.per_object))  # Most columns are over the same objects.
        parts = {column: over(tuple(objects)).part(column.part) for column, objects in self.pairs.items()}
        return {column: n for column, part in parts.items() if (n := part.n_left_out(column.metric))}


def compare_methods(
    registry: Registry,
    dataset: str,
    setting: str,
    a: str,
    b: str,
    overrides: Sequence[str] = (),
    *,
    metrics: str | None = None,
    common: bool = False,
    over: str | None = None,
) -> Comparison:
    """Pair two methods' objects. A name that leaves out the tags `over`, or `seed`, is first averaged over them."""
    states = table_states(registry, dataset, setting, overrides)
    chosen = choose_columns(cell_columns(states[0]), metrics or "all")
    if not (columns := [column for column in chosen if not column.declaration.over_set]):
        raise InputError(f"{NO_OBJECT_VALUE}, so it cannot be paired; see it in `forge table`")
    averaged = read_over(over, states) or ("seed",)
    own = {name: entry_named(states, name, averaged) for name in (a, b)}
    imported = {name: imported_side(registry, states, name) for name in (a, b) if not own[name]}
    for side in imported.values():
        columns = [column for column in columns if side.values(column)] or columns
    states = judged_on(states[:1], columns)
    first, second = (own_side(registry, entry, columns) if (entry := own[name]) else imported[name] for name in (a, b))
    result = _paired(first, second, states[0], columns, common)
    result.unpaired = [column for column in chosen if column.declaration.over_set]
    if not result.shares_metrics:
        raise InputError(f"{a} and {b} share none of these metrics; see --metrics, or --map in `forge import`")
    if result.status == "pending":
        return result
    result.differences = paired_differences(result.pairs)
    names = _shared_objects(first, second, states[0])
    for ours, theirs in ((first, second), (second, first)):
        if len(ours.states) == 1 and not theirs.states:
            result.variants = _variants(registry, ours.states[0], theirs, names, list(result.pairs))
            result.other_views = _other_views(registry, ours.states[0], theirs, names)
    return result


def compare_many(
    sides: Iterable[tuple[Side, Side]], context: CellState, columns: Sequence[Column], common: bool = False
) -> Iterator[Comparison]:
    """Compare each pair of sides. The figures are those that `compare_methods` gives one pair at a time."""
    waiting = (_paired(a, b, context, columns, common) for a, b in sides)
    while results := list(islice(waiting, _TESTED_TOGETHER)):
        for result, differences in zip(results, differences_of_many([each.pairs for each in results]), strict=True):
            yield replace(result, differences=differences)


def _paired(a: Side, b: Side, context: CellState, columns: Sequence[Column], common: bool) -> Comparison:
    """Pair the values that may be shown. They are tested later, with those of the other comparisons."""
    names = _shared_objects(a, b, context)
    # As in the table, a metric that does not apply to one of a cell's predictions does not apply to the cell.
    columns = [column for column in columns if a.applies(column, names) and b.applies(column, names)]
    pairs = {column: found for column in columns if (found := _pairs(a, b, names, column))}
    gaps = _gaps(a, b, context.expected, names, pairs)
    if not pairs or (gaps and not common):
        return Comparison(a, b, context, "pending", len(names), gaps, shares_metrics=bool(pairs or not names))
    return Comparison(a, b, context, "partial" if gaps else "final", len(names), gaps, pairs)


def _shared_objects(a: Side, b: Side, context: CellState) -> list[str]:
    return [name for name in context.expected if name in a.per_object and name in b.per_object]


def _pairs(a: Side, b: Side, names: Sequence[str], column: Column) -> Pairs:
    first, second = a.values(column), b.values(column)
    return {name: (first[name], second[name]) for name in names if name in first and name in second}


def _gaps(a: Side, b: Side, expected: Sequence[str], names: Sequence[str], pairs: Mapping[Column, Pairs]) -> list[str]:
    gaps = []
    for side, other in ((a, b), (b, a)):
        if (count := sum(name in side.per_object for name in expected)) < len(expected):
            gaps.append(f"{side.name} has {count}/{len(expected)} objects")
        unpaired = [other.values(column).keys() - paired.keys() for column, paired in pairs.items()]
        if lacking := set(names).intersection(chain.from_iterable(unpaired)):
            gaps.append(f"{side.name} lacks metrics that {other.name} has for {len(lacking)}, such as {min(lacking)}")
    return gaps


def _variants(
    registry: Registry, ours: CellState, theirs: Side, names: Sequence[str], columns: Sequence[Column]
) -> dict[tuple[str, ...], dict[Column, float]]:
    cell, default = ours.cell, ours.cell.dataset.protocol
    with registry.reading() as db:
        protocols = read_protocols(db).values()
    gaps = {}
    for protocol in dict.fromkeys([default, *protocols]):
        if protocol.name != default.name:
            continue
        overrides = tuple(protocol.overrides_from(default))
        state = cell_state(registry, cell.dataset.name, cell.setting, cell.method, overrides)
        state = state.showing(column.metric for column in columns)
        if set(names) <= set(state.scored):
            variant = Side(cell.method, object_means(registry, state), None)
            pairs = {column: _pairs(variant, theirs, names, column) for column in columns}
            gaps[overrides] = {column: mean_abs_difference(found) for column, found in pairs.items() if found}
    return gaps


def _other_views(registry: Registry, ours: CellState, theirs: Side, names: Sequence[str]) -> list[str]:
    """The objects that the other evaluator scored on other views, where its files name them."""
    views = view_results(registry, ours, names)
    return [
        name for name in names if any(set(tags) != set(views[name][part]) for part, tags in theirs.tags[name].items())
    ]
