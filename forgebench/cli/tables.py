"""Commands that read scores out of the registry."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from forgebench.cli.common import Cpu, Db, Gpu, Json, Settings, app, registry_path, say
from forgebench.errors import ForgeError, InputError

if TYPE_CHECKING:
    from forgebench.registry.cells import CellState


def _complete_cell(context: typer.Context, incomplete: str) -> list[str]:
    """The next word of DATASET SETTING METHOD, from the registry."""
    from forgebench.registry.catalog import list_cells
    from forgebench.registry.database import open_registry

    given = [word for key in ("dataset", "setting") if (word := context.params.get(key))]
    try:
        with open_registry(
            Path(context.params.get("db") or context.find_root().params.get("db") or registry_path(None)), "read"
        ) as registry:
            cells = list_cells(registry, *given)
    except ForgeError:
        return []
    words = {(cell.dataset.name, cell.setting, cell.method)[len(given)] for cell in cells}
    return sorted(word for word in words if word.startswith(incomplete))


Dataset = Annotated[str, typer.Argument(metavar="DATASET", autocompletion=_complete_cell)]
Setting = Annotated[str, typer.Argument(metavar="SETTING", autocompletion=_complete_cell)]
Method = Annotated[str, typer.Argument(metavar="METHOD", autocompletion=_complete_cell)]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write to.")]
Partial = Annotated[bool, typer.Option("--partial", help="Show unfinished cells' numbers, marked and never ranked.")]
Metrics = Annotated[
    str | None, typer.Option("--metrics", metavar="LIST", help="The columns, such as nv_lpips,psnr,geometry or all.")
]


@app.command()
def table(
    dataset: Dataset,
    setting: Setting,
    md: Annotated[bool, typer.Option("--md", help="Print Markdown.")] = False,
    latex: Annotated[bool, typer.Option("--latex", help="Print a booktabs tabular.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    json: Json = False,
    metrics: Metrics = None,
    partial: Partial = False,
    common: Annotated[bool, typer.Option("--common", help="Use the objects that all cells have, as partial.")] = False,
    ci: Annotated[bool, typer.Option("--ci", help="Add 95% bootstrap intervals over objects.")] = False,
    by: Annotated[
        str | None, typer.Option("--by", metavar="CSV[:COLUMN]", help="Group by an attribute of the objects.")
    ] = None,
    into: Annotated[
        Path | None, typer.Option("--into", metavar="FILE", help="Rewrite the marked block in a .md or .tex file.")
    ] = None,
    block: Annotated[
        str | None, typer.Option("--block", metavar="NAME", help="The block's name.  [default: DATASET SETTING]")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="With --into: write nothing, and fail if out of date.")
    ] = False,
    settings: Settings = None,
    db: Db = None,
) -> None:
    """Print the report table. An unfinished cell shows no numbers, and the exit code is then 1.

    Example: forge table fb150 4v --latex --ci
    """
    from forgebench.registry.database import open_registry
    from forgebench.report.blocks import style_of, update_block
    from forgebench.report.grids import print_grid, print_lines
    from forgebench.report.table import build_table
    from forgebench.report.table_formats import WRITERS, table_grid

    styles = {style for style, chosen in {"md": md, "latex": latex, "csv": csv, "json": json}.items() if chosen}
    if len(styles) > 1:
        raise InputError("choose one of --md, --latex, --csv and --json")
    if into and not styles <= {style_of(into)}:
        raise InputError(f"--into {into} takes --{style_of(into)}; a .tex file gets LaTeX, and any other Markdown")
    if not into and (check or block):
        raise InputError("--check and --block need --into FILE")
    with open_registry(registry_path(db), "read") as registry:
        result = build_table(
            registry, dataset, setting, settings or (),
            metrics=metrics or ("all" if csv or json else None), partial=partial, common=common, ci=ci, by=by,
        )  # fmt: skip
    if into:
        current = update_block(into, block or f"{dataset} {setting}", WRITERS[style_of(into)](result), check=check)
        if check and not current:
            say(f"{into} is out of date; run this command again without --check")
            raise typer.Exit(1)
        say(f"{into} is up to date" if current else f"updated {into}")
    elif styles:
        sys.stdout.write(WRITERS[styles.pop()](result))
    else:
        print_grid(table_grid(result))
        print_lines("", *result.notes)
    _fail_if_unfinished(result.states, settings)


@app.command()
def export(
    dataset: Dataset,
    setting: Setting,
    method: Method,
    out: Out,
    partial: Annotated[bool, typer.Option("--partial", help="Write an unfinished cell's means, marked.")] = False,
    settings: Settings = None,
    db: Db = None,
) -> None:
    """Write a cell's summary.json, results.json and results.csv. An unfinished cell has no means, and exits 1.

    Example: forge export fb150 4v pixal3d --out results/pixal3d
    """
    from forgebench.registry.cells import cell_state
    from forgebench.registry.database import open_registry
    from forgebench.report.export import export_cell

    with open_registry(registry_path(db), "read") as registry:
        state = cell_state(registry, dataset, setting, method, settings or ())
        export_cell(registry, state, out, partial=partial)
    say(f"wrote summary.json, results.json and results.csv in {out}")
    _fail_if_unfinished([state], settings)


@app.command()
def show(
    dataset: Dataset,
    setting: Setting,
    names: Annotated[list[str], typer.Argument(metavar="[METHOD]... OBJECT")],
    json: Json = False,
    png: Annotated[
        Path | None, typer.Option("--png", metavar="FILE", help="Write the photo, renders and error maps of a view.")
    ] = None,
    view: Annotated[
        str | None, typer.Option("--view", metavar="TAG", help="The view for --png.  [default: the first novel one]")
    ] = None,
    gpu: Gpu = None,
    cpu: Cpu = False,
    settings: Settings = None,
    db: Db = None,
) -> None:
    """Show one object: every view's numbers, its provenance and its attempts. With no METHOD, under every method.

    Example: forge show fb150 4v pixal3d insole_001 --png insole.png
    """
    from forgebench.registry.database import open_registry
    from forgebench.report.markup import json_text
    from forgebench.report.show import describe_object, object_states, print_object

    if view and not png:
        raise InputError("--view chooses the view for --png FILE")
    if png and png.suffix.lower() != ".png":
        raise InputError(f"--png {png}: give a name that ends in .png")
    *methods, name = names
    with open_registry(registry_path(db), "read") as registry:
        states = object_states(registry, dataset, setting, methods, name, settings or ())
        records = [describe_object(registry, state, name) for state in states]
        if png:
            from forgebench.workflows.gallery import write_strip

            write_strip(registry, states, name, view, png, gpu, cpu)
            absent = ", ".join(record["method"] for record in records if record["state"] != "scored")
            _say_plainly(f"wrote {png}" + (f", without {absent}: not scored" if absent else ""))
    if json:
        sys.stdout.write(json_text(records[0] if len(methods) == 1 else records))
        return
    for state, record in zip(states, records, strict=True):
        print_object(state, record)


@app.command()
def compare(
    dataset: Dataset,
    setting: Setting,
    a: Annotated[str, typer.Argument(metavar="A", autocompletion=_complete_cell)],
    b: Annotated[str, typer.Argument(metavar="B", autocompletion=_complete_cell)],
    json: Json = False,
    metrics: Metrics = None,
    common: Annotated[
        bool, typer.Option("--common", "--partial", help="Compare unfinished cells on the objects that both have.")
    ] = False,
    settings: Settings = None,
    db: Db = None,
) -> None:
    """Test whether two methods differ, object by object. Either may be imported rows, as METHOD@EVALUATOR.

    Example: forge compare fb150 4v forge3d pixal3d
    """
    from forgebench.registry.database import open_registry
    from forgebench.report.compare import compare_methods
    from forgebench.report.compare_formats import comparison_data, print_comparison
    from forgebench.report.markup import json_text

    with open_registry(registry_path(db), "read") as registry:
        result = compare_methods(registry, dataset, setting, a, b, settings or (), metrics=metrics, common=common)
    if json:
        sys.stdout.write(json_text(comparison_data(result)))
    else:
        print_comparison(result)
    _fail_if_unfinished([side.state for side in (result.a, result.b) if side.state], settings)
    raise typer.Exit(0 if result.status == "final" else 1)


@app.command()
def report(
    out: Out,
    dataset: Annotated[str | None, typer.Argument(metavar="[DATASET]")] = None,
    pictures: Annotated[
        str | None,
        typer.Option(metavar="N|all", help="Draw each table's N worst objects.  [default: all that 3 minutes allow]"),
    ] = None,
    partial: Partial = False,
    gpu: Gpu = None,
    cpu: Cpu = False,
    settings: Settings = None,
    db: Db = None,
) -> None:
    """Write a static site: status, tables, charts, and a page for each object with its renders and error maps.

    Example: forge report --out site --pictures all
    """
    from forgebench.registry.database import open_registry
    from forgebench.workflows.gallery import write_report

    if pictures is not None and pictures != "all" and not pictures.isdecimal():
        raise InputError(f"--pictures {pictures}: expected a number of objects, or all")
    count = None if pictures is None else math.inf if pictures == "all" else int(pictures)
    with open_registry(registry_path(db), "read") as registry:
        states = write_report(
            registry, out, dataset, settings or (), partial=partial, pictures=count, gpu=gpu, cpu=cpu, say=_say_plainly
        )
    if unfinished := sum(not state.final for state in states):
        say(f"{unfinished} of {len(states)} cells are not final, and are shown as such")
    print(out / "index.html")


@app.command("import")
def import_(
    dataset: Dataset,
    setting: Setting,
    method: Method,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...")],
    evaluator: Annotated[str, typer.Option(metavar="NAME", help="What computed these results.")] = "imported",
    mapping: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="THEIRS=OURS", help="Name a column, such as lp=nv_lpips. Repeatable."),
    ] = None,
    db: Db = None,
) -> None:
    """Read another evaluator's per-object results.csv or results.json files, for `forge compare`.

    Example: forge import fb150 4v pixal3d shard0/results.csv shard1/results.csv --evaluator original
    """
    from forgebench.registry.database import open_registry
    from forgebench.report.grids import print_lines
    from forgebench.report.importing import import_results

    with open_registry(registry_path(db), "write") as registry:
        print_lines(*import_results(registry, dataset, setting, method, files, evaluator, mapping or ()))


def _say_plainly(note: str) -> None:
    from forgebench.report.text import plain

    say(plain(note).plain)


def _fail_if_unfinished(states: Sequence["CellState"], settings: Sequence[str] | None) -> None:
    from forgebench.report.status import next_steps

    unfinished = [state for state in states if not state.final]
    for state in unfinished:
        _say_plainly(f"{state.cell.words} is not final: {state.count}")
        for step in next_steps(state, settings or ()):
            _say_plainly(f"  {step}")
    if unfinished:
        raise typer.Exit(1)
