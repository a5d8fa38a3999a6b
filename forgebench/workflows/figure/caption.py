"""What explains a figure to its reader: the caption and the colour bar."""

from collections.abc import Sequence

import numpy as np

from forgebench.registry.state.cells import CellState
from forgebench.report.figure import ColourBar, GridRow
from forgebench.report.footnotes import footnotes
from forgebench.report.site.pictures import ERROR_RANGE
from forgebench.report.table.build import signature_line
from forgebench.report.table.columns import Column
from forgebench.workflows.figure.options import FigureOptions, error_range
from forgebench.workflows.figure.picking import Picked
from forgebench.workflows.gallery.images import heat
from forgebench.workflows.gallery.styles import Style

_STYLE_WORDS = {
    Style.COLOUR: "unlit colour",
    Style.SHADED: "shaded colour",
    Style.CLAY: "shaded clay",
    Style.NORMALS: "normals in the camera's frame",
    Style.ERROR: "each prediction's distance to the GT",
    Style.MISSING: "the GT's distance to each prediction",
    Style.OVERLAY: "each prediction (orange) over the GT (blue)",
}


def _has_no_meshes(state: CellState) -> bool:
    """Tell whether the GT is pictures alone, as with scenes and folders of views."""
    return not any(each.row.gt_path for each in state.objects.values())


def colour_bar(state: CellState, styles: Sequence[Style], options: FigureOptions) -> ColourBar | None:
    if not any(style.shows_distance for style in styles):
        return None
    colours = heat(np.linspace(0, 1, 256))
    if _has_no_meshes(state):
        return ColourBar(colours, ERROR_RANGE, "mean RGB error")
    return ColourBar(colours, 100 * error_range(options), "distance, % of the GT's longest side")


def write_caption(
    states: Sequence[CellState],
    picked: Picked,
    styles: Sequence[Style],
    seen_from: Sequence[str],
    column: Column | None,
    rows: Sequence[GridRow],
) -> str:
    state = states[0]
    words = _STYLE_WORDS | ({Style.ERROR: "colour error against the photo"} if _has_no_meshes(state) else {})
    panels = [panel for row in rows for panel in row.panels]
    sentences = [
        picked.sentence,
        f"Shown: {'; '.join(words[style] for style in styles)}.",
        f"View{'s' * (len(seen_from) > 1)}: {'; '.join(seen_from)}.",
        "A mesh with no colour is shown as clay." * any(panel.is_stand_in for panel in panels),
        f"Numbers: each object's {column.headed()}." if column else "",
        *footnotes(states, [column.declaration] if column else []),
        f"{signature_line(state)}.",
    ]
    return " ".join(filter(None, sentences))
