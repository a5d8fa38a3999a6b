"""Two methods, or one method under two evaluators, compared object by object."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from forgebench.errors import InputError
from forgebench.registry.catalog import read_protocols, unknown
from forgebench.registry.db.connection import Registry
from forgebench.registry.ingest.imported import load_imported
from forgebench.registry.state.cells import CellState, cell_state
from forgebench.registry.state.results import Groups, object_means, view_results
from forgebench.report.compare.statistics import bootstrap_intervals, holm, permutation_p_values
from forgebench.report.table.build import table_states
from forgebench.report.table.columns import Column, choose_columns, column_values, mean, scored_columns

# Differences of infinite PSNRs have no value, and above this the images differ only by float rounding.
PSNR_CAP = 100.0
_LARGEST = 3

Pairs = dict[str, tuple[float, float]]  # object → A's value, B's value


@dataclass(frozen=True)
class Side:
    name: str
    per_object: Mapping[str, Groups]
    state: CellState | None  # None for imported rows


@dataclass(frozen=True)
class Difference:
    """A minus B. A win is an object on which A is better, and a tie one whose difference prints as zero."""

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
    n_capped: int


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


def compare_methods(
    registry: Registry,
    dataset: str,
    setting: str,
    a: str,
    b: str,
    settings: Sequence[str] = (),
    *,
    metrics: str | None = None,
    common: bool = False,
) -> Comparison:
    states = table_states(registry, dataset, setting, settings)
    first, second = (_side(registry, states, name) for name in (a, b))
    expected = states[0].expected
    names = [name for name in expected if name in first.per_object and name in second.per_object]
    columns = choose_columns(scored_columns(states[0].protocol), metrics or "all")
    if any(side.state and not side.per_object[name]["geometry"] for side in (first, second) for name in names):
        # As in the table: splats among the meshes leave geometry not applicable.
        columns = [column for column in columns if column.part != "geometry"]
    pairs = {column: found for column in columns if (found := _pairs(first, second, names, column))}
    if names and not pairs:
        raise InputError(f"{a} and {b} share none of these metrics; see --metrics, or --map in `forge import`")
    gaps = _gaps(first, second, expected, names, pairs)
    if not names or (gaps and not common):
        return Comparison(first, second, states[0], "pending", len(names), gaps)
    result = Comparison(first, second, states[0], "partial" if gaps else "final", len(names), gaps, pairs)
    result.differences = paired_differences(pairs)
    for ours, theirs in ((first, second), (second, first)):
        if ours.state and not theirs.state:
            result.variants = _variants(registry, ours.state, theirs, names, list(pairs))
            result.other_views = _other_views(registry, ours.state, theirs, names)
    return result


def paired_differences(pairs: Mapping[Column, Pairs]) -> dict[Column, Difference]:
    deltas = {column: _deltas(column, objects) for column, objects in pairs.items()}
    samples = {column.key: list(objects.values()) for column, objects in deltas.items()}
    intervals, p_values = bootstrap_intervals(samples), permutation_p_values(samples)
    adjusted = holm(p_values)
    results = {}
    for column, objects in deltas.items():
        apart = {name: delta for name, delta in objects.items() if float(column.spell(delta))}
        wins = sum((delta < 0) == column.lower_is_better for delta in apart.values())
        results[column] = Difference(
            n=len(objects),
            mean_a=mean([_capped(column, a) for a, _ in pairs[column].values()]),
            mean_b=mean([_capped(column, b) for _, b in pairs[column].values()]),
            difference=mean(objects.values()),
            interval=intervals.get(column.key),
            p=p_values[column.key],
            p_holm=adjusted[column.key],
            wins=wins,
            ties=len(objects) - len(apart),
            losses=len(apart) - wins,
            mean_abs_difference=mean([abs(delta) for delta in objects.values()]),
            largest=dict(sorted(apart.items(), key=lambda pair: -abs(pair[1]))[:_LARGEST]),
            n_capped=sum(_capped(column, max(both)) != max(both) for both in pairs[column].values()),
        )
    return results


def _capped(column: Column, value: float) -> float:
    return min(value, PSNR_CAP) if column.metric == "psnr" else value


def _deltas(column: Column, pairs: Pairs) -> dict[str, float]:
    return {name: _capped(column, a) - _capped(column, b) for name, (a, b) in pairs.items()}


def _side(registry: Registry, states: Sequence[CellState], name: str) -> Side:
    for state in states:
        if state.cell.method == name:
            return Side(name, object_means(registry, state), state)
    cell = states[0].cell
    imported = {
        f"{rows.method}@{rows.evaluator}": rows.rows
        for rows in load_imported(registry, cell.dataset.name, cell.setting)
    }
    if name not in imported:
        known = [*(state.cell.method for state in states), *imported]
        raise unknown("method", name, known, "imported rows are named METHOD@EVALUATOR", cell.dataset.name)
    return Side(name, imported[name], None)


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
        settings = tuple(protocol.settings_from(default))
        state = cell_state(registry, cell.dataset.name, cell.setting, cell.method, settings)
        if set(names) <= set(state.scored):
            variant = Side(cell.method, object_means(registry, state), state)
            deltas = {column: _deltas(column, _pairs(variant, theirs, names, column)) for column in columns}
            gaps[settings] = {column: mean([*map(abs, found.values())]) for column, found in deltas.items() if found}
    return gaps


def _other_views(registry: Registry, ours: CellState, theirs: Side, names: Sequence[str]) -> list[str]:
    """The objects that the other evaluator scored on other views, where its files name them."""
    views = view_results(registry, ours, names)
    return [
        name
        for name in names
        if any(set(tags) != set(views[name][part]) for part, tags in theirs.per_object[name]["tags"].items())
    ]
