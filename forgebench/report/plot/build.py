"""The curves of a plot. Each point is a table's row, so it is final when that row is, and has its numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import mode

from forgebench.errors import InputError
from forgebench.registry.catalog import tagged_labels
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState
from forgebench.registry.tags import TaggedName, value_order
from forgebench.registry.wording import listing, unknown
from forgebench.report.table.build import Table, TableOptions, interval_note, tables_of
from forgebench.report.table.columns import Column
from forgebench.report.table.layout import table_notes
from forgebench.report.table.rows import Row
from forgebench.report.table.scope import EVERY, read_scope, table_states

SETTING = "setting"


@dataclass
class Curve:
    label: str
    points: dict[str, Row] = field(default_factory=dict)  # by the value of x; a pending row leaves a gap
    level: Row | None = None  # of a method that lacks the tag, which is drawn as a level line

    @property
    def rows(self) -> list[Row]:
        return [self.level] if self.level else list(self.points.values())


@dataclass(frozen=True)
class Plot:
    x: str
    values: list[str]  # of x, in order
    curves: list[Curve]
    tables: list[Table]
    by_std: bool  # whether the intervals are standard deviations, in place of bootstrap intervals

    @property
    def states(self) -> list[CellState]:
        return [state for table in self.tables for state in table.states]

    @property
    def titles(self) -> dict[Column, str]:
        return {column: column.headed(table.convention) for table in self.tables for column in table.columns}

    def interval(self, row: Row, column: Column) -> tuple[float, float] | None:
        if (std := row.std.get(column.key)) is not None and self.by_std:
            return row.values[column.key] - std, row.values[column.key] + std
        return row.intervals.get(column.key)

    @property
    def caption(self) -> str:
        """Say what the points and the bands are, what is left out, and all that the tables would."""
        rows = [(table, row) for table in self.tables for row in table.rows]
        final, over = [row for _, row in rows if row.status == "final"], " and ".join(self.tables[0].over)
        usual = mode(row.count for row in final) if final else "0"
        others = [
            f"{row.count} for {self._name(table, row)}"
            for table, row in rows
            if row.status == "final" and row.count != usual
        ]
        notes = [f"n = {usual}" + f", but {listing(others, 5)}" * bool(others) + "."]
        if (repeats := sorted({len(row.entry.states) for row in final})) != [1]:
            notes.append(f"A point is the mean over {over}, of {' or '.join(map(str, repeats))} runs.")
        if self.by_std:
            notes.append(f"Bands: ± the sample standard deviation over {over}.")
        elif any(row.intervals for row in final):
            notes.append(interval_note((row.n for row in final), "Bands"))
        if pending := [self._name(table, row) for table, row in rows if row.status != "final"]:
            notes.append(f"Not final, and left out: {listing(pending, 5)}.")
        return " ".join([*notes, *(note.removesuffix(".") + "." for note in table_notes(*self.tables, legend=False))])

    def _name(self, table: Table, row: Row) -> str:
        return row.entry.label + f" in {table.title}" * (len(self.tables) > 1)


def build_plot(
    registry: Registry,
    datasets: str,
    setting_names: str,
    overrides: Sequence[str] = (),
    *,
    x: str,
    metrics: str | None = None,
    methods: str | None = None,
    over: str | None = None,
    std: bool = False,
) -> Plot:
    """Find a curve for each method. Seeds are averaged, unless `over` names other tags or `x` is the seed."""
    scope = read_scope(registry, datasets, setting_names)
    panels = [table_states(registry, *pair, overrides) for pair in scope]
    if x == SETTING and len({setting for _, setting in scope}) == 1:
        panels = [table_states(registry, *pair, overrides) for pair in read_scope(registry, datasets, EVERY)]
    tags = sorted({key for states in panels for state in states for key in state.cell.name.tags})
    if x not in (SETTING, *tags):
        raise unknown("tag", x, [*tags, SETTING], "--x takes a tag of the cells, or setting")
    if over is None and "seed" in tags and x != "seed":
        over = "seed"
    if x in (over or "").split(","):
        raise InputError(f"{x} cannot be both --x and --over")
    if std and over is None:
        raise InputError("--std needs cells that differ by seed, or --over TAG")
    tables = tables_of(registry, panels, overrides, TableOptions(metrics, methods, over, ci=not std))
    curves = _curves(registry, tables, x)
    values = list(dict.fromkeys(value for curve in curves for value in curve.points))
    if not values:
        raise InputError(f"none of these methods has the tag {x}")
    if x == SETTING and "," in setting_names:
        return Plot(x, list(dict.fromkeys(table.states[0].cell.setting for table in tables)), curves, tables, std)
    return Plot(x, sorted(values, key=value_order), curves, tables, std)


def _curves(registry: Registry, tables: Sequence[Table], x: str) -> list[Curve]:
    cells, labels = [table.states[0].cell for table in tables], tagged_labels(registry)
    places = [cell.dataset.name if x == SETTING else table.title for cell, table in zip(cells, tables, strict=True)]
    curves: dict[tuple[str, str, bool], Curve] = {}
    for table, place in zip(tables, places, strict=True):
        for row in table.rows:
            cell, name, label = row.state.cell, TaggedName.parse(row.entry.method), row.entry.label
            value = cell.setting if x == SETTING else name.tags.get(x)
            if x in name.tags:
                name = name.without([x])
                label = labels.get(str(name)) or name.labelled(cell.base_label)
            label += f", {place}" * (len(set(places)) > 1)
            curve = curves.setdefault((str(name), place, value is None), Curve(label))
            if value is None:
                curve.level = row
            else:
                curve.points[value] = row
    return list(curves.values())
