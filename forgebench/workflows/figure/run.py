"""From a registry's cells to a figure's file and its caption."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from forgebench.errors import InputError
from forgebench.formats.outputs import OutputFile
from forgebench.jobs import ScoreJob, View
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState, cell_states
from forgebench.registry.state.history import object_jobs
from forgebench.registry.state.results import object_means
from forgebench.registry.state.statuses import ObjectStatus
from forgebench.registry.state.views import job_views
from forgebench.registry.wording import unknown
from forgebench.report.figure import ColourBar, GridRow, Panel, PanelGrid, figure_bytes, panel_pixels
from forgebench.report.footnotes import footnotes
from forgebench.report.output.pages import figure_format
from forgebench.report.site.pictures import DISTANCE_RANGE, ERROR_RANGE
from forgebench.report.table.build import judged_on, signature_line
from forgebench.report.table.columns import Column, cell_columns, choose_columns, column_values, headline_columns
from forgebench.report.table.scope import table_states
from forgebench.workflows.figure import picking
from forgebench.workflows.figure.picking import Picked, Rule
from forgebench.workflows.gallery.framing import THREE_QUARTERS, UP_AXES, Angles
from forgebench.workflows.gallery.images import heat
from forgebench.workflows.gallery.run import make_evaluator
from forgebench.workflows.gallery.styles import Style

_MOST_PIXELS, _LARGEST_PANEL = 200_000_000, 2048
_STYLE_WORDS = {
    Style.COLOUR: "unlit colour",
    Style.SHADED: "shaded colour",
    Style.CLAY: "shaded clay",
    Style.NORMALS: "normals in the camera's frame",
    Style.ERROR: "each prediction's distance to the GT",
    Style.MISSING: "the GT's distance to each prediction",
    Style.OVERLAY: "each prediction (orange) over the GT (blue)",
}


@dataclass(frozen=True)
class FigureOptions:
    """The options of `forge figure`, which docs/how-to/figures.md describes."""

    objects: Sequence[str] = ()
    pick: str | None = None
    count: int | None = None
    seed: int = 0
    metric: str | None = None
    of: str | None = None
    styles: Sequence[str] = ()
    views: Sequence[str] = ()
    up: str | None = None
    error_max: float | None = None
    width: float = 6.875
    dpi: int = 300
    caption: bool = True


@dataclass(frozen=True)
class WrittenFigure:
    caption: str
    unfinished: list[CellState]  # cells that left a gap in the figure, or in what its objects were picked from


def write_figure(
    registry: Registry,
    dataset: str,
    setting: str,
    methods: Sequence[str],
    out: Path,
    options: FigureOptions,
    overrides: Sequence[str] = (),
    *,
    gpu: int | None = None,
    cpu: bool = False,
    force: bool = False,
    say: Callable[[str], None] = lambda note: None,
) -> WrittenFigure:
    """Draw the cells of `methods`, or of every method but the GT ceiling."""
    kind, file, styles = figure_format(out), OutputFile(out, force), _styles(options)
    _check(options)
    file.check()
    states = _cells(registry, dataset, setting, methods, overrides)
    shown = headline_columns(states[0], overrides)
    column = _column(states[0], shown, styles, options)
    states = judged_on(states, [column] if column else shown)
    values = {state: column_values(means := object_means(registry, state), means, column) for state in states if column}
    picked = _pick(states, column, values, options)

    has_inputs = bool(states[0].cell.dataset.input_tags(setting))
    headings = ["Input"] * has_inputs + [state.cell.label for state in states] + ["GT"]
    pixels = panel_pixels(len(headings), options.width, options.dpi)
    panels = len(headings) * len(picked.names) * len(styles) * max(1, len(options.views))
    if pixels > _LARGEST_PANEL or panels * pixels**2 > _MOST_PIXELS:
        raise InputError(
            f"{panels:,} panels of {pixels:,} px pass the limit of {_LARGEST_PANEL:,} px each, or "
            f"{_MOST_PIXELS // 10**6} megapixels in all; lower --dpi or --width, or show fewer objects"
        )
    rows, seen_from = _draw(registry, states, picked.names, styles, pixels, options, gpu, cpu, say)
    if column:
        rows = _with_numbers(rows, [values[state] for state in states], column, has_inputs)

    caption = _caption(states, picked, styles, seen_from, column, rows)
    bar = _colour_bar(states[0], styles, options)
    grid = PanelGrid(headings, rows, caption, bar)
    file.write(figure_bytes(grid, kind, options.width, options.dpi, options.caption))
    needed = picked.names if options.objects else states[0].expected
    gaps = [state for state in states if any(state.objects[name].state is not ObjectStatus.SCORED for name in needed)]
    return WrittenFigure(caption, gaps)


def _styles(options: FigureOptions) -> list[Style]:
    words = [word for text in options.styles for word in text.lower().replace(",", " ").split()]
    words = [{"color": "colour", "normal": "normals"}.get(word, word) for word in words]
    for word in words:
        if word not in list(Style):
            raise InputError(f"--style {word}: choose from {', '.join(Style)}")
    return list(dict.fromkeys(map(Style, words))) or [Style.COLOUR]


def _check(options: FigureOptions) -> None:
    if options.pick not in (None, *Rule):
        raise InputError(f"--pick {options.pick}: choose from {', '.join(Rule)}")
    if options.objects and (options.pick or options.count):
        raise InputError("give either --objects, or --pick and --count")
    if options.of and options.pick in (None, Rule.RANDOM):
        raise InputError("--of names the method that --pick best, median or worst ranks by")
    if options.up not in (None, "x", "y", "z"):
        raise InputError(f"--up {options.up}: choose from x, y, z")
    ranges = {"count": (1, 1000), "width": (1, 100), "dpi": (30, 2400), "error_max": (1e-6, 1000)}
    for name, (low, high) in ranges.items():
        if (value := getattr(options, name)) is not None and not low <= value <= high:
            raise InputError(f"--{name.replace('_', '-')} {value}: give a number from {low:g} to {high:g}")


def _cells(
    registry: Registry, dataset: str, setting: str, methods: Sequence[str], overrides: Sequence[str]
) -> list[CellState]:
    if not methods:
        states = table_states(registry, dataset, setting, overrides)
        return [state for state in states if not state.cell.is_ceiling] or states
    named = [state for method in methods for state in cell_states(registry, dataset, setting, method, overrides)]
    return list({state.cell.id: state for state in named}.values())


def _column(
    state: CellState, shown: Sequence[Column], styles: Sequence[Style], options: FigureOptions
) -> Column | None:
    """Choose the metric that ranks objects and stands under the panels: by default, one of what the style shows."""
    if options.metric is None and options.pick in (None, Rule.RANDOM):
        return None
    columns = choose_columns(cell_columns(state), options.metric) if options.metric else shown
    wanted = "nv" if styles[0].shows_colour else "geometry"
    column = min(columns, key=lambda column: (column.part != wanted, column.part == "iv"))
    if options.metric and len({each.metric for each in columns}) > 1:
        raise InputError(f"--metric {options.metric}: name one metric, such as {column.key}")
    if options.pick not in (None, Rule.RANDOM) and not column.declaration.is_ranked:
        raise InputError(f"{column.title()} has no better direction to rank by; choose another --metric")
    return column


def _pick(
    states: Sequence[CellState],
    column: Column | None,
    values: Mapping[CellState, Mapping[str, float]],
    options: FigureOptions,
) -> Picked:
    if options.objects:
        # A name may itself hold a comma.
        lists = [[text] if text in states[0].objects else text.split(",") for text in options.objects]
        return picking.named([name.strip() for names in lists for name in names], states[0])
    count = options.count or picking.DEFAULT_COUNT
    if column is None or options.pick is None or options.pick == Rule.RANDOM:
        return picking.at_random(states, count, options.seed)
    ranking = [state for state in states if options.of in (None, state.cell.method, state.cell.name.base)]
    if options.of and not ranking:
        raise unknown("method", options.of, [state.cell.method for state in states], "check --of", "the figure")
    labels = [state.cell.label for state in ranking]
    names = labels if len(set(labels)) == len(labels) else [state.cell.method for state in ranking]
    by_name = {name: values[state] for name, state in zip(names, ranking, strict=True) if values[state]}
    return picking.by_rank(states, Rule(options.pick), count, column, by_name)


def _draw(
    registry: Registry,
    states: Sequence[CellState],
    names: Sequence[str],
    styles: Sequence[Style],
    pixels: int,
    options: FigureOptions,
    gpu: int | None,
    cpu: bool,
    say: Callable[[str], None],
) -> tuple[list[GridRow], list[str]]:
    """Draw every row, and name the views that they show."""
    from forgebench.evaluator.viewer import ObjectViewer, for_viewing
    from forgebench.workflows.figure.rows import RowPainter

    up = options.up or states[0].protocol.preset.rig.up
    painter = RowPainter(styles, pixels, _error_range(options), up)
    evaluator, rows, seen_from = make_evaluator(gpu, cpu, say), [], []
    for name in names:
        scored = [state for state in states if state.objects[name].state is ObjectStatus.SCORED]
        if not scored:
            raise InputError(f"{name} is not scored, so there is nothing to draw; `forge status` says why")
        jobs = dict(zip(scored, object_jobs(registry, scored, name), strict=True))
        inputs, novel = _registered_views(registry, states[0], name)
        views = _views(options.views, inputs, novel, list(jobs.values()), up)
        seen_from += [_view_words(view) for view in views]
        with evaluator.computing():
            (files,) = evaluator.prefetch([for_viewing(job) for job in jobs.values()]).objects
            viewer = ObjectViewer(files, evaluator.device)
            for index, panels in enumerate(painter.rows(viewer, [jobs.get(state) for state in states], views)):
                first = [Panel() if index else painter.inputs(inputs)] if inputs else []
                rows.append(GridRow(name, [*first, *panels]))
    return rows, list(dict.fromkeys(seen_from))


def _registered_views(registry: Registry, state: CellState, name: str) -> tuple[list[View], list[View]]:
    """Give an object's input views under the cell's setting, and its novel ones."""
    row = state.objects[name].row
    inputs = row.input_views(state.cell.setting)
    with registry.reading() as db:
        views = job_views(db, [view.id for view in (*inputs, *row.novel)])
    return [views[view.id] for view in inputs if view.id in views], [views[view.id] for view in row.novel]


def _views(
    wanted: Sequence[str], inputs: Sequence[View], novel: Sequence[View], jobs: Sequence[ScoreJob], up: str
) -> list[View | Angles]:
    """Read `--view`. Folders of images and scenes exist only from their own views, so angles cannot show them."""
    folders = [dict(job.prediction.images) for job in jobs if job.prediction.kind == "images"]
    by_tag = {view.tag: view for view in (*novel, *inputs) if all(view.tag in folder for folder in folders)}
    is_free = not folders and jobs[0].gt is not None
    if not wanted and is_free:
        return [THREE_QUARTERS]
    if not wanted and by_tag:
        ahead = -UP_AXES[up] @ THREE_QUARTERS.direction
        choices = [view for view in novel if view.tag in by_tag] or by_tag.values()
        return [max(choices, key=lambda view: np.array(view.camera.c2w)[:3, 2] @ ahead if view.camera else -1)]
    views: list[View | Angles] = []
    for text in wanted or [""]:
        angles = _angles(text) if is_free else None
        if text not in by_tag and angles is None:
            remedy = "give --view one of them" + ", or ELEVATION,AZIMUTH in degrees" * is_free
            raise unknown("view", text, by_tag, remedy, jobs[0].object_name)
        views.append(Angles(*angles) if angles and text not in by_tag else by_tag[text])
    return views


def _angles(text: str) -> tuple[float, float] | None:
    try:
        elevation, azimuth = map(float, text.split(","))
    except ValueError:
        return None
    return (elevation, azimuth) if abs(elevation) <= 90 and math.isfinite(azimuth) else None


def _view_words(view: View | Angles) -> str:
    return view.tag if isinstance(view, View) else f"elevation {view.elevation:g}°, azimuth {view.azimuth:g}°"


def _with_numbers(
    rows: Sequence[GridRow], values: Sequence[Mapping[str, float]], column: Column, has_inputs: bool
) -> list[GridRow]:
    """Write each method's value under the last of an object's rows."""
    last = {row.name: row for row in rows}

    def numbered(row: GridRow) -> GridRow:
        numbers = [column.spell(each[row.name]) if row.name in each else "" for each in values]
        return replace(row, numbers=[""] * has_inputs + numbers + [""])

    return [numbered(row) if row is last[row.name] else row for row in rows]


def _has_no_meshes(state: CellState) -> bool:
    """Tell whether the GT is pictures alone, as with scenes and folders of views."""
    return not any(each.row.gt_path for each in state.objects.values())


def _error_range(options: FigureOptions) -> float:
    return DISTANCE_RANGE if options.error_max is None else options.error_max / 100


def _colour_bar(state: CellState, styles: Sequence[Style], options: FigureOptions) -> ColourBar | None:
    if not any(style.shows_distance for style in styles):
        return None
    colours = heat(np.linspace(0, 1, 256))
    if _has_no_meshes(state):
        return ColourBar(colours, ERROR_RANGE, "mean RGB error")
    return ColourBar(colours, 100 * _error_range(options), "distance, % of the GT's longest side")


def _caption(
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
