"""A plot's page: a panel for each metric, a legend and a caption."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from forgebench.formats.outputs import OutputFile
from forgebench.registry.tags import as_number
from forgebench.report.output.pages import figure_format, one_line, page_bytes
from forgebench.report.plot.build import Curve, Plot
from forgebench.report.table.columns import Column
from forgebench.report.table.rows import Row

# Okabe and Ito's colours, which colour-blind readers can tell apart. The two lists' lengths share no factor.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^DvPX*<"
# Lengths are in inches, and the sizes of text in points.
_PANEL_WIDTH, _PANEL_HEIGHT, _LEAST_WIDTH, _PANELS_ACROSS = 2.7, 2.2, 3.4, 3
_TEXT_SIZE, _CAPTION_SIZE = 8, 6
_LETTER, _LINE = 0.6 / 72, 1.3 / 72  # a letter's usual width and a line's height, for each point of size
_DPI = 300
_AXIS_WIDTH = 0.75 * _PANEL_WIDTH
_LOG_RATIO = 100


def write_plot(plot: Plot, out: Path, *, with_caption: bool = True, force: bool = False) -> None:
    page = page_bytes(lambda: lay_out(plot, with_caption), figure_format(out), _DPI, plot.caption)
    OutputFile(out, force).write(page)


def lay_out(plot: Plot, with_caption: bool = True) -> Figure:
    titles = plot.titles
    down = math.ceil(len(titles) / _PANELS_ACROSS)
    across = math.ceil(len(titles) / down)
    width = max(across * _PANEL_WIDTH, _LEAST_WIDTH)
    curves = [curve for curve in plot.curves if any(row.values for row in curve.rows)]
    labels = [one_line(curve.label) for curve in curves]
    abreast = max(1, min(len(labels), int(width / (0.6 + max(map(len, labels), default=0) * _LETTER * _TEXT_SIZE))))
    lines = textwrap.wrap(one_line(plot.caption), int(width / (_LETTER * _CAPTION_SIZE))) if with_caption else []
    caption_height = (len(lines) + 0.5) * _LINE * _CAPTION_SIZE
    height = down * _PANEL_HEIGHT + math.ceil(len(labels) / abreast) * 1.2 * _LINE * _TEXT_SIZE + caption_height

    figure = Figure((width, height))
    figure.set_layout_engine("constrained", rect=(0, caption_height / height, 1, 1 - caption_height / height))
    for number, (column, title) in enumerate(titles.items(), 1):
        axes = figure.add_subplot(down, across, number)
        places = _set_x_axis(axes, plot)
        for index, curve in enumerate(curves):
            _draw_curve(axes, plot, curve, column, places, _style(curve, index))
        axes.set_ylabel(one_line(title), fontsize=_TEXT_SIZE)
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.tick_params(labelsize=_TEXT_SIZE - 1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25, linewidth=0.5)
    handles = [Line2D([], [], **_style(curve, index)) for index, curve in enumerate(curves)]
    # The labels are set afterwards, since matplotlib leaves out one that starts with an underscore.
    legend = figure.legend(
        handles, [" "] * len(handles), loc="outside upper center", ncols=abreast, frameon=False, fontsize=_TEXT_SIZE
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    figure.text(0.05 / width, 0.03 / height, "\n".join(lines), fontsize=_CAPTION_SIZE, color="#555555", va="bottom")
    return figure


def _style(curve: Curve, index: int) -> dict[str, Any]:
    look = {"linestyle": "--"} if curve.level else {"marker": _MARKERS[index % len(_MARKERS)], "markersize": 3.5}
    return look | {"color": _COLOURS[index % len(_COLOURS)], "linewidth": 1.2}


def _set_x_axis(axes: Axes, plot: Plot) -> dict[str, float]:
    """Give each value its place: by its size if all are numbers, and otherwise at equal steps."""
    numbers = [number for value in plot.values if (number := as_number(value)) is not None]
    by_size = len(set(numbers)) == len(plot.values)
    places = numbers if by_size else list(map(float, range(len(plot.values))))
    if is_log := by_size and _is_geometric(places):
        axes.set_xscale("log")
        axes.minorticks_off()
    positions = np.log(places) if is_log else np.array(places)
    room = np.diff(positions).min() / np.ptp(positions) * _AXIS_WIDTH if len(places) > 1 else _AXIS_WIDTH
    crowded = (max(map(len, plot.values)) + 1) * _LETTER * _TEXT_SIZE > room
    if crowded and by_size:
        axes.xaxis.set_major_locator(LogLocator(numticks=5) if is_log else MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:.10g}")
    else:
        slant = {"rotation": 45, "ha": "right"} if crowded else {}
        axes.set_xticks(places, list(map(one_line, plot.values)), minor=False, **slant)
    # A value whose points are all unfinished keeps its place.
    axes.update_datalim([(place, 0) for place in places], updatey=False)
    axes.set_xlabel(plot.x, fontsize=_TEXT_SIZE)
    return dict(zip(plot.values, places, strict=True))


def _is_geometric(places: Sequence[float]) -> bool:
    """Tell whether sorted values span a wide range, and lie more evenly on a logarithmic axis."""
    if len(places) < 3 or places[0] <= 0 or places[-1] < _LOG_RATIO * places[0]:
        return False
    linear, logarithmic = (np.diff(each).max() / np.ptp(each) for each in (places, np.log(places)))
    return bool(logarithmic < linear)


def _draw_curve(
    axes: Axes, plot: Plot, curve: Curve, column: Column, places: dict[str, float], style: dict[str, Any]
) -> None:
    band = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
    if curve.level:
        value, low, high = _numbers(plot, curve.level, column)
        if math.isfinite(value):
            axes.axhline(value, **style)
        if math.isfinite(low):
            axes.axhspan(low, high, **band)
        return
    own = [value for value in plot.values if value in curve.points]
    x = [places[value] for value in own]
    values, lows, highs = np.array([_numbers(plot, curve.points[value], column) for value in own]).T
    axes.fill_between(x, lows, highs, **band)
    axes.vlines(x, lows, highs, color=style["color"], alpha=0.4, linewidth=0.7)  # A point on its own has no band.
    axes.plot(x, values, **style)


def _numbers(plot: Plot, row: Row, column: Column) -> tuple[float, float, float]:
    """Give a point's value and bounds. NaN breaks the line where there is no finite, final number."""
    if not math.isfinite(value := row.values.get(column.key, math.nan)):
        return math.nan, math.nan, math.nan
    return value, *(plot.interval(row, column) or (math.nan, math.nan))
