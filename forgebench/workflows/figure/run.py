"""From a registry's cells to a figure's file and its caption."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.outputs import OutputFile
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState, cell_states
from forgebench.registry.state.history import object_jobs
from forgebench.registry.state.results import object_means
from forgebench.registry.state.statuses import ObjectStatus
from forgebench.registry.wording import unknown
from forgebench.report.figure import GridRow, Panel, PanelGrid, figure_bytes, panel_pixels
from forgebench.report.output.pages import figure_format
from forgebench.report.table.build import judged_on
from forgebench.report.table.columns import Column, cell_columns, choose_columns, column_values, headline_columns
from forgebench.report.table.scope import table_states
from forgebench.workflows.figure import picking
from forgebench.workflows.figure.caption import colour_bar, write_caption
from forgebench.workflows.figure.options import FigureOptions, check_options, error_range, read_styles
from forgebench.workflows.figure.picking import Picked, Rule
from forgebench.workflows.figure.views import choose_views, registered_views, view_words
from forgebench.workflows.gallery.run import make_evaluator
from forgebench.workflows.gallery.styles import Style

_MOST_PIXELS, _LARGEST_PANEL = 200_000_000, 2048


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
    kind, file, styles = figure_format(out), OutputFile(out, force), read_styles(options)
    check_options(options)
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

    caption = write_caption(states, picked, styles, seen_from, column, rows)
    bar = colour_bar(states[0], styles, options)
    grid = PanelGrid(headings, rows, caption, bar)
    file.write(figure_bytes(grid, kind, options.width, options.dpi, options.caption))
    needed = picked.names if options.objects else states[0].expected
    gaps = [state for state in states if any(state.objects[name].state is not ObjectStatus.SCORED for name in needed)]
    return WrittenFigure(caption, gaps)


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
    painter = RowPainter(styles, pixels, error_range(options), up)
    evaluator, rows, seen_from = make_evaluator(gpu, cpu, say), [], []
    for name in names:
        scored = [state for state in states if state.objects[name].state is ObjectStatus.SCORED]
        if not scored:
            raise InputError(f"{name} is not scored, so there is nothing to draw; `forge status` says why")
        jobs = dict(zip(scored, object_jobs(registry, scored, name), strict=True))
        inputs, novel = registered_views(registry, states[0], name)
        views = choose_views(options.views, inputs, novel, list(jobs.values()), up)
        seen_from += [view_words(view) for view in views]
        with evaluator.computing():
            (files,) = evaluator.prefetch([for_viewing(job) for job in jobs.values()]).objects
            viewer = ObjectViewer(files, evaluator.device)
            for index, panels in enumerate(painter.rows(viewer, [jobs.get(state) for state in states], views)):
                first = [Panel() if index else painter.inputs(inputs)] if inputs else []
                rows.append(GridRow(name, [*first, *panels]))
    return rows, list(dict.fromkeys(seen_from))


def _with_numbers(
    rows: Sequence[GridRow], values: Sequence[Mapping[str, float]], column: Column, has_inputs: bool
) -> list[GridRow]:
    """Write each method's value under the last of an object's rows."""
    last = {row.name: row for row in rows}

    def numbered(row: GridRow) -> GridRow:
        numbers = [column.spell(each[row.name]) if row.name in each else "" for each in values]
        return replace(row, numbers=[""] * has_inputs + numbers + [""])

    return [numbered(row) if row is last[row.name] else row for row in rows]
