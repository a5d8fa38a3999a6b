"""`forge report`: a static site that opens from disk and fetches nothing."""

import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.outputs import MARK, OutputFile, write_together
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState, cell_states
from forgebench.report.site.data import (
    Section,
)
from forgebench.report.site.pages import SITE_FOLDER, site_files

PICTURES_FOLDER = f"{SITE_FOLDER}/pictures"
_CLEARED = ("*/*.html", "*/scores.js", "pictures/*.webp")
# Each asset joins the files of one folder of this package.
_ASSETS = {"site.css": "styles", "site.js": "scripts"}
# How the assets of version 0.1 begin. They have no mark.
_EARLIER_OPENINGS = (":root {\n  --page:", "// Sorting, filtering")


def read_sections(
    registry: Registry, dataset: str | None = None, overrides: Sequence[str] = (), partial: bool = False
) -> list[Section]:
    groups: dict[tuple[int, str], list[CellState]] = {}
    for state in cell_states(registry, dataset, overrides=overrides):
        groups.setdefault((state.cell.dataset.id, state.cell.setting), []).append(state)
    if not groups:
        raise InputError("there is no cell to report on; `forge add meshes` registers one")
    return [Section(registry, groups[key], partial, overrides) for key in sorted(groups, key=lambda key: key[0])]


def claim_folder(out: Path, force: bool = False) -> None:
    """Refuse another site's folder before anything is drawn, and write the assets."""
    OutputFile(out / "index.html", force, _is_own).check()
    write_together(
        {OutputFile(out / SITE_FOLDER / name, force, _is_own): _joined(folder) for name, folder in _ASSETS.items()}
    )


def write_site(
    registry: Registry,
    sections: Sequence[Section],
    out: Path,
    overrides: Sequence[str] = (),
    force: bool = False,
    show_paths: bool = False,
) -> None:
    """Write the pages, after `claim_folder`. A page of an earlier report that this one lacks is removed."""
    kept = {
        out / PICTURES_FOLDER / file
        for section in sections
        for methods in section.pictures.values()
        for pictures in methods.values()
        for file in pictures.files
    }
    for name, page in site_files(registry, sections, overrides, show_paths):
        OutputFile(out / name, force, _is_own).write(page)
        kept.add(out / name)
    for path in [path for pattern in _CLEARED for path in (out / SITE_FOLDER).glob(pattern)]:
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
