"""What the site shows of one dataset and setting: its table, its objects from worst to best, and their pictures."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.results import ObjectJson, f_curves, scored_objects, view_tuples
from forgebench.registry.state.statuses import ObjectStatus
from forgebench.report.site.pictures import Look, ObjectPictures
from forgebench.report.table.build import TableOptions, judged_on, shown_means, tables_of
from forgebench.report.table.columns import VIEW_PARTS, Column, cell_columns, column_values, mean

GALLERY_SIZE = 12

ObjectViews: TypeAlias = dict[str, ObjectJson]  # one object's `view_tuples`, by each method that has scored it


def file_name(*names: str) -> str:
    """Readable, safe in a URL and on any file system, and different for names that differ only in case."""
    digest = hashlib.sha256(repr(names).encode()).hexdigest()[:8]
    return f"{saved_name(*names)[:60].strip('-')}-{digest}"


def saved_name(*names: str) -> str:
    """Name a file that a reader saves."""
    return re.sub("[^A-Za-z0-9_]+", "-", "-".join(names))


def view_tags(views: ObjectViews) -> list[tuple[str, str]]:
    """Each view's part and tag, which are the same under every method."""
    results = next(iter(views.values()), {})
    return [(part, tag) for part in VIEW_PARTS for tag in results.get(part, ())]


class Section:
    """Cells that the gate withholds are in `states` and the table, and nowhere else."""

    def __init__(
        self, registry: Registry, states: list[CellState], partial: bool, overrides: Sequence[str] = ()
    ) -> None:
        first, self.partial, self.overrides = states[0], partial, overrides
        self.all_states = states  # judged on all their metrics, while `states` are judged on the table's
        self.table = tables_of(registry, [states], overrides, TableOptions(partial=partial, ci=True))[0]
        self.states = judged_on(states, self.table.columns)
        rows = [row.state for row in self.table.rows if row.status != "pending"]
        # Beyond the table, a metric is shown only if it is there for every object behind the table.
        lacking = {name for row in rows for each in scored_objects(row) for name in each.lacking or ()}
        complete = [name for name in first.protocol.metrics if name not in lacking]
        whole = first.showing(complete)
        self.shown = [replace(row, protocol=whole.protocol, signature=whole.signature) for row in rows]
        self.dataset, self.setting, self.protocol = first.cell.dataset.name, first.cell.setting, whole.protocol
        self.folder = file_name(self.dataset, self.setting)
        self.all_columns = cell_columns(whole)
        self.means = means = shown_means(registry, self.shown, partial)
        self.labels = {state.cell.method: state.cell.label + " †" * (not state.final) for state in self.shown}
        self.excluded = first.excluded
        self.values = {
            column: {
                state.cell.method: column_values(means[state.cell.method], state.scored, column) for state in self.shown
            }
            for column in self.all_columns
        }
        self.columns = [column for column in self.all_columns if any(self.values[column].values())]
        # Novel-view LPIPS, the protocol's primary metric, wherever it is scored.
        self.columns.sort(key=lambda column: (not column.declaration.is_ranked, column.part != "nv"))
        self.pictures: dict[str, dict[str, ObjectPictures]] = {}  # object → method → pictures
        self._registry = registry

    @cached_property
    def object_means(self) -> dict[Column, dict[str, float]]:
        """Each object's mean over the methods, the GT ceiling aside."""
        methods = [state.cell.method for state in self.shown if not state.cell.is_ceiling] or list(self.labels)
        means = {}
        for column in self.columns:
            values: dict[str, list[float]] = {}
            for method in methods:
                for name, value in self.values[column][method].items():
                    values.setdefault(name, []).append(value)
            means[column] = {name: mean(found) for name, found in values.items()}
        return means

    @cached_property
    def objects(self) -> list[str]:
        """Worst first, by the first column; those without it come last."""
        if not self.columns:
            return []
        scores = self.object_means[self.columns[0]]
        ranked = sorted(scores, key=scores.__getitem__, reverse=self.columns[0].lower_is_better)
        return ranked + sorted({name for state in self.shown for name in state.scored} - set(scores))

    @property
    def pages(self) -> list[str]:
        return [*self.objects, *self.excluded]

    @cached_property
    def has_page(self) -> set[str]:
        return set(self.pages)

    def views(self, names: Sequence[str]) -> dict[str, ObjectViews]:
        """Read afresh, since all of a large study's would take gigabytes."""
        found: dict[str, ObjectViews] = {name: {} for name in names}
        for state in self.shown:
            for name, results in view_tuples(self._registry, state, names).items():
                found[name][state.cell.method] = results
        return found

    def scored_in(self, name: str) -> list[CellState]:
        return [state for state in self.shown if state.objects[name].state is ObjectStatus.SCORED]

    def is_tried(self, name: str) -> bool:
        """Whether each method has its pictures of the object, or a reason for having none."""
        return len(self.pictures.get(name, ())) == len(self.scored_in(name))

    def drawn(self, name: str) -> list[ObjectPictures]:
        return [pictures for pictures in self.pictures.get(name, {}).values() if not pictures.failure]

    def gallery(self) -> list[str]:
        return [name for name in self.objects if any(found.views for found in self.drawn(name))]

    def shape_gallery(self) -> list[str]:
        return [name for name in self.objects if any(found.sides(Look.ERROR) for found in self.drawn(name))]

    def worst_view(self, name: str) -> tuple[str, str]:
        views, column = self.views([name])[name], Column("nv", self.protocol.metric(self.protocol.view_metrics[0]))

        def badness(view: tuple[str, str]) -> float:
            total = sum(results[view[0]][view[1]][0] or 0 for results in views.values())
            return total if column.lower_is_better else -total

        tags = [view for view in view_tags(views) if any(view[1] in found.views for found in self.drawn(name))]
        return max([view for view in tags if view[0] == "nv"] or tags, key=badness)

    def f_curves(self) -> dict[str, list[float]]:
        """Each method's mean F-score at each threshold."""
        curves: dict[str, list[float]] = {}
        for state in self.shown:
            by_object: Mapping[str, Sequence[float]] = f_curves(self._registry, state)
            if state.scored and set(state.scored) <= set(by_object):
                points = zip(*(by_object[name] for name in state.scored), strict=True)
                curves[state.cell.method] = [mean(values) for values in points]
        return curves
