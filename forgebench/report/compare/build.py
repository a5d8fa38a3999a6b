"""Two methods, or one method under two evaluators, compared object by object."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, islice
from typing import Any, Literal

from forgebench.errors import InputError
from forgebench.registry.catalog import read_protocols, unknown
from forgebench.registry.db.connection import Registry
from forgebench.registry.ingest.imported import load_imported
from forgebench.registry.state.cells import CellState, cell_state
from forgebench.registry.state.means import VIEW_PARTS, Means, PartMeans, means
from forgebench.registry.state.results import object_means, view_results
from forgebench.registry.tags import ambiguous, matching
from forgebench.report.compare.statistics import bootstrap_intervals, holm, permutation_p_values
from forgebench.report.table.build import judged_on
from forgebench.report.table.columns import Column, cell_columns, choose_columns, column_values, mean
from forgebench.report.table.entries import Entry, entries_of, read_over
from forgebench.report.table.scope import table_states

LEVEL = 0.05
_LARGEST = 3
# Comparisons that are tested together share their resamples, at about 3 MB each.
_TESTED_TOGETHER = 32

Pairs = dict[str, tuple[float, float]]  # object → A's value, B's value


@dataclass(frozen=True)
class Side:
    name: str
    per_object: Mapping[str, Means]
    entry: Entry | None  # None for imported rows
    tags: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)  # imported: object → part → views
    _exempt: dict[Column, set[str]] = field(default_factory=dict, init=False, repr=False)  # kept for the next pairing

    @property
    def states(self) -> Sequence[CellState]:
        return self.entry.states if self.entry else ()

    @property
    def failures(self) -> list[str]:
        return self.entry.failures if self.entry else []

    def applies(self, column: Column, names: Sequence[str]) -> bool:
        """Tell whether the column applies to all of these objects."""
        entry = self.entry
        if entry and column not in self._exempt:
            self._exempt[column] = {name for name in self.per_object if entry.why_not(name, column)}
        return self._exempt.get(column, set()).isdisjoint(names)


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

    def better(self, column: Column) -> str | None:
        """Name the side that the test shows to be better, if it shows one.

        Partial numbers are never ranked, nor are two evaluators' numbers, nor a difference that prints as zero.
        """
        found = self.differences[column]
        comparable = column.declaration.is_ranked and self.status == "final" and self.a.entry and self.b.entry
        if not comparable or found.p_holm >= LEVEL or not float(column.spell(found.difference)):
            return None
        return self.a.name if (found.difference < 0) == column.lower_is_better else self.b.name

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
        parts = {column: means(side.per_object, objects).part(column.part) for column, objects in self.pairs.items()}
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
        raise InputError("a set metric has no value for one object, so it cannot be paired; see it in `forge table`")
    averaged = read_over(over, states) or ("seed",)
    own = {name: _entry_named(states, name, averaged) for name in (a, b)}
    imported = {name: _imported_side(registry, states, name) for name in (a, b) if not own[name]}
    for side in imported.values():
        columns = [column for column in columns if column_values(side.per_object, side.per_object, column)] or columns
    states = judged_on(states[:1], columns)
    first, second = (_own_side(registry, entry, columns) if (entry := own[name]) else imported[name] for name in (a, b))
    result = _paired(first, second, states[0], columns, common)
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


def compare_every_pair(
    sides: Sequence[Side], context: CellState, columns: Sequence[Column], common: bool = False
) -> Iterator[Comparison]:
    """Compare each side with each later one. The figures are those that `compare_methods` gives one pair at a time."""
    waiting = (_paired(a, b, context, columns, common) for a, b in combinations(sides, 2))
    while results := list(islice(waiting, _TESTED_TOGETHER)):
        for result, differences in zip(results, _tested([each.pairs for each in results]), strict=True):
            yield replace(result, differences=differences)


def paired_differences(pairs: Mapping[Column, Pairs]) -> dict[Column, Difference]:
    return _tested([pairs])[0]


def _paired(a: Side, b: Side, context: CellState, columns: Sequence[Column], common: bool) -> Comparison:
    """Pair the values that the gate lets through, and leave them untested."""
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


def _tested(comparisons: Sequence[Mapping[Column, Pairs]]) -> list[dict[Column, Difference]]:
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
        mean_abs_difference=_mean_abs_difference(pairs),
        largest=dict(sorted(apart.items(), key=lambda pair: -abs(pair[1]))[:_LARGEST]),
        n_infinite=len(pairs) - len(sample),
    )


def _signs(pairs: Pairs) -> list[float]:
    return [float((a > b) - (a < b)) for a, b in pairs.values()]


def _deltas(pairs: Pairs) -> dict[str, float]:
    return {name: 0.0 if a == b else a - b for name, (a, b) in pairs.items()}


def _finite_deltas(pairs: Pairs) -> list[float]:
    return [a - b for a, b in pairs.values() if math.isfinite(a - b)]


def _mean_abs_difference(pairs: Pairs) -> float:
    finite = [abs(delta) for delta in _finite_deltas(pairs)]
    return mean(finite) if finite else max(map(abs, _deltas(pairs).values()))


def _entry_named(states: Sequence[CellState], name: str, over: Sequence[str]) -> Entry | None:
    """Find the one cell that has this name, or else the cells that differ only by the tags `over`."""
    for keys in ((), over):
        entries = {entry.method: entry for entry in entries_of(states, keys)}
        if len(found := matching(name, entries)) == 1:
            return entries[found[0]]
    if found := found or matching(name, [state.cell.method for state in states]):
        raise ambiguous(name, found, ", or average them with --over TAG")
    return None


def _own_side(registry: Registry, entry: Entry, columns: Sequence[Column]) -> Side:
    entry = replace(entry, states=(*judged_on(entry.states, columns),))
    shown = {state.cell.method: object_means(registry, state) for state in entry.states}
    return Side(entry.method, entry.object_means(shown), entry)


def _imported_side(registry: Registry, states: Sequence[CellState], name: str) -> Side:
    cell, methods = states[0].cell, [state.cell.method for state in states]
    imported = {
        f"{rows.method}@{rows.evaluator}": rows.rows
        for rows in load_imported(registry, cell.dataset.name, cell.setting)
    }
    if name not in imported:
        raise unknown(
            "method", name, [*methods, *imported], "imported rows are named METHOD@EVALUATOR", cell.dataset.name
        )
    per_object = {
        key: Means(*(_imported_part(row, part) for part in (*VIEW_PARTS, "geometry")))
        for key, row in imported[name].items()
    }
    return Side(name, per_object, None, {key: row["tags"] for key, row in imported[name].items()})


def _imported_part(row: Mapping[str, Any], part: str) -> PartMeans:
    values = row.get(part, {})
    infinite = {metric: 1 for metric, value in values.items() if math.isinf(value)}
    return PartMeans(values, n_infinite=infinite | row.get("n_infinite", {}).get(part, {}))


def _pairs(a: Side, b: Side, names: Sequence[str], column: Column) -> Pairs:
    first, second = (column_values(side.per_object, names, column) for side in (a, b))
    return {name: (value, second[name]) for name, value in first.items() if name in second}


def _gaps(a: Side, b: Side, expected: Sequence[str], names: Sequence[str], pairs: Mapping[Column, Pairs]) -> list[str]:
    gaps = []
    for side, other in ((a, b), (b, a)):
        if (count := sum(name in side.per_object for name in expected)) < len(expected):
            gaps.append(f"{side.name} has {count}/{len(expected)} objects")
        lacking = {
            name
            for column in pairs
            for name in column_values(other.per_object, names, column)
            if name not in pairs[column]
        }
        if lacking:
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
            gaps[overrides] = {column: _mean_abs_difference(found) for column, found in pairs.items() if found}
    return gaps


def _other_views(registry: Registry, ours: CellState, theirs: Side, names: Sequence[str]) -> list[str]:
    """The objects that the other evaluator scored on other views, where its files name them."""
    views = view_results(registry, ours, names)
    return [
        name for name in names if any(set(tags) != set(views[name][part]) for part, tags in theirs.tags[name].items())
    ]
