"""Registering a method's predictions, with the placement and label that its definition gives."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.formats.dataset.patterns import root_of
from forgebench.formats.dataset.predictions import entry_paths, no_prediction_found
from forgebench.generators.definitions import definition_of
from forgebench.registry.catalog import Dataset, find_cell, get_dataset, object_ids
from forgebench.registry.db.connection import Registry
from forgebench.registry.ingest import runs
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.folders import read_folder, scene_photos, view_names
from forgebench.registry.ingest.times import add_times, read_dataset_times
from forgebench.registry.state.gate import read_artifacts
from forgebench.registry.tags import TaggedName, read_tag_options


def tagged_folders(
    method: str, tags: Sequence[str], folder: Path | None, what: str = "folder"
) -> dict[str, Path | None]:
    """Name a cell for each combination of the `--tag` values, and fill its tags into the folder."""
    choices = read_tag_options(tags)
    names = TaggedName.parse(method).each_with(choices)
    folders = [folder and Path(name.fill(str(folder))) for name in names]
    if len(set(folders)) < len(folders):
        keys = " and ".join(f"{{{key}}}" for key, values in choices.items() if len(values) > 1)
        raise InputError(f"several cells would share one {what}; put {keys} in it")
    return dict(zip(map(str, names) if choices else [method], folders, strict=True))


def add_tagged_meshes(
    registry: Registry,
    dataset: str,
    setting: str,
    method: str,
    folder: Path | None,
    tags: Sequence[str] = (),
    times: Path | None = None,
    **options: Any,
) -> list[runs.AddedMeshes]:
    """Register a cell for each combination of the `--tag` values, with its file of times if there is one."""
    folders, added = tagged_folders(method, tags, folder), []
    files = tagged_folders(method, tags, times, "file of times") if times else {}
    costs = {
        name: read_dataset_times(registry, get_dataset(registry, dataset), file) for name, file in files.items() if file
    }
    for name, filled in folders.items():
        added.append(each := add_meshes(registry, dataset, setting, name, filled, **options))
        if costs:
            each.notes.extend(add_times(registry, each.cell, costs[name]))
        # If a later folder is refused, its seed must stay pending, or a mean over the others would pass for final.
        for other in list(folders)[1:] if len(added) == 1 else ():
            runs.declare_cell(registry, dataset, setting, other)
    return added


def add_meshes(
    registry: Registry, dataset: str, setting: str, method: str, folder: Path | None, **options: Any
) -> runs.AddedMeshes:
    """Register a folder or an `{obj}` pattern. `options` are those of `registry.ingest.runs.add_meshes`."""
    cell = find_cell(registry, dataset, setting, method)
    definition = definition_of(cell)
    runs.check_setting(cell.dataset, setting)
    if folder and (mismatch := find_mismatch(registry, cell.dataset, folder)):
        raise mismatch
    options.setdefault("stated", definition.states_placement or None)
    options["default_placement"] = "none" if cell.dataset.has_scenes else definition.placement
    added = runs.add_meshes(registry, dataset, setting, method, folder, **options, label=definition.label)
    _score_views_too(registry, added)
    return added


def _score_views_too(registry: Registry, added: runs.AddedMeshes) -> None:
    """Turn on the metrics that a protocol of geometry keeps for folders of views, once a method supplies such."""
    dataset, run = added.cell.dataset, added.cell.run
    wider = dataset.protocol.for_view_folders()
    if run is None or wider == dataset.protocol:
        return
    with registry.reading() as db:
        has_views = any(artifact.kind == "images" for artifact in read_artifacts(db, run).values())
    if has_views:
        add_dataset(registry, dataset.name, overrides=wider.overrides_from(dataset.protocol))
        added.notes.append(f"{dataset.name} now scores {', '.join(wider.view_metrics)} too, for these views")


def find_mismatch(registry: Registry, dataset: Dataset, source: Path) -> InputError | None:
    """Explain a source that holds files, but no object's prediction. An empty folder may yet be filled."""
    source = source.expanduser()
    if not entry_paths(root_of(source)):
        return None
    with registry.reading() as db:
        names, photos = list(object_ids(db, dataset)), scene_photos(db, dataset)
        views = view_names(db, dataset)
    notes: list[str] = []
    for split in (None, *sorted({split for splits in photos.values() for split in splits})):
        contents = read_folder(source, names, photos, split, "straight", views)
        if contents.supplied or contents.refusals:
            return None
        notes = contents.notes
    return no_prediction_found(source, names, notes)
