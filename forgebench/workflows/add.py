"""Registering a method's predictions, with the placement and label that its definition gives."""

from pathlib import Path
from typing import Any

from forgebench.generators.definitions import definition_of
from forgebench.registry.catalog import find_cell
from forgebench.registry.db.connection import Registry
from forgebench.registry.ingest import runs


def add_meshes(
    registry: Registry, dataset: str, setting: str, method: str, folder: Path | None, **options: Any
) -> runs.AddedMeshes:
    """`options` are those of `registry.runs.add_meshes`."""
    cell = find_cell(registry, dataset, setting, method)
    definition = definition_of(cell)
    return runs.add_meshes(
        *(registry, dataset, setting, method, folder),
        **options,
        label=definition.label,
        default_placement="none" if cell.dataset.has_scenes else definition.placement,
    )
