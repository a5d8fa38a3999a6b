"""Which cells a report covers: those of one dataset and setting, or of several."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from forgebench.errors import InputError
from forgebench.registry.catalog import list_cells, list_datasets
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState, cell_states
from forgebench.registry.wording import unknown
from forgebench.report.output.text import command

EVERY = "all"


def table_states(registry: Registry, dataset: str, setting: str, overrides: Sequence[str] = ()) -> list[CellState]:
    states = cell_states(registry, dataset, setting, overrides=overrides)
    if not states:
        add = command("add", "meshes", dataset, setting, "METHOD", "DIR")
        raise InputError(f"{dataset} {setting} has no method yet; add one with: {add}")
    return states


def read_scope(registry: Registry, datasets: str, settings: str) -> list[tuple[str, str]]:
    """Pair each of a list of datasets with each of a list of settings that it has cells in. A list may be `all`."""
    cells = sorted(list_cells(registry), key=lambda cell: (cell.dataset.id, cell.dataset.setting_order(cell.setting)))
    filled = dict.fromkeys((cell.dataset.name, cell.setting) for cell in cells)
    known = [dataset.name for dataset in list_datasets(registry)]
    names = _listed(datasets, known, (dataset for dataset, _ in filled))
    offered = [setting for dataset, setting in filled if dataset in names]
    wanted = _listed(settings, offered, offered)
    if len(names) <= 1 and len(wanted) <= 1:
        return [(next(iter(names), datasets), next(iter(wanted), settings))]
    pairs = [(dataset, setting) for dataset in names for setting in wanted if (dataset, setting) in filled]
    for dataset in (name for name in names if name not in known):
        raise unknown("dataset", dataset, known, "`forge add dataset` registers one")
    for setting in (name for name in wanted if name not in offered):
        raise unknown("setting", setting, offered, "`forge add meshes` registers a cell", datasets)
    if datasets != EVERY and (empty := [name for name in names if name not in dict(pairs)]):
        raise InputError(f"{empty[0]} has no cell under {settings}; `forge add meshes` registers one")
    return pairs


def _listed(text: str, known: Collection[str], every: Iterable[str]) -> list[str]:
    """Split a list of names. One that is itself a name, comma and all, stays whole."""
    words = [text] if text in known else every if text == EVERY else filter(None, map(str.strip, text.split(",")))
    return list(dict.fromkeys(words))


def including_excluded(state: CellState) -> CellState:
    """Judge a cell as if no object were excluded."""
    kept_in = {
        name: replace(state.objects[name], row=replace(state.objects[name].row, exclusion=None))
        for name in state.excluded
    }
    return replace(state, objects=state.objects | kept_in)
