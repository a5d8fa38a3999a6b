"""The files that say what a dataset holds: its list of objects, held-out index, exclusion list and transforms files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from forgebench.errors import InputError
from forgebench.formats.hashing import sha256_file
from forgebench.registry.catalog import Dataset
from forgebench.registry.db import orm
from forgebench.registry.db.connection import Db
from forgebench.registry.db.schema.catalogue import StoredDataset


class ListFile(NamedTuple):
    path: str
    sha256: str | None = None  # None while the file has never been read
    excludes: bool = False

    def now(self) -> "ListFile":
        """Hash the file again. One that is absent has not changed."""
        try:
            return self._replace(sha256=sha256_file(self.path))
        except InputError:
            return self


def stored_lists(db: Db, dataset: Dataset) -> list[ListFile] | None:
    """Give the lists as they were last read, or None for a dataset of `0001`, which kept no record of them."""
    row = orm.find(db, StoredDataset, id=dataset.id)
    return None if row is None or row.lists is None else [ListFile(*each) for each in row.lists]


def named_lists(sources: Mapping[str, str], transforms: Iterable[str]) -> list[ListFile]:
    """List what `forge add dataset` reads. `selection.json` counts before it exists, since it would then be read."""
    selection = str(Path(sources["exp"], "selection.json")) if "exp" in sources else None
    paths = [sources.get("objects", selection), sources.get("heldout_index"), *sorted(set(transforms))]
    return [ListFile(path) for path in paths if path]


def save_lists(db: Db, dataset: Dataset, lists: Iterable[ListFile], problem: str | None = None) -> None:
    """Keep the lists' hashes. A `problem` holds every cell of the dataset."""
    orm.change(db, StoredDataset, dataset.id, lists=list(lists), list_problem=problem)
