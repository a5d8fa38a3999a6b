"""An audit's waterfall chart, for a terminal and as SVG."""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from forgebench.formats.files import read_text
from forgebench.report.audit.findings import Gap
from forgebench.report.output.text import plain
from forgebench.report.site.axes import round_ticks

_TITLE = ", with each axis's Shapley value"
_LOOKS = {  # a terminal's glyph and colour, then the SVG's colour
    "total": ("█", "", "#5b6470"),
    "gain": ("▶", "blue", "#2b6cb0"),
    "loss": ("◀", "dark_orange", "#dd6b20"),
}
_ROW, _TOP, _PLOT, _CHARACTER = 28, 44, 460, 7.5  # SVG pixels


@dataclass(frozen=True)
class Bar:
    label: str
    start: float
    end: float
    text: str
    kind: str  # a key of _LOOKS


def bars(gap: Gap) -> list[Bar]:
    def total(label: str, prediction: str, value: float) -> Bar:
        return Bar(
            plain(f"{prediction}, {label}" if gap.real else label).plain, 0, value, gap.metric.spell(value), "total"
        )

    level = gap.ends[0]
    steps = [total(gap.start.label, gap.start.prediction, level)]
    for axis in gap.axes:
        kind = "gain" if axis.shapley >= 0 else "loss"
        steps.append(Bar(axis.name, level, level + axis.shapley, gap.metric.spell(axis.shapley, "+"), kind))
        level += axis.shapley
    return [*steps, total(gap.end.label, gap.end.prediction, gap.ends[1])]


def waterfall_lines(gap: Gap, width: int) -> list[Text]:
    steps = bars(gap)
    low, high = _extent(steps)
    label_width, text_width = max(cell_len(bar.label) for bar in steps), max(len(bar.text) for bar in steps)
    cells = max(10, min(width, 100) - label_width - text_width - 4)
    lines = []
    for bar in steps:
        left, right = sorted(round(cells * (value - low) / (high - low)) for value in (bar.start, bar.end))
        glyph, style, _ = _LOOKS[bar.kind]
        start = f"{set_cell_size(bar.label, label_width)}  {bar.text:>{text_width}} {' ' * (left + (right > left))}"
        lines.append(Text.assemble(start, (glyph * (right - left), style) if right > left else "·"))
    return lines


def is_waterfall(path: Path) -> bool:
    """Say whether the file starts as `waterfall_svg` starts one. A drawing program would not save it so."""
    return bool(re.match(rf'<svg xmlns="[^"]*" font-family="sans-serif"[^>]*>\s*<title>[^<]*{_TITLE}', read_text(path)))


def waterfall_svg(gap: Gap) -> str:
    steps = bars(gap)
    ticks = round_ticks(*_extent(steps))
    left = 24 + _CHARACTER * max(cell_len(bar.label) for bar in steps)
    width, bottom = left + _PLOT + 70, _TOP + _ROW * len(steps)
    page = {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif", "font-size": "13", "role": "img"}
    svg = Element("svg", page, viewBox=f"0 0 {width:g} {bottom + 34}", width=f"{width:g}")

    def x(value: float) -> float:
        return left + _PLOT * (value - ticks[0]) / (ticks[-1] - ticks[0])

    def add(tag: str, text: str | None = None, **attributes: float | str) -> None:
        spelled = {key: value if isinstance(value, str) else f"{value:.1f}" for key, value in attributes.items()}
        SubElement(svg, tag, {key.replace("_", "-"): value for key, value in spelled.items()}).text = text

    title = gap.metric.heading + (f" in{gap.unit}" if gap.unit else "") + _TITLE
    if gap.infinity:
        title += f" (an infinite view counts as {gap.infinity:g})"
    add("title", title)
    add("rect", width=width, height=bottom + 34, fill="white")
    add("text", title, x=12, y=24, font_weight="bold")
    for tick in ticks:
        add("line", x1=x(tick), x2=x(tick), y1=_TOP, y2=bottom, stroke="#e2e5e9")
        add("text", f"{tick:g}", x=x(tick), y=bottom + 18, text_anchor="middle", fill="#5b6470")
    for row, bar in enumerate(steps):
        top, (first, last) = _TOP + _ROW * row, sorted((x(bar.start), x(bar.end)))
        add("text", bar.label, x=left - 12, y=top + 18, text_anchor="end")
        add("rect", x=first, y=top + 5, width=max(last - first, 1), height=_ROW - 10, fill=_LOOKS[bar.kind][2])
        add("text", bar.text, x=last + 6, y=top + 18)
        if row < len(steps) - 1:
            add("line", x1=x(bar.end), x2=x(bar.end), y1=top + _ROW - 5, y2=top + _ROW + 5, stroke="#5b6470")
    return tostring(svg, encoding="unicode") + "\n"


def _extent(steps: list[Bar]) -> tuple[float, float]:
    ends = [0, *(bar.end for bar in steps)]
    return min(ends), max(ends) if any(ends) else 1
