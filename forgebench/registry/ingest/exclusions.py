"""An exclusion has a reason and applies to every method. The object is still scored and listed."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.dataset.lists import read_exclusions
from forgebench.formats.files import canonical
from forgebench.registry.catalog import get_dataset, object_ids
from forgebench.registry.db.connection import Registry


def exclude_objects(registry: Registry, dataset: str, reasons: Mapping[str, str]) -> None:
    if blank := [name for name, reason in reasons.items() if not reason.strip()]:
        raise InputError(f"excluding {blank[0]} needs a reason; give one with --reason")
    _set_reasons(registry, dataset, reasons)


def include_objects(registry: Registry, dataset: str, names: Iterable[str]) -> None:
    _set_reasons(registry, dataset, dict.fromkeys(names))


def list_exclusions(registry: Registry, dataset: str) -> dict[str, str]:
    with registry.reading() as db:
        query = "SELECT name, exclusion FROM object WHERE dataset_id = ? AND exclusion IS NOT NULL ORDER BY name"
        return dict(db.execute(query, (get_dataset(registry, dataset).id,)))


def reasons_for(
    registry: Registry, dataset: str, names: Iterable[str], reason: str, file: Path | None
) -> dict[str, str]:
    """The objects that a command line names, directly or in a list. `reason` goes before the list's own."""
    with registry.reading() as db:
        known = object_ids(db, get_dataset(registry, dataset))
    listed = read_exclusions(file, known) if file else {}
    return {name: reason or listed.get(name, "") for name in [*listed, *map(canonical, names)]}


def _set_reasons(registry: Registry, dataset: str, reasons: Mapping[str, str | None]) -> None:
    with registry.writing() as db:
        ids = object_ids(db, get_dataset(registry, dataset), list(reasons))
        db.executemany("UPDATE object SET exclusion = ? WHERE id = ?", [(reasons[name], ids[name]) for name in ids])
