"""Which dataset and setting a run of `forge eval` belongs to."""

import os
from itertools import chain, count
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.dataset.layout import DatasetFiles
from forgebench.formats.dataset.patterns import root_of
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import Dataset, list_cells, list_datasets
from forgebench.registry.db.connection import Registry
from forgebench.registry.files.stamps import examine
from forgebench.registry.state.views import select_views
from forgebench.report.output.text import command

# A dataset of GT meshes alone has no input views to choose, so it has one setting, with this name.
SETTING = "default"
_GENERIC_FOLDERS = {"gt", "gts", "mesh", "meshes", "model", "models"}


def dataset_name(
    registry: Registry, layout: DatasetFiles, listing: Path | None, protocol: Protocol, asked: str | None
) -> str:
    """Find the dataset of an earlier run with these GTs and this protocol, or else a name that is free.

    Other GTs, another list or another protocol make another dataset, so that no earlier table changes.
    """
    datasets = {each.name: each for each in list_datasets(registry)}
    if asked:
        if asked in datasets and not _has_these_gts(registry, datasets[asked], layout, listing):
            repoint = command("add", "dataset", asked, "--gt", layout.gt)
            raise InputError(f"{asked} has other GT meshes; choose another --name, or replace them with: {repoint}")
        return asked
    evaluated = {cell.dataset.name for cell in list_cells(registry) if cell.setting == SETTING}
    for name, dataset in datasets.items():
        # The options of a dataset that `forge add` registered are its user's, and must not be overwritten.
        is_ours = name in evaluated and dataset.protocol.preset.name == protocol.preset.name
        if (is_ours or dataset.protocol == protocol) and _has_these_gts(registry, dataset, layout, listing):
            return name
    base = _folder_name(layout.gt)
    taken = datasets.get(base)
    variant = [protocol.preset.name] if taken and taken.protocol.preset.name != protocol.preset.name else []
    longer = "-".join([base, *([listing.stem] if listing else []), *variant])
    return next(name for name in chain([base, longer], (f"{longer}-{n}" for n in count(2))) if name not in datasets)


def _folder_name(gt: Path) -> str:
    """Name a dataset after its folder. `abo/meshes/{obj}.glb` gives `abo`, unless that is the working folder."""
    folder = Path(os.path.normpath(root_of(gt)))
    while folder.name.lower() in _GENERIC_FOLDERS and folder.parent != Path.cwd():
        folder = folder.parent
    return folder.name.lstrip("- ") or "gt"


def _has_these_gts(registry: Registry, dataset: Dataset, layout: DatasetFiles, listing: Path | None) -> bool:
    """Tell whether the dataset came from this pattern and list, or holds the same bytes from another place."""
    if dataset.has_photos:
        return False
    if (dataset.sources["gt"], dataset.sources.get("objects")) == (str(layout.gt), listing and str(listing)):
        return True
    with registry.reading() as db:
        hashes = {row.name: row.gt_sha256 for row in select_views(db, dataset, dataset.protocol).values()}
    if layout.of_views or hashes.keys() != {each.name for each in layout.objects}:
        return False
    files = ((each.name, str(each.gt)) for each in layout.objects)
    return all(examine({path: "mesh"}, {})[path].sha256 == hashes[name] for name, path in files)
