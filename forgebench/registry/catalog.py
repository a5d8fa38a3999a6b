"""Datasets, cells and runs, looked up by name."""

import json
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from forgebench.errors import InputError
from forgebench.protocols.placements import in_words
from forgebench.protocols.protocol import Protocol
from forgebench.registry.db.connection import IN_LIST, Db, Registry, as_list, find_or_insert


@dataclass(frozen=True)
class Dataset:
    id: int
    name: str
    protocol: Protocol
    sources: dict[str, str]

    def variant(self, settings: Iterable[str] = ()) -> Protocol:
        return self.protocol.with_settings(settings)

    @property
    def is_nerf(self) -> bool:
        return self.protocol.name == "nerf"


@dataclass(frozen=True)
class Run:
    id: int
    folders: tuple[str, ...]
    placement: str
    placed_by: str | None
    note: str | None
    alpha: str | None
    split: str | None
    driver: str | None
    created: float

    @property
    def pred_is_gt(self) -> bool:
        return not self.folders

    @property
    def treatment(self) -> tuple[str | None, ...]:
        """How its files are read and placed. Changing any of it starts another run."""
        return self.placement, self.placed_by, self.alpha, self.split

    @property
    def premultiplied(self) -> bool:
        return self.alpha == "premultiplied"


@dataclass(frozen=True)
class Cell:
    id: int
    dataset: Dataset
    setting: str
    method: str
    label: str
    config: dict[str, Any]
    method_config: dict[str, Any]
    run: Run | None

    @property
    def is_ceiling(self) -> bool:
        return self.run is not None and self.run.pred_is_gt

    @property
    def source(self) -> str:
        """The table's "placement / source" column."""
        if self.run is None:
            return ""
        placement = "GT mesh" if self.run.pred_is_gt else self.run.placed_by or in_words(self.run.placement)
        return "; ".join(filter(None, [placement, self.run.note, "topped up" * (len(self.run.folders) > 1)]))

    @property
    def words(self) -> str:
        """How a command line names this cell."""
        return shlex.join([self.dataset.name, self.setting, self.method])


def list_datasets(registry: Registry) -> list[Dataset]:
    with registry.reading() as db:
        return read_datasets(db)


def get_dataset(registry: Registry, name: str) -> Dataset:
    datasets = {dataset.name: dataset for dataset in list_datasets(registry)}
    if name not in datasets:
        raise unknown("dataset", name, datasets, "`forge add dataset` registers one")
    return datasets[name]


def list_cells(
    registry: Registry, dataset: str | None = None, setting: str | None = None, method: str | None = None
) -> list[Cell]:
    """In row order. A name that matches nothing is an error."""
    with registry.reading() as db:
        cells = read_cells(db)
    if dataset is not None:
        chosen = get_dataset(registry, dataset)
        cells = [cell for cell in cells if cell.dataset.id == chosen.id]
    for field, wanted in (("setting", setting), ("method", method)):
        known = [getattr(cell, field) for cell in cells]
        if wanted is not None and wanted not in known:
            raise unknown(field, wanted, known, "`forge add meshes` registers a cell", dataset)
        cells = [cell for cell, name in zip(cells, known, strict=True) if wanted in (None, name)]
    return cells


def get_cell(registry: Registry, dataset: str, setting: str, method: str) -> Cell:
    return list_cells(registry, dataset, setting, method)[0]


def find_cell(registry: Registry, dataset: str, setting: str, method: str) -> Cell:
    """The cell even if it was removed. One that was never declared has id 0, and its method's keys if there are any."""
    with registry.reading() as db:
        chosen = get_dataset(registry, dataset)
        query = """SELECT cell.id, method.config FROM method
                   LEFT JOIN cell ON method_id = method.id AND dataset_id = ? AND setting = ? WHERE name = ?"""
        cell_id, config = db.execute(query, (chosen.id, setting, method)).fetchone() or (None, "{}")
        if cell_id:
            return read_cells(db, [cell_id])[0]
    return Cell(0, chosen, setting, method, method, {}, json.loads(config), None)


def unknown(what: str, name: str, known: Iterable[str], remedy: str, within: str | None = None) -> InputError:
    import difflib

    names = list(dict.fromkeys(known))
    if len(names) > 12:
        names = [*(difflib.get_close_matches(name, names, cutoff=0.4) or names[:3]), "..."]
    place = f" in {within}" if within else ""
    return InputError(f"no {what} {name!r}{place} (there is: {', '.join(names) or 'none'}); {remedy}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def excluded_note(count: int) -> str:
    """What follows a number of objects."""
    return f" (+{count} excluded)" if count else ""


def listing(names: Sequence[str], limit: int = 10) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def object_ids(db: Db, dataset: Dataset, names: Sequence[str] | None = None) -> dict[str, int]:
    """Of the named objects, or of all."""
    query = "SELECT name, id FROM object WHERE dataset_id = ?"
    if names is None:
        return dict(db.execute(f"{query} ORDER BY name", (dataset.id,)))
    ids = dict(db.execute(f"{query} AND name {IN_LIST}", (dataset.id, as_list(names))))
    if absent := [name for name in names if name not in ids]:
        raise unknown("object", absent[0], object_ids(db, dataset), "check its spelling", dataset.name)
    return {name: ids[name] for name in names}


def read_datasets(db: Db) -> list[Dataset]:
    rows = db.execute("SELECT id, name, protocol, settings, sources FROM dataset ORDER BY id")
    return [
        Dataset(row_id, name, Protocol.named(protocol, json.loads(settings)), json.loads(sources))
        for row_id, name, protocol, settings, sources in rows
    ]


def read_cells(db: Db, ids: Iterable[int] | None = None) -> list[Cell]:
    datasets = {dataset.id: dataset for dataset in read_datasets(db)}
    rows = db.execute(
        f"""SELECT cell.id, dataset_id, setting, name, coalesce(label, name), cell.config, method.config,
                   run.id, folders, placement, placed_by, note, alpha, split, driver, created
            FROM cell JOIN method ON method.id = method_id
            LEFT JOIN run ON run.id = (SELECT max(id) FROM run WHERE cell_id = cell.id)
            WHERE {"removed IS NULL" if ids is None else f"cell.id {IN_LIST}"}
            ORDER BY position IS NULL, position, method.id, dataset_id, cell.id""",
        () if ids is None else (as_list(ids),),
    )
    return [
        Cell(row_id, datasets[dataset_id], setting, method, label, json.loads(config), json.loads(shared), _run(*run))
        for row_id, dataset_id, setting, method, label, config, shared, *run in rows
    ]


def _run(row_id: int | None, folders: str, *columns: Any) -> Run | None:
    return None if row_id is None else Run(row_id, tuple(json.loads(folders)), *columns)


def score_key(protocol: Protocol) -> tuple[int, str]:
    """`Protocol.key` in two, so that an older revision's rows can be told from another protocol's."""
    revision, _, value_flags = protocol.key.partition("|")
    return int(revision.removeprefix("rev=")), value_flags


def protocol_id(db: Db, protocol: Protocol, standing: bool = True) -> int:
    """Any worker takes the jobs of a standing protocol. Those of another wait for one that is given its flags."""
    key = find_or_insert(db, "protocol", _protocol_row(protocol), signature=protocol.signature, standing=standing)
    db.execute("UPDATE protocol SET standing = 1 WHERE id = ? AND standing < ?", (key, standing))
    return key


def known_protocol_id(db: Db, protocol: Protocol) -> int | None:
    query = "SELECT id FROM protocol WHERE name = :name AND settings = :settings AND revision = :revision"
    row = db.execute(query, _protocol_row(protocol)).fetchone()
    return row[0] if row else None


def read_protocols(db: Db) -> dict[int, Protocol]:
    """Those of this revision. One with a flag that only a newer version knows is left to that version's workers."""
    protocols = {}
    query = "SELECT id, name, settings FROM protocol WHERE revision = ?"
    for row_id, name, settings in db.execute(query, score_key(Protocol())[:1]).fetchall():
        try:
            protocols[row_id] = Protocol.named(name, json.loads(settings))
        except InputError:
            continue
    return protocols


def _protocol_row(protocol: Protocol) -> dict[str, Any]:
    return {"name": protocol.name, "settings": json.dumps(protocol.settings), "revision": score_key(protocol)[0]}
