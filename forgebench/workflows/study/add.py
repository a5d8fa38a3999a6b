"""Registering what a study file declares."""

from dataclasses import dataclass
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.dataset.patterns import files_below, lies_in, root_of
from forgebench.formats.dataset.predictions import UNREAD_3D_SUFFIXES
from forgebench.formats.mesh.read import MESH_SUFFIXES
from forgebench.generators.definitions import (
    OFF_CENTRE,
    definition_of,
    method_label,
    study_keys,
    when_names,
)
from forgebench.protocols.loading import SHIPPED, load_preset
from forgebench.registry.catalog import Cell, list_cells, list_datasets
from forgebench.registry.db.connection import Registry
from forgebench.registry.ingest import runs
from forgebench.registry.ingest.datasets import AddedDataset, add_dataset
from forgebench.registry.ingest.times import add_times, read_dataset_times
from forgebench.registry.tags import TaggedName
from forgebench.registry.user_metrics import save_user_metric
from forgebench.workflows.add import find_mismatch
from forgebench.workflows.generate.recipes import notice_recipes
from forgebench.workflows.study.file import (
    Study,
    StudyCell,
    read_study,
)


@dataclass(frozen=True)
class AddedStudy:
    datasets: list[AddedDataset]
    cells: list[runs.AddedMeshes]


def add_study(registry: Registry, study: Study | Path) -> AddedStudy:
    """Whatever the file leaves out stays registered."""
    study = study if isinstance(study, Study) else read_study(study)
    datasets, earlier = _add_datasets(registry, study), list_cells(registry)
    for position, (name, config) in enumerate(study.methods.items()):
        runs.describe_method(registry, name, method_label(TaggedName.parse(name).base), position, config)
    # Every cell is declared first, so that one bad folder cannot leave another method out of a table.
    cells = [runs.declare_cell(registry, *_names(cell), config=cell.config) for cell in study.cells]
    added, mismatches = [], []
    for planned, cell in zip(study.cells, cells, strict=True):
        if mismatch := _mismatch(registry, study, planned, cell):
            mismatches.append(f"{cell.words}: {mismatch}")
        else:
            added.append(_fill(registry, planned, cell))
    changed = notice_recipes(registry, earlier)
    if added:
        added[0].notes.extend(f"{words} is held: {detail}; see `forge status`" for words, detail in changed.items())
    if mismatches:
        raise InputError("\n".join([*mismatches, "The rest of the study is registered."]))
    for planned, each in zip(study.cells, added, strict=True):
        if planned.times and not planned.times.exists():
            each.notes.append(f"{planned.times} does not exist, so {each.cell.words} gets no times from it")
        elif planned.times:
            each.notes.extend(
                add_times(registry, each.cell, read_dataset_times(registry, each.cell.dataset, planned.times))
            )
    presets = [*map(load_preset, SHIPPED), *(each.protocol.preset for each in list_datasets(registry))]
    known = {name for preset in presets for name in (preset.name, *preset.settings)}
    known |= {OFF_CENTRE, *(each.name for each in list_datasets(registry))}
    known |= {cell.setting for cell in list_cells(registry)}
    for each in added:
        for name in sorted(set().union(*map(when_names, each.cell.configs)) - known):
            each.notes.append(f"{each.cell.words}: when.{name} names no dataset, protocol or setting, so it is unused")
    return AddedStudy(datasets, added)


def _add_datasets(registry: Registry, study: Study) -> list[AddedDataset]:
    """Add the datasets. A study's metrics go to every dataset that it names, or to all if it names none."""
    with registry.writing() as db:
        for metric in study.metrics:
            save_user_metric(db, metric)
    own = [metric.name for metric in study.metrics]
    added = [
        add_dataset(registry, name, **options, remember=False, own_metrics=own)
        for name, options in study.datasets.items()
    ]
    named = {*study.datasets, *(cell.dataset for cell in study.cells)}
    for dataset in list_datasets(registry) if own else ():
        if dataset.name not in study.datasets and (dataset.name in named or not named):
            added.append(add_dataset(registry, dataset.name, own_metrics=own))
    return added


def _mismatch(registry: Registry, study: Study, planned: StudyCell, cell: Cell) -> InputError | None:
    """Find fault with a source that matches nothing, unless its meshes may be still to come.

    They may, while every 3D file below it belongs to another cell, as with `runs/{obj}/{method}.glb`.
    """
    if not planned.meshes or not (mismatch := find_mismatch(registry, cell.dataset, planned.meshes)):
        return None
    others = [each.meshes for each in study.cells if each.meshes and each is not planned]
    others = [source for source in others if not lies_in(planned.meshes, source)]
    files = files_below(root_of(planned.meshes), MESH_SUFFIXES + UNREAD_3D_SUFFIXES)
    return None if all(any(lies_in(file, source) for source in others) for file in files) else mismatch


def _fill(registry: Registry, planned: StudyCell, cell: Cell) -> runs.AddedMeshes:
    folder, run = planned.meshes, cell.run
    placed = planned.placed_by or planned.pred_is_gt or cell.dataset.has_scenes
    placement = cell.config.get("placement", "none") if placed else definition_of(cell).placement
    # A generated run's note says how its driver ran, which the study's own note must not erase.
    note = None if run and run.driver else study_keys(cell).get("note", "")
    if folder is None and not planned.pred_is_gt:
        if not (run and run.driver and run.placement != placement):
            return runs.count_supplied(registry, cell)
        folder = Path(run.folders[0])
    # With the run's own folder absent too, this is a machine that lacks the meshes, and no change of plan.
    if folder and run and not root_of(folder).exists() and not any(root_of(own).exists() for own in run.folders[:1]):
        left = runs.count_supplied(registry, cell, f"{folder} does not exist, so {cell.words} is left as it was")
        if left.n_supplied:
            return left
    if folder and run and run.driver and folder.resolve() not in [Path(own).resolve() for own in run.folders]:
        kept = f"{cell.words} keeps its generated run in {run.folders[0]}; `forge add meshes` replaces it"
        return runs.count_supplied(registry, cell, kept)
    options = (None if planned.placed_by else placement, planned.placed_by, note, planned.alpha)
    stated = bool(placed) or definition_of(cell).states_placement
    return runs.add_meshes(registry, *_names(planned), folder, *options, awaited=True, stated=stated)


def _names(cell: StudyCell) -> tuple[str, str, str]:
    return cell.dataset, cell.setting, cell.method
