"""Filling the site's templates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from forgebench.registry.db.connection import Registry
from forgebench.report.advice import doubts, obstacles
from forgebench.report.output.text import command, set_options
from forgebench.report.site import charts, tables
from forgebench.report.site.data import GALLERY_SIZE, Section, file_name
from forgebench.report.site.object_page import object_pages
from forgebench.report.site.pictures import DISTANCE_RANGE, ERROR_RANGE
from forgebench.report.site.privacy import redactor_of
from forgebench.report.site.scores import scores_script, search_script
from forgebench.report.site.standings import SEED, TOO_FEW, Standings, comparison_page

# All but index.html goes in this folder.
SITE_FOLDER = "forge-report"
_COLOURS = 8  # base.css has them


def site_files(
    registry: Registry, sections: Sequence[Section], overrides: Sequence[str], show_paths: bool
) -> Iterator[tuple[str, str]]:
    """Yield the path and the text of each page, and of each script that holds data."""
    redact: Callable[[Any], Any] = (lambda value: value) if show_paths else redactor_of(registry)
    standings = [Standings(registry, section) for section in sections]
    colours = _colours(standings)
    templates = _environment(sections, overrides, colours, redact)
    templates.globals["show_paths"] = show_paths
    yield "index.html", templates.get_template("index.html").render(all_standings=standings)
    yield f"{SITE_FOLDER}/search.js", search_script(sections)
    for section, own in zip(sections, standings, strict=True):
        folder = f"{SITE_FOLDER}/{section.folder}"
        yield f"{folder}/scores.js", scores_script(own, redact)
        yield f"{folder}/index.html", templates.get_template("section.html").render(section=section, standings=own)
        for result in own.comparisons() if own.has_pairs else ():
            a, b = result.a.name, result.b.name
            sides = [charts.Series(own.labels[method], colours[method], ()) for method in (a, b)]
            page = templates.get_template("compare.html").render(
                section=section, standings=own, result=result, sides=sides
            )
            yield f"{folder}/{comparison_page(a, b)}", page
        for name, page in object_pages(registry, section, templates):
            yield f"{folder}/{file_name(name)}.html", page


def _environment(
    sections: Sequence[Section], overrides: Sequence[str], colours: Mapping[str, int], redact: Callable[[Any], Any]
) -> Environment:
    """Every value that a template prints is redacted, so no new line in one can leak a path."""
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=redact,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(
        private=redact,
        plain_data=lambda record: redact(asdict(record)),
        data_url=lambda text: Markup("data:text/plain;charset=utf-8," + quote(text, safe=" ,:=")),
    )
    templates.globals.update(
        site_folder=SITE_FOLDER,
        sections=sections,
        colours=colours,
        # A time zone would say where the authors are.
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        gallery_size=GALLERY_SIZE,
        error_range=ERROR_RANGE,
        distance_range=DISTANCE_RANGE,
        file_name=file_name,
        comparison_page=comparison_page,
        too_few=TOO_FEW,
        charts=charts,
        tables=tables,
        downloads=partial(tables.downloads, redact=redact),
        obstacles=partial(obstacles, overrides=overrides),
        doubts=partial(doubts, overrides=overrides),
        command=lambda *words: command(*words, *set_options(overrides)),
    )
    return templates


def _colours(standings: Sequence[Standings]) -> dict[str, int]:
    """Give each method one colour on every page. Its seeds share it."""
    methods: dict[str, int] = {}
    colours: dict[str, int] = {}
    for entry in (entry for own in standings for entry in own.table.entries):
        colour = methods.setdefault(str(entry.states[0].cell.name.without([SEED])), len(methods) % _COLOURS)
        colours |= dict.fromkeys([entry.method, *(state.cell.method for state in entry.states)], colour)
    return colours
