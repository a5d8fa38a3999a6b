"""An object's page: each view's pictures and numbers under each method, and where they came from."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from html import escape
from types import NoneType

from jinja2 import Environment

from forgebench.metrics.declaration import Metric
from forgebench.protocols.protocol import Protocol
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.history import records_by_name
from forgebench.report.show import object_facts, state_text
from forgebench.report.site.data import ObjectViews, Section, view_tags

_PAGES_AT_ONCE = 50


def object_pages(registry: Registry, section: Section, templates: Environment) -> Iterator[tuple[str, str]]:
    """Yield each object's name and page."""
    helpers = {"figures": _figures, "view_rows": _view_rows, "state_text": state_text, "object_facts": object_facts}
    template, names = templates.get_template("object.html"), section.pages
    for start in range(0, len(names), _PAGES_AT_ONCE):
        some = names[start : start + _PAGES_AT_ONCE]
        views = section.views(some)
        records = [(state, records_by_name(registry, state, some)) for state in section.states]
        for name in some:
            own = [(state, found[name]) for state, found in records]
            yield name, template.render(helpers, section=section, name=name, views=views[name], records=own)


def _figures(protocol: Protocol, values: Mapping[str, float]) -> str:
    return _figures_format(list(map(protocol.metric, values)), *map(type, values.values())).format(*values.values())


def _figures_format(metrics: Sequence[Metric], *types: type) -> str:
    """Write the format of a view's numbers. A macro would be much slower over a large report's million numbers."""
    spans = (
        f"<span>{escape(metric.heading)} <b>{{{index}:{metric.number_format}}}</b></span>"
        for index, metric in enumerate(metrics)
        if types[index] is not NoneType
    )
    return f'<p class="figures">{" ".join(spans)}</p>'


def _view_rows(section: Section, views: ObjectViews) -> list[tuple[str, str, list[str]]]:
    """List each view's part and tag, and its numbers under each method as HTML."""
    by_method, protocol = [views.get(method) for method in section.labels], section.protocol
    format_for = cache(partial(_figures_format, [protocol.metric(name) for name in protocol.view_metrics]))

    def figures(values: Collection[float | None]) -> str:
        return format_for(*map(type, values)).format(*values)

    return [
        (part, tag, [figures(results[part][tag]) if results else "" for results in by_method])
        for part, tag in view_tags(views)
    ]
