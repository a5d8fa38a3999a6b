"""`forge report`: a static site that opens from disk and fetches nothing."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, partial
from html import escape
from importlib.resources import files
from pathlib import Path
from types import NoneType

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from forgebench.errors import InputError
from forgebench.formats.outputs import OutputFile, write_together
from forgebench.jobs import F_CURVE_THRESHOLDS
from forgebench.metrics.declaration import Metric
from forgebench.protocols.protocol import Protocol
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState, cell_states
from forgebench.registry.state.history import records_by_name
from forgebench.report.advice import next_steps
from forgebench.report.output.text import command, set_options
from forgebench.report.show import object_facts, state_text
from forgebench.report.site.charts import threshold_position
from forgebench.report.site.data import (
    DISTANCE_RANGE,
    ERROR_RANGE,
    GALLERY_SIZE,
    ObjectViews,
    Section,
    file_name,
    view_tags,
)
from forgebench.report.table.layout import table_grid

# All but index.html goes in this folder.
SITE_FOLDER = "forge-report"
PICTURES_FOLDER = f"{SITE_FOLDER}/pictures"
_PAGES_AT_ONCE = 50
# How every version of each asset begins.
_ASSET_OPENINGS = {"site.css": ":root {\n  --page:", "site.js": "// Sorting, filtering"}


def read_sections(
    registry: Registry, dataset: str | None = None, settings: Sequence[str] = (), partial: bool = False
) -> list[Section]:
    groups: dict[tuple[int, str], list[CellState]] = {}
    for state in cell_states(registry, dataset, settings=settings):
        groups.setdefault((state.cell.dataset.id, state.cell.setting), []).append(state)
    if not groups:
        raise InputError("there is no cell to report on; `forge add meshes` registers one")
    return [Section(registry, groups[key], partial) for key in sorted(groups, key=lambda key: key[0])]


def claim_folder(out: Path, force: bool = False) -> None:
    """Refuse another site's folder before anything is drawn, and write the assets."""
    OutputFile(out / "index.html", force, _is_own).check()
    write_together(
        {OutputFile(out / SITE_FOLDER / name, force, _is_own): _template_text(name) for name in _ASSET_OPENINGS}
    )


def write_site(
    registry: Registry, sections: Sequence[Section], out: Path, settings: Sequence[str] = (), force: bool = False
) -> None:
    """Write the pages, after `claim_folder`. A page of an earlier report that this one lacks is removed."""
    kept = {
        out / PICTURES_FOLDER / file
        for section in sections
        for methods in section.pictures.values()
        for pictures in methods.values()
        for file in pictures.files
    }
    for name, page in _pages(registry, sections, settings):
        OutputFile(out / name, force, _is_own).write(page)
        kept.add(out / name)
    for path in [*(out / SITE_FOLDER).glob("*/*.html"), *(out / PICTURES_FOLDER).glob("*.webp")]:
        if path not in kept:
            OutputFile(path, recognise=_is_own).remove()


def _is_own(path: Path) -> bool:
    if path.suffix == ".webp":
        return bool(re.fullmatch(r"[0-9a-f]{20}-(\d+|geometry)", path.stem))
    with path.open(encoding="utf-8") as file:
        opening = file.read(4096)
    if path.suffix == ".html":
        return " · forgebench</title>" in opening and f'{SITE_FOLDER}/site.css">' in opening
    return opening.startswith(_ASSET_OPENINGS[path.name])


def _template_text(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")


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


def _pages(registry: Registry, sections: Sequence[Section], settings: Sequence[str]) -> Iterator[tuple[str, str]]:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    methods = {state.cell.method: state.cell.label for section in sections for state in section.states}
    templates.globals.update(
        site_folder=SITE_FOLDER,
        sections=sections,
        methods=methods,
        colours={method: index for index, method in enumerate(methods)},
        made=datetime.now().astimezone().isoformat(" ", "minutes"),
        figures=_figures,
        view_rows=_view_rows,
        gallery_size=GALLERY_SIZE,
        thresholds=[(threshold, threshold_position(threshold)) for threshold in F_CURVE_THRESHOLDS],
        error_range=ERROR_RANGE,
        distance_range=DISTANCE_RANGE,
        file_name=file_name,
        table_grid=table_grid,
        state_text=state_text,
        object_facts=object_facts,
        next_steps=lambda state: next_steps(state, settings),
        command=lambda *words: command(*words, *set_options(settings)),
    )
    yield "index.html", templates.get_template("index.html").render()
    for section in sections:
        folder = f"{SITE_FOLDER}/{section.folder}"
        yield f"{folder}/index.html", templates.get_template("section.html").render(section=section)
        for name, page in _object_pages(registry, section, templates.get_template("object.html")):
            yield f"{folder}/{file_name(name)}.html", page


def _object_pages(registry: Registry, section: Section, template: Template) -> Iterator[tuple[str, str]]:
    names = section.pages
    chain = [None, *names, None]
    for start in range(0, len(names), _PAGES_AT_ONCE):
        some = names[start : start + _PAGES_AT_ONCE]
        views = section.views(some)
        records = [(state, records_by_name(registry, state, some)) for state in section.states]
        for index, name in enumerate(some, start):
            around = {"section": section, "before": chain[index], "after": chain[index + 2]}
            own = [(state, found[name]) for state, found in records]
            yield name, template.render(around, name=name, views=views[name], records=own)
