"""The page of a qualitative figure: a grid of pictures with headings, a colour bar and a caption."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from forgebench.report.output.pages import one_line, page_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Lengths are in inches, and the sizes of text in points.
_NAMES_WIDTH, _GAP, _NUMBER_HEIGHT, _BAR_HEIGHT = 0.18, 0.04, 0.13, 0.42
_HEADING_SIZE, _SMALL_SIZE, _CAPTION_SIZE = 8.0, 6.5, 6.0
_LINE = 1.25 / 72  # the height of a line, for each point of size
_GREY = "#555555"


@dataclass(frozen=True, eq=False)
class Panel:
    image: Image.Image | None = None
    text: str = ""  # why there is no image
    is_stand_in: bool = False  # clay, where colour was asked for


@dataclass(frozen=True, eq=False)
class GridRow:
    name: str  # the object's; it may have several rows
    panels: Sequence[Panel]
    numbers: Sequence[str] = ()  # one under each panel


@dataclass(frozen=True, eq=False)
class ColourBar:
    colours: NDArray[np.uint8]  # (N, 3), from 0 to `top`
    top: float
    label: str


@dataclass(frozen=True, eq=False)
class PanelGrid:
    headings: Sequence[str]
    rows: Sequence[GridRow]
    caption: str
    bar: ColourBar | None = None


def panel_pixels(columns: int, width: float, dpi: int) -> int:
    return math.ceil(_panel_width(columns, width) * dpi)


def figure_bytes(grid: PanelGrid, kind: str, width: float, dpi: int, with_caption: bool) -> bytes:
    """Lay the grid out `width` inches wide. The caption is in the file's metadata, even where it is not drawn."""
    return page_bytes(lambda: _lay_out(grid, width, with_caption), kind, dpi, grid.caption)


def _panel_width(columns: int, width: float) -> float:
    return (width - _NAMES_WIDTH) / columns


def _lay_out(grid: PanelGrid, width: float, with_caption: bool) -> "Figure":
    from matplotlib.figure import Figure

    side = _panel_width(len(grid.headings), width)
    centres = _NAMES_WIDTH + side * (np.arange(len(grid.headings)) + 0.5)
    figure = Figure()
    page = figure.add_axes((0, 0, 1, 1))  # in inches from the top left corner
    page.set_axis_off()

    headings, size = _fitted(grid.headings, 0.96 * side, _HEADING_SIZE)
    y = _GAP + size * _LINE * max(heading.count("\n") + 1 for heading in headings)
    for x, heading in zip(centres, headings, strict=True):
        page.text(x, y - _GAP, heading, size=size, ha="center", va="baseline")
    for name, rows in groupby(grid.rows, lambda row: row.name):
        top = y = y + _GAP
        for row in rows:
            height = side * max((each.image.height / each.image.width for each in row.panels if each.image), default=1)
            for x, panel in zip(centres, row.panels, strict=True):
                if panel.image:
                    half = side * panel.image.height / panel.image.width / 2
                    box = (x - side / 2, x + side / 2, y + height / 2 + half, y + height / 2 - half)
                    page.imshow(panel.image, extent=box, aspect="auto", interpolation="none")
                elif panel.text:
                    style = {"size": min(_SMALL_SIZE, 11 * side), "style": "italic", "color": _GREY}
                    page.text(x, y + height / 2, panel.text, style, ha="center", va="center")
            y += height
            for x, number in zip(centres, row.numbers, strict=False):
                page.text(x, y + _GAP / 2, number, size=min(_SMALL_SIZE, 14 * side), ha="center", va="top")
            y += _NUMBER_HEIGHT * bool(row.numbers)
        (label,), size = _fitted([name], y - top, _SMALL_SIZE, lines=2)
        page.text(_NAMES_WIDTH / 2, (top + y) / 2, label, size=size, color=_GREY, rotation=90, ha="center", va="center")

    bar_top = y + 2 * _GAP
    y = bar_top + _BAR_HEIGHT * bool(grid.bar)
    if with_caption:
        lines = _wrapped(grid.caption, width - 2 * _GAP, _CAPTION_SIZE)
        page.text(_GAP, y, "\n".join(lines), size=_CAPTION_SIZE, color=_GREY, va="top")
        y += _CAPTION_SIZE * _LINE * len(lines) + _GAP
    page.set(xlim=(0, width), ylim=(y, 0))
    figure.set_size_inches(width, y)
    if grid.bar:
        _add_bar(figure, grid.bar, bar_top)
    return figure


def _add_bar(figure: "Figure", bar: ColourBar, top: float) -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize

    width, height = figure.get_size_inches()
    share, thickness = min(0.8, 2.4 / width), 0.08
    axes = figure.add_axes(((1 - share) / 2, 1 - (top + thickness) / height, share, thickness / height))
    scale = ScalarMappable(Normalize(0, bar.top), ListedColormap(bar.colours / 255))
    drawn = figure.colorbar(scale, cax=axes, orientation="horizontal", extend="max")
    drawn.set_label(bar.label, size=_SMALL_SIZE, labelpad=1)
    axes.tick_params(labelsize=_SMALL_SIZE, length=2, width=0.4, pad=1)
    axes.spines["outline"].set_linewidth(0.4)


def _fitted(texts: Sequence[str], room: float, size: float, lines: int = 3) -> tuple[list[str], float]:
    """Find the largest size, up to `size`, at which every text fits. Words are broken only once it is small."""
    while True:
        wrapped = [_wrapped(text, room, size) for text in texts]
        whole = all(" ".join(parts) == one_line(text) for parts, text in zip(wrapped, texts, strict=True))
        if size < 2 or (max(map(len, wrapped)) <= lines and (whole or size <= 5)):
            return ["\n".join(parts) for parts in wrapped], size
        size -= 0.5


def _wrapped(text: str, room: float, size: float) -> list[str]:
    """Break text into lines of at most `room` inches, at spaces where it can."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=size)

    def fits(line: str) -> bool:
        return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] <= 72 * room

    lines: list[str] = []
    for word in one_line(text).split():
        if lines and fits(f"{lines[-1]} {word}"):
            lines[-1] += f" {word}"
        elif fits(word):
            lines.append(word)
        else:
            lines.append("")
            for letter in word:
                lines[-1:] = [lines[-1] + letter] if fits(lines[-1] + letter) else [lines[-1], letter]
    return lines or [""]
