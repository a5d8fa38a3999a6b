"""One side of a comparison: our own cells, or another evaluator's imported rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from forgebench.registry.db.connection import Registry
from forgebench.registry.ingest.imported import load_imported
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.means import VIEW_PARTS, Means, PartMeans
from forgebench.registry.state.results import object_means
from forgebench.registry.tags import ambiguous, matching
from forgebench.registry.wording import unknown
from forgebench.report.table.build import judged_on
from forgebench.report.table.columns import Column, column_values
from forgebench.report.table.entries import Entry, entries_of


@dataclass(frozen=True)
class Side:
    name: str
    per_object: Mapping[str, Means]
    entry: Entry | None  # None for imported rows
    tags: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)  # imported: object → part → views
    # What has been looked up is kept for the next pairing.
    _exempt: dict[Column, set[str]] = field(default_factory=dict, init=False, repr=False)
    _values: dict[Column, dict[str, float]] = field(default_factory=dict, init=False, repr=False)

    @property
    def states(self) -> Sequence[CellState]:
        return self.entry.states if self.entry else ()

    @property
    def failures(self) -> list[str]:
        return self.entry.failures if self.entry else []

    @cached_property
    def has_infinite_values(self) -> bool:
        return any(part.n_infinite for own in self.per_object.values() for part in (own.iv, own.nv, own.geometry))

    def values(self, column: Column) -> dict[str, float]:
        if column not in self._values:
            self._values[column] = column_values(self.per_object, self.per_object, column)
        return self._values[column]

    def applies(self, column: Column, names: Sequence[str]) -> bool:
        """Tell whether the column applies to all of these objects."""
        entry = self.entry
        if entry and column not in self._exempt:
            self._exempt[column] = {name for name in self.per_object if entry.why_not(name, column)}
        return self._exempt.get(column, set()).isdisjoint(names)


def entry_named(states: Sequence[CellState], name: str, over: Sequence[str]) -> Entry | None:
    """Find the one cell that has this name, or else the cells that differ only by the tags `over`."""
    for keys in ((), over):
        entries = {entry.method: entry for entry in entries_of(states, keys)}
        if len(found := matching(name, entries)) == 1:
            return entries[found[0]]
    if found := found or matching(name, [state.cell.method for state in states]):
        raise ambiguous(name, found, ", or average them with --over TAG")
    return None


def own_side(registry: Registry, entry: Entry, columns: Sequence[Column]) -> Side:
    entry = replace(entry, states=(*judged_on(entry.states, columns),))
    shown = {state.cell.method: object_means(registry, state) for state in entry.states}
    return Side(entry.method, entry.object_means(shown), entry)


def imported_side(registry: Registry, states: Sequence[CellState], name: str) -> Side:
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
