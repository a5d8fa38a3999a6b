"""Keeping the times and memory that a user gives for a cell's predictions."""

from collections.abc import Mapping
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.files import canonical
from forgebench.formats.times import read_times
from forgebench.registry.catalog import Cell, Dataset, object_ids
from forgebench.registry.costs import Cost, store_costs
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.gate import read_artifacts
from forgebench.registry.wording import counted, listing

_GIVEN = "as given in a file"


def read_dataset_times(registry: Registry, dataset: Dataset, path: Path) -> dict[str, dict[str, float]]:
    """Read a file of times, by the names of the dataset's objects. It may list other objects too."""
    given = read_times(path.expanduser())
    with registry.reading() as db:
        names = list(object_ids(db, dataset))
    if not (times := {name: given[canonical(name)] for name in names if canonical(name) in given}):
        raise InputError(f"{path} names {listing(list(given), 2)}, but {dataset.name} has {listing(names, 2)}")
    return times


def add_times(registry: Registry, cell: Cell, times: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Tie the values to the predictions that the cell has now, and return a note of any that have none."""
    lacking = []
    with registry.writing() as db:
        artifacts = read_artifacts(db, cell.run) if cell.run else {}
        for name, key in object_ids(db, cell.dataset).items():
            if key not in artifacts or not (sha256 := artifacts[key].sha256):
                continue
            if name in times:
                store_costs(
                    db, cell.id, key, sha256, {cost: Cost(value, _GIVEN) for cost, value in times[name].items()}
                )
            else:
                lacking.append(name)
    if not lacking:
        return []
    return [f"{cell.words}: the file of times lacks {counted(len(lacking), 'object')}: {listing(lacking, 5)}"]
