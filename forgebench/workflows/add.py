"""Registering a method's predictions, with the placement and label that its definition gives."""

from collections.abc import Sequence
from pathlib import Path

from forgebench.generators.definitions import resolve
from forgebench.registry import runs
from forgebench.registry.catalog import get_dataset, list_cells, method_configs
from forgebench.registry.database import Registry


def add_meshes(
    registry: Registry,
    dataset: str,
    setting: str,
    method: str,
    folder: Path | None,
    placement: str | None = None,
    placed_by: str | None = None,
    note: str | None = None,
    alpha: str | None = None,
    top_up: bool = False,
    settings: Sequence[str] = (),
) -> runs.AddedMeshes:
    """With no folder, the GT itself is the prediction."""
    chosen = get_dataset(registry, dataset)
    tables = [method_configs(registry).get(method, {})]
    tables += [
        cell.config for cell in list_cells(registry, dataset) if (cell.setting, cell.method) == (setting, method)
    ]
    definition = resolve(method, dataset, chosen.protocol.name, setting, *tables)
    return runs.add_meshes(
        *(registry, dataset, setting, method, folder, placement, placed_by, note, alpha, top_up, settings),
        label=definition.label,
        default_placement="none" if chosen.is_nerf else definition.placement,
    )
