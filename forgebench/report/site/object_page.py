"""An object's page: its means, shape, placement and views under each method, and where they came from."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from html import escape
from types import NoneType
from typing import NamedTuple

from jinja2 import Environment

from forgebench.metrics.declaration import Metric
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.history import records_by_name
from forgebench.registry.state.records import ObjectRecord
from forgebench.registry.state.statuses import ObjectStatus
from forgebench.report.holds import hold_reason
from forgebench.report.show import object_facts
from forgebench.report.site.data import ObjectViews, Section, view_tags
from forgebench.report.site.pictures import SIDES, Look
from forgebench.report.site.placement import describe_placement
from forgebench.report.table.columns import VIEW_PARTS, Column

_PAGES_AT_ONCE = 50
_PARTS = (*VIEW_PARTS, "geometry")


class ShownMean(NamedTuple):
    text: str
    is_best: bool = False
    why_not: str | None = None  # the reason for n/a


@dataclass(frozen=True)
class MethodEntry:
    """What the page says of one method."""

    method: str
    label: str
    state: str  # the object's state in the cell, or "declared failure"
    detail: str
    means: list[ShownMean]  # by column; empty where the object has no numbers to show
    flags: Mapping[str, str]  # code → sentence
    placement: list[str]  # sentences
    facts: list[tuple[str, str]]

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys(mean.why_not for mean in self.means if mean.why_not))


class ShownView(NamedTuple):
    part: str
    tag: str
    numbers: list[str]  # as HTML, for each method of `Section.labels`


def object_pages(registry: Registry, section: Section, templates: Environment) -> Iterator[tuple[str, str]]:
    """Yield each object's name and page."""
    template, names = templates.get_template("object.html"), section.pages
    columns = sorted(section.columns, key=lambda column: _PARTS.index(column.part))
    constants = {"section": section, "columns": columns, "sides": SIDES, "Look": Look}
    for start in range(0, len(names), _PAGES_AT_ONCE):
        some = names[start : start + _PAGES_AT_ONCE]
        views = section.views(some)
        records = [(state, records_by_name(registry, state, some)) for state in section.states]
        for name in some:
            means = _means(section, name, columns)
            entries = [_entry(section, state, name, found[name], means) for state, found in records]
            yield name, template.render(constants, name=name, entries=entries, rows=_view_rows(section, views[name]))


def _means(section: Section, name: str, columns: Sequence[Column]) -> dict[str, list[ShownMean]]:
    """Give each method that has the object scored its mean in each column. Those that print the same tie."""
    states = section.scored_in(name)
    rivals = [state for state in states if not state.cell.is_ceiling]
    means: dict[str, list[ShownMean]] = {state.cell.method: [] for state in states}
    for column in columns:
        values = {state: column.of(section.means[state.cell.method][name]) for state in states}
        ranked = [value for state in rivals if (value := values[state]) is not None]
        is_contest = len(ranked) > 1 and column.declaration.is_ranked
        best = column.spell((min if column.lower_is_better else max)(ranked)) if is_contest else None
        for state, value in values.items():
            if value is None:
                reason = state.why_not(name, column.declaration, column.part) or "there is no view to score it on"
                means[state.cell.method].append(ShownMean("n/a", why_not=reason))
            else:
                text = column.spell(value)
                means[state.cell.method].append(ShownMean(text, text == best and not state.cell.is_ceiling))
    return means


def _entry(
    section: Section, state: CellState, name: str, record: ObjectRecord, means: Mapping[str, list[ShownMean]]
) -> MethodEntry:
    each, method = state.objects[name], state.cell.method
    word, detail = each.state.value, each.detail or ""
    if each.state is ObjectStatus.HELD:
        detail = "; ".join(hold_reason(hold) for hold in state.holds if hold.covers(name))
    elif each.state is ObjectStatus.SCORED and method not in means:
        detail = f"but not shown while the method is {state.count}"
    elif each.state is ObjectStatus.SCORED and each.failure:
        word, detail = "declared failure", f"{each.failure}; scored as an empty prediction"
    sentences = describe_placement(state, name, record["placement"])
    label, facts = section.labels.get(method, state.cell.label), list(object_facts(state, record))
    return MethodEntry(method, label, word, detail, means.get(method, []), each.flags, list(sentences), facts)


def _figures_format(metrics: Sequence[Metric], *types: type) -> str:
    """Write the format of a view's numbers. A macro would be much slower over a large report's million numbers."""
    spans = (
        f"<span>{escape(metric.heading)} <b>{{{index}:{metric.number_format}}}</b></span>"
        for index, metric in enumerate(metrics)
        if types[index] is not NoneType
    )
    return f'<p class="figures">{" ".join(spans) or "n/a"}</p>'


def _view_rows(section: Section, views: ObjectViews) -> list[ShownView]:
    by_method, protocol = [views.get(method) for method in section.labels], section.protocol
    format_for = cache(partial(_figures_format, [protocol.metric(name) for name in protocol.view_metrics]))

    def figures(values: Collection[float | None]) -> str:
        return format_for(*map(type, values)).format(*values)

    return [
        ShownView(part, tag, [figures(results[part][tag]) if results else "" for results in by_method])
        for part, tag in view_tags(views)
    ]
