"""Registering a method's predictions, with the placement and label that its definition gives."""

from pathlib import Path
from typing import Any

from forgebench.generators.definitions import resolve
from forgebench.registry import runs
from forgebench.registry.catalog import get_dataset, list_cells, method_configs
from forgebench.registry.database import Registry


def add_meshes(
    registry: Registry, dataset: str, setting: str, method: str, folder: Path | None, **options: Any
) -> runs.AddedMeshes:
    """`options` are those of `registry.runs.add_meshes`."""
    chosen = get_dataset(registry, dataset)
    tables = [method_configs(registry).get(method, {})]
    tables += [
        cell.config for cell in list_cells(registry, dataset) if (cell.setting, cell.method) == (setting, method)
    ]
    definition = resolve(method, dataset, chosen.protocol.name, setting, *tables)
    return runs.add_meshes(
        *(registry, dataset, setting, method, folder),
        **options,
        label=definition.label,
        default_placement="none" if chosen.is_nerf else definition.placement,
    )
