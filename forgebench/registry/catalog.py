"""Datasets, cells and runs, looked up by name."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sqlalchemy.orm import aliased
from sqlmodel import col, func, select, text

from forgebench.formats.dataset.patterns import lies_in
from forgebench.metrics.user import UserMetric
from forgebench.protocols.placements import in_words
from forgebench.protocols.protocol import Protocol
from forgebench.registry.db import orm
from forgebench.registry.db.connection import IN_LIST, Db, Registry, as_list
from forgebench.registry.db.schema.catalogue import Run, StoredCell, StoredDataset, StoredMethod, StoredRun
from forgebench.registry.tags import TaggedName, ambiguous, matching
from forgebench.registry.user_metrics import read_user_metrics
from forgebench.registry.wording import unknown

# Every claim reads its cells, so these statements are built once.
_DATASETS = select(StoredDataset).order_by(col(StoredDataset.id))
_ANY_RUN = aliased(StoredRun)
_LATEST_RUN = select(func.max(_ANY_RUN.id)).where(_ANY_RUN.cell_id == StoredCell.id).scalar_subquery()
_CELLS = (
    select(StoredCell, StoredMethod, StoredRun)
    .join_from(StoredCell, StoredMethod)
    .outerjoin(StoredRun, col(StoredRun.id) == _LATEST_RUN)
    .order_by(col(StoredCell.dataset_id), col(StoredCell.id))
)
_LISTED_CELLS = _CELLS.where(col(StoredCell.removed).is_(None))
_CELLS_BY_ID = _CELLS.where(text("cell.id IN (SELECT value FROM json_each(:ids))"))


@dataclass(frozen=True)
class Dataset:
    id: int
    name: str
    protocol: Protocol
    sources: dict[str, str]
    list_problem: str | None = None  # an edit to one of its lists that could not be followed

    def variant(self, overrides: Iterable[str] = ()) -> Protocol:
        return self.protocol.with_overrides(overrides)

    @property
    def has_scenes(self) -> bool:
        return self.protocol.has_scenes

    @property
    def has_photos(self) -> bool:
        """Tell a dataset with photos from one of GT meshes alone."""
        return "exp" in self.sources

    def input_tags(self, setting: str) -> tuple[str, ...]:
        """List the photos that a method is shown under `setting`."""
        return self.protocol.preset.settings.get(setting, ()) if self.has_photos else ()

    @property
    def settings(self) -> tuple[str, ...]:
        """List the settings that a cell may have. With no input photos to choose, there are none, and any name goes."""
        return tuple(self.protocol.preset.settings) if self.has_photos else ()

    def setting_order(self, setting: str) -> tuple[int, str]:
        """Give a key that sorts settings as the protocol lists them, and any others by name."""
        listed = [*self.protocol.preset.settings, setting]
        return listed.index(setting), setting


@dataclass(frozen=True)
class Cell:
    """One method on one dataset under one setting, with its latest run."""

    dataset: Dataset
    stored: StoredCell
    stored_method: StoredMethod
    run: Run | None
    base_method: StoredMethod | None = None  # of a tagged cell: the method without its tags
    absent_folders: tuple[str, ...] = ()  # the run's folders that `current_cells` found gone or empty

    @property
    def id(self) -> int:
        return self.stored.id

    @cached_property
    def setting(self) -> str:
        return self.stored.setting

    @property
    def config(self) -> dict[str, Any]:
        return self.stored.config

    @property
    def method(self) -> str:
        """The method's name, with the cell's tags if it has any."""
        return self.stored_method.name

    @cached_property
    def name(self) -> TaggedName:
        return TaggedName.parse(self.method)

    @property
    def base_label(self) -> str:
        """The label without the tags."""
        return (self.base_method or self.stored_method).label or self.name.base

    @property
    def label(self) -> str:
        own = self.stored_method.label
        return self.name.labelled(self.base_label) if own is None else own

    @property
    def configs(self) -> list[dict[str, Any]]:
        """What a study says of the method, of the method with these tags, and of this cell. Later ones win."""
        return [stored.config for stored in (self.base_method, self.stored_method, self.stored) if stored]

    @property
    def is_ceiling(self) -> bool:
        return self.run is not None and self.run.pred_is_gt

    @property
    def source(self) -> str:
        """The table's "placement / source" column."""
        if self.run is None:
            return ""
        placement = "GT mesh" if self.run.pred_is_gt else self.run.placed_by or in_words(self.run.placement)
        topped_up = "topped up" * bool(self.run.folders[1:] or self.run.replaced)
        topped_up += f", {len(self.run.replaced):,} replaced" * bool(self.run.replaced)
        return "; ".join(filter(None, [placement, self.run.note, topped_up]))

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
    """List cells in row order. A name that matches nothing is an error, and a method may leave out tags."""
    with registry.reading() as db:
        cells = read_cells(db)
    if dataset is not None:
        chosen = get_dataset(registry, dataset)
        cells = [cell for cell in cells if cell.dataset.id == chosen.id]
    for field, wanted in (("setting", setting), ("method", method)):
        if wanted is None:
            continue
        known = [getattr(cell, field) for cell in cells]
        names = matching(wanted, known) if field == "method" else [wanted]
        cells = [cell for cell, name in zip(cells, known, strict=True) if name in names]
        if not cells:
            raise unknown(field, wanted, known, "`forge add meshes` registers a cell", dataset)
    return cells


def get_cell(registry: Registry, dataset: str, setting: str, method: str) -> Cell:
    cell, *others = cells = list_cells(registry, dataset, setting, method)
    if others:
        raise ambiguous(method, [each.method for each in cells])
    return cell


def find_cell(registry: Registry, dataset: str, setting: str, method: str) -> Cell:
    """The cell even if it was removed. One that was never declared has id 0, and its method's keys if there are any."""
    with registry.reading() as db:
        chosen = get_dataset(registry, dataset)
        method = stored_name(db, method)
        known, name = orm.find(db, StoredMethod, name=method), TaggedName.parse(method)
        base = orm.find(db, StoredMethod, name=name.base) if name.tags else None
        if known and (cell := orm.find(db, StoredCell, dataset_id=chosen.id, setting=setting, method_id=known.id)):
            return read_cells(db, [cell.id])[0]
    known = known or StoredMethod(id=0, name=method)
    return Cell(chosen, StoredCell(id=0, dataset_id=chosen.id, setting=setting, method_id=known.id), known, None, base)


def tagged_labels(registry: Registry) -> dict[str, str]:
    """Read the labels that a study gives to names with tags."""
    with registry.reading() as db:
        rows = db.execute("SELECT name, label FROM method WHERE label IS NOT NULL")
        return {name: label for name, label in rows if TaggedName.parse(name).tags}


def stored_name(db: Db, method: str) -> str:
    """Put a name's tags in order, unless the registry holds it as it is written."""
    return method if orm.find(db, StoredMethod, name=method) else str(TaggedName.parse(method))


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
    user_metrics = read_user_metrics(db)
    with orm.session(db) as session:
        return [_dataset(row, user_metrics) for row in session.exec(_DATASETS)]


def save_dataset(db: Db, name: str, protocol: Protocol, sources: dict[str, str]) -> Dataset:
    """Add the dataset, or give the one of that name this protocol and these sources."""
    values = {
        "protocol": protocol.name,
        "definition": protocol.definition,
        "settings": protocol.overrides,
        "sources": sources,
    }
    return Dataset(orm.save(db, StoredDataset, {"name": name}, **values), name, protocol, sources)


def _dataset(row: StoredDataset, user_metrics: tuple[UserMetric, ...]) -> Dataset:
    protocol = Protocol.restore(row.protocol, row.settings, row.definition, user_metrics)
    return Dataset(row.id, row.name, protocol, row.sources, row.list_problem)


def read_cells(db: Db, ids: Iterable[int] | None = None) -> list[Cell]:
    """Read the cells with these ids, or else all that were not removed, in the order of a table's rows."""
    datasets = {dataset.id: dataset for dataset in read_datasets(db)}
    with orm.session(db) as session:
        rows = session.exec(_LISTED_CELLS) if ids is None else session.exec(_CELLS_BY_ID, params={"ids": as_list(ids)})
        cells = [
            Cell(datasets[cell.dataset_id], cell, method, run and Run.model_validate(run)) for cell, method, run in rows
        ]
        if any(cell.name.tags for cell in cells):
            methods = {method.name: method for method in session.exec(select(StoredMethod))}
            cells = [
                replace(cell, base_method=methods.get(cell.name.base)) if cell.name.tags else cell for cell in cells
            ]
    return sorted(cells, key=_row_order)


def _row_order(cell: Cell) -> tuple[object, ...]:
    """Order by the study file, then by when a method was first added, then by tags."""
    own = cell.stored_method
    method = cell.base_method if cell.base_method and own.position is None else own
    return method.position is None, method.position or 0, method.id, cell.name.order


def folder_index(run: Run, path: str) -> int | None:
    """Find which of the run's folders a file lies in. A merged shard's lies in none."""
    holding = [index for index, folder in enumerate(run.folders) if lies_in(path, folder)]
    return max(holding, key=lambda index: len(run.folders[index]), default=None)  # One may lie inside another.


def add_run(db: Db, cell_id: int, run: Run) -> None:
    orm.add(db, StoredRun, cell_id=cell_id, **run.model_dump(exclude={"id"}))


def save_run(db: Db, run: Run) -> None:
    orm.change(db, StoredRun, run.id, **run.model_dump(exclude={"id"}))
