"""`forge report`: a static site that opens from disk and fetches nothing."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from forgebench.errors import InputError
from forgebench.formats.outputs import MARK, OutputFile, write_together
from forgebench.jobs import F_CURVE_THRESHOLDS
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState, cell_states
from forgebench.report.advice import next_steps
from forgebench.report.output.text import command, set_options
from forgebench.report.site.charts import threshold_position
from forgebench.report.site.data import (
    GALLERY_SIZE,
    Section,
    file_name,
)
from forgebench.report.site.object_page import object_pages
from forgebench.report.site.pictures import DISTANCE_RANGE, ERROR_RANGE
from forgebench.report.table.layout import table_grid

# All but index.html goes in this folder.
SITE_FOLDER = "forge-report"
PICTURES_FOLDER = f"{SITE_FOLDER}/pictures"
# Each asset joins the files of one folder of this package.
_ASSETS = {"site.css": "styles", "site.js": "scripts"}
# How the assets of version 0.1 begin. They have no mark.
_EARLIER_OPENINGS = (":root {\n  --page:", "// Sorting, filtering")


def read_sections(
    registry: Registry, dataset: str | None = None, settings: Sequence[str] = (), partial: bool = False
) -> list[Section]:
    groups: dict[tuple[int, str], list[CellState]] = {}
    for state in cell_states(registry, dataset, overrides=settings):
        groups.setdefault((state.cell.dataset.id, state.cell.setting), []).append(state)
    if not groups:
        raise InputError("there is no cell to report on; `forge add meshes` registers one")
    return [Section(registry, groups[key], partial) for key in sorted(groups, key=lambda key: key[0])]


def claim_folder(out: Path, force: bool = False) -> None:
    """Refuse another site's folder before anything is drawn, and write the assets."""
    OutputFile(out / "index.html", force, _is_own).check()
    write_together(
        {OutputFile(out / SITE_FOLDER / name, force, _is_own): _joined(folder) for name, folder in _ASSETS.items()}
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
    return MARK in opening or opening.startswith(_EARLIER_OPENINGS)


def _joined(folder: str) -> str:
    sources = sorted((files(__package__) / folder).iterdir(), key=lambda source: source.name)
    return "\n".join([f"/* {MARK} */", *(source.read_text(encoding="utf-8") for source in sources)])


def _pages(registry: Registry, sections: Sequence[Section], settings: Sequence[str]) -> Iterator[tuple[str, str]]:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters["private"] = str
    methods = {state.cell.method: state.cell.label for section in sections for state in section.states}
    templates.globals.update(
        site_folder=SITE_FOLDER,
        sections=sections,
        methods=methods,
        colours={method: index for index, method in enumerate(methods)},
        made=datetime.now().astimezone().isoformat(" ", "minutes"),
        gallery_size=GALLERY_SIZE,
        thresholds=[(threshold, threshold_position(threshold)) for threshold in F_CURVE_THRESHOLDS],
        error_range=ERROR_RANGE,
        distance_range=DISTANCE_RANGE,
        file_name=file_name,
        table_grid=table_grid,
        next_steps=lambda state: next_steps(state, settings),
        command=lambda *words: command(*words, *set_options(settings)),
    )
    yield "index.html", templates.get_template("index.html").render()
    for section in sections:
        folder = f"{SITE_FOLDER}/{section.folder}"
        yield f"{folder}/index.html", templates.get_template("section.html").render(section=section)
        for name, page in object_pages(registry, section, templates):
            yield f"{folder}/{file_name(name)}.html", page
