"""`forge add`: register datasets, predictions and whole studies."""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from forgebench.cli.cells import Tags
from forgebench.cli.common import Db, Overrides, app, db_suffix, open_db, say
from forgebench.errors import InputError

if TYPE_CHECKING:
    from forgebench.registry.ingest.datasets import AddedDataset
    from forgebench.registry.ingest.runs import AddedMeshes

add = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(
    add,
    name="add",
    help="""Register a dataset, a method's meshes or a whole study. Repeat it to pick up what is new or changed.

    \b
    Example: forge add meshes fb150 4v cupid runs/cupid""",
)


@add.command()
def dataset(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name for the dataset.")],
    exp: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The photos: inputs/ and renders/, or transforms_*.json.")
    ] = None,
    protocol: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE", help="A protocol's name or .toml file.  [default: the dataset's name, or general]"
        ),
    ] = None,
    gt: Annotated[
        str | None, typer.Option(metavar="PATTERN|DIR", help="The GT meshes.  [default: EXP/gt/{obj}/canon.glb]")
    ] = None,
    objects: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A list of the objects.  [default: EXP/selection.json, or all]")
    ] = None,
    heldout_root: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder of held-out views.")] = None,
    heldout_index: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON file of their tags and visibility.")
    ] = None,
    exclude: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Objects to leave out of the means, each with a reason.")
    ] = None,
    expect: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Refuse the dataset if it differs from this lock file.")
    ] = None,
    overrides: Overrides = None,
    db: Db = None,
) -> None:
    """Register a benchmark's GT meshes, and its photos if it has any. --set changes its default protocol.

    \b
    Example: forge add dataset gso --gt 'gso/{obj}/meshes/model.obj'
    """
    from forgebench.registry.ingest.datasets import add_dataset

    with open_db(db, "create") as registry:
        files = (objects, heldout_root, heldout_index, exclude)
        _print_added([add_dataset(registry, name, exp, protocol, overrides or (), gt, *files, expect=expect)], [])


@add.command()
def meshes(
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="A registered dataset.")],
    setting: Annotated[
        str, typer.Argument(metavar="SETTING", help="What the method was given, such as 1v or 4v input views.")
    ],
    method: Annotated[str, typer.Argument(metavar="METHOD", help="A name for the method.")],
    folder: Annotated[Path | None, typer.Argument(metavar="DIR|PATTERN", help="Where its predictions are.")] = None,
    place: Annotated[
        str | None,
        typer.Option(
            metavar="none|fit|align|cammap|cammap-recenter",
            help="How to move each mesh onto its GT.  [default: the method's, or none]",
        ),
    ] = None,
    mirror: Annotated[bool, typer.Option("--mirror", help="Fit the mirror image of each prediction.")] = False,
    placed_by: Annotated[
        str | None, typer.Option(metavar="NAME", help="The tool that has placed them already.")
    ] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Shown in the table's last column.")] = None,
    pred_is_gt: Annotated[
        bool, typer.Option("--pred-is-gt", help="Score the GT itself, to get the protocol's ceiling.")
    ] = False,
    top_up: Annotated[bool, typer.Option("--top-up", help="Fill the cell's gaps from DIR, and keep the rest.")] = False,
    alpha: Annotated[
        str | None,
        typer.Option(metavar="straight|premultiplied", help="How rendered images store colour.  [default: straight]"),
    ] = None,
    tags: Tags = None,
    times: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A CSV or JSON file of each object's time and memory.")
    ] = None,
    overrides: Overrides = None,
    db: Db = None,
) -> None:
    """Register a method's meshes, splats or rendered images.

    DIR holds <obj>.glb and the like. A PATTERN has {obj} for the object's name, as in 'out/{obj}/mesh.obj'.
    A different DIR replaces the cell's whole set. With --tag seed=0,1,2, each seed is a cell and fills {seed} in DIR.

    \b
    Example: forge add meshes fb150 4v cupid runs/cupid --place align
    """
    from forgebench.protocols.placements import with_mirror
    from forgebench.workflows.add import add_tagged_meshes

    if pred_is_gt == (folder is not None):
        raise InputError("give either a folder or pattern of meshes, or --pred-is-gt; see `forge add meshes --help`")
    place = with_mirror(place) if mirror else place
    with open_db(db, "write") as registry:
        options = {"placement": place, "placed_by": placed_by, "note": note, "alpha": alpha, "top_up": top_up}
        added = add_tagged_meshes(
            registry, dataset, setting, method, folder, tags or (), times, **options, overrides=overrides or ()
        )
    _print_added([], added, overrides)


@add.command()
def study(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The study file. Its paths start at its own folder.")],
    db: Db = None,
) -> None:
    """Register the datasets, methods and cells of a TOML file.

    \b
    Example: forge add study forge.toml
    """
    from forgebench.workflows.study.add import add_study
    from forgebench.workflows.study.file import read_study

    plan = read_study(file)
    with open_db(db, "create") as registry:
        added = add_study(registry, plan)
    _print_added(added.datasets, added.cells)


def _print_added(
    datasets: "list[AddedDataset]", cells: "list[AddedMeshes]", overrides: list[str] | None = None
) -> None:
    from forgebench.report import added
    from forgebench.report.output.text import command, plain, set_options

    for line in [*map(added.dataset_line, datasets), *map(added.cell_line, cells)]:
        print(plain(line))
    for note in chain(*[each.notes for each in datasets], *[each.notes for each in cells]):
        say(f"note: {note}")
    for warning in (added.warning(each) for each in datasets if each.problems):
        say(f"warning: {warning}")
    if any(cell.n_changed for cell in cells):
        say(f"next: {command('claim', *set_options(overrides or ()))}{db_suffix()}")
