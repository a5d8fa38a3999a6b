"""What each chart shows. scripts/charts.js draws them, at the width of the page or of a saved file."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from forgebench.jobs import F_CURVE_THRESHOLDS
from forgebench.registry.wording import counted
from forgebench.report.compare.build import LEVEL, Comparison
from forgebench.report.site.axes import distribution, labelled, position, round_ticks, threshold_position
from forgebench.report.site.data import saved_name
from forgebench.report.site.standings import TOO_FEW, Standings
from forgebench.report.site.tables import ShownTable
from forgebench.report.table.build import Table, interval_note
from forgebench.report.table.columns import Column, column_values, mean

TEST_NOTE = (
    f"A lead is clear if a paired permutation test over objects gives p < {LEVEL}, "
    "after Holm's correction over all metrics."
)
_VIEW_WORDS = "IV: input views. NV: novel views."


@dataclass(frozen=True)
class Series:
    """One row or line of a chart. `at` holds positions from 0 to 100, whose meaning depends on the chart's kind."""

    label: str
    colour: int
    at: Sequence[float]
    text: str = ""
    standing: str = ""
    outliers: Sequence[tuple[str, str, float]] = ()  # object, value, position


@dataclass(frozen=True)
class Chart:
    kind: str
    title: str
    name: str  # of its file
    notes: Sequence[str]  # printed under it in a saved file
    remark: str = ""  # printed under it on the page too
    ticks: Sequence[tuple[str, float]] = ()
    series: Sequence[Series] = ()
    sides: Sequence[Series] = ()  # the two methods of a comparison


def mean_charts(standings: Standings, colours: Mapping[str, int]) -> Iterator[Chart]:
    """Chart each column's means and their intervals. The GT ceiling would squeeze the methods together."""
    table = standings.table
    for column in table.columns:
        rows = [row for row in table.rows if math.isfinite(row.values.get(column.key, math.nan))]
        if not (rows := [row for row in rows if not row.entry.is_ceiling]):
            continue
        numbers = [[row.values[column.key], *row.intervals.get(column.key, ())] for row in rows]
        ticks, lead = round_ticks(min(map(min, numbers)), max(map(max, numbers))), standings.lead(table, column)
        series = [
            Series(
                standings.labels[row.entry.method],
                colours[row.entry.method],
                [position(value, ticks) for value in own],
                column.spell(own[0]),
                lead.standing(row) if lead else "",
            )
            for row, own in zip(rows, numbers, strict=True)
        ]
        notes = [interval_note((row.n for row in rows), "Bars")] * any(len(own) > 1 for own in numbers)
        notes += [TEST_NOTE] * bool(lead)
        notes += ["Green marks a clear lead. Grey marks the best and those that cannot be told from it."] * bool(lead)
        remark = str(lead or _why_untested(column))
        yield _chart("means", table, column, notes, remark, labelled(ticks), series)


def distribution_charts(standings: Standings, colours: Mapping[str, int]) -> Iterator[Chart]:
    """Chart the methods that have a number in the table: one with splats among its meshes has no geometry."""
    table = standings.table
    for column in table.columns:
        values = {
            row.entry.method: column_values(standings.sides[row.entry.method].per_object, row.objects, column)
            for row in table.rows
            if column.key in row.values
        }
        if not (found := distribution(values)):
            continue
        series = [
            Series(
                standings.labels[method],
                colours[method],
                [spread.whiskers[0], *spread.quartiles, spread.whiskers[1]],
                column.spell(spread.median),
                outliers=[(name, column.spell(value), at) for name, value, at in spread.outliers],
            )
            for method, spread in found.spreads.items()
        ]
        notes = ["Over objects: the median, the quartiles, whiskers to 1.5 times the box, and outliers."]
        notes.append("The number at the right is the median.")
        remark = f"Infinite values left out: {found.infinite:,}." * bool(found.infinite)
        yield _chart("distribution", table, column, notes, remark, found.ticks, series)


def f_curve_chart(standings: Standings, colours: Mapping[str, int]) -> Chart | None:
    table, by_cell, series = standings.table, standings.section.f_curves(), []
    for method, side in standings.sides.items():
        # Partial seeds may have scored different objects, so their curves cannot be averaged.
        alike = all(state.scored == side.states[0].scored for state in side.states)
        if alike and all(state.cell.method in by_cell for state in side.states):
            points = zip(*(by_cell[state.cell.method] for state in side.states), strict=True)
            series.append(Series(standings.labels[method], colours[method], [100 * mean(each) for each in points]))
    if not series:
        return None
    ticks = [(f"{threshold:g}", threshold_position(threshold)) for threshold in F_CURVE_THRESHOLDS]
    title, name = f"{table.title}: F-score against threshold ↑", saved_name(table.title, "f-score")
    notes = ["Means over objects, at each rule. The markers only tell the lines apart.", *_table_notes(table)]
    return Chart("curve", title, name, notes, "", ticks, series)


def wins_chart(result: Comparison, standings: Standings, table: ShownTable, sides: Sequence[Series]) -> Chart | None:
    """Chart on how many objects each method is better, by each metric that has a direction."""
    series = []
    for column, found in result.differences.items():
        if column.declaration.is_ranked:
            shares = [100 * count / found.n for count in (found.wins, found.ties, found.losses)]
            winner = {result.a.name: "a", result.b.name: "b"}.get(result.better(column) or "", "")
            counts = f"{found.wins}/{found.ties}/{found.losses}"
            series.append(Series(column.headed(standings.table.convention), 0, shares, counts, winner))
    title = f"{standings.table.title}: {sides[0].label} against {sides[1].label}"
    remark = "The objects on which A is better, tied and worse. A bar is solid where that method's lead is clear."
    notes = [TEST_NOTE, *table.notes, _VIEW_WORDS]
    return Chart("wins", title, f"{table.name}-wins", notes, remark, series=series, sides=sides) if series else None


def scatter_charts(
    result: Comparison, standings: Standings, table: ShownTable, sides: Sequence[Series]
) -> dict[str, Chart]:
    """Frame a chart of A against B for each column's key. Its points come from the section's scores."""
    charts, tested = {}, f"The chart is from a comparison that shows {counted(len(result.pairs), 'metric')}."
    for column, pairs in result.pairs.items():
        found, ends = result.differences[column], [value for both in pairs.values() for value in both]
        ends = list(filter(math.isfinite, ends)) or [0.0]
        bounds = f" [{', '.join(column.spell(bound, '+') for bound in found.interval)}]" if found.interval else ""
        remark = f"A − B = {column.spell(found.difference, '+')}{bounds}; p (Holm) = {found.p_holm:.4f}. "
        if winner := result.better(column):
            remark += f"{standings.labels[winner]} is better."
        elif column.declaration.is_ranked and result.status == "final":
            remark += TOO_FEW if result.has_too_few_objects else "The two cannot be told apart."
        remark += f" Infinite values keep {found.n_infinite:,} of the objects off the chart." * bool(found.n_infinite)
        charts[column.key] = Chart(
            "scatter",
            f"{standings.table.title}: {column.headed(standings.table.convention)}, object by object",
            saved_name(table.name, column.key),
            [f"Each dot is one of {found.n:,} objects. {tested}", *table.notes, _VIEW_WORDS],
            remark,
            labelled(round_ticks(min(ends), max(ends))),
            sides=sides,
        )
    return charts


def _chart(
    kind: str,
    table: Table,
    column: Column,
    notes: list[str],
    remark: str,
    ticks: Sequence[tuple[str, float]],
    series: Sequence[Series],
) -> Chart:
    title, name = f"{table.title}: {column.headed(table.convention)}", saved_name(table.title, column.key, kind)
    return Chart(kind, title, name, [*notes, *_table_notes(table)], remark, ticks, series)


def _table_notes(table: Table) -> list[str]:
    """List what a chart must say to stand alone: its sample, the methods that it lacks, and the table's caveats."""
    counts = "; ".join(f"{row.entry.label} {row.count}" for row in table.rows)
    alike = len({row.count for row in table.rows}) == 1
    notes = [f"Objects: {table.rows[0].count if alike else counts}."]
    notes += ["† partial: over the objects scored so far; not final."] * any(r.status == "partial" for r in table.rows)
    notes += [f"Each method is averaged over its {' and '.join(table.over)}s."] * bool(table.over)
    return [*notes, *table.notes_on_numbers, _VIEW_WORDS]


def _why_untested(column: Column) -> str:
    if column.declaration.over_set:
        return "This metric is of the whole set of views, so it has no interval and no test."
    return "" if column.declaration.is_ranked else "Neither direction is better, so no method is ranked."
