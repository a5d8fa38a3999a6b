"""The files that say what a dataset holds: its list of objects, held-out index, exclusion list and transforms files.

The dataset's folders count among them, since a link that is pointed elsewhere may lead to other objects.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from forgebench.errors import InputError
from forgebench.formats.dataset.patterns import root_of
from forgebench.formats.hashing import sha256_bytes, sha256_file
from forgebench.registry.catalog import Dataset
from forgebench.registry.db import orm
from forgebench.registry.db.connection import Db
from forgebench.registry.db.schema.catalogue import StoredDataset


class ListFile(NamedTuple):
    path: str
    sha256: str | None = None  # None while the file has never been read
    excludes: bool = False
    is_folder: bool = False  # Its hash is that of the links that lead to it.

    def now(self) -> "ListFile":
        """Hash the file again. One that is absent has not changed."""
        if self.is_folder:
            if not os.path.isdir(self.path):  # noqa: PTH112 (never raises)
                return self
            return self._replace(sha256=sha256_bytes(b"\0".join(map(os.fsencode, _links_to(Path(self.path))))))
        try:
            return self._replace(sha256=sha256_file(self.path))
        except InputError:
            return self


def _links_to(path: Path) -> Iterator[Path]:
    """Yield the text of each link on the way. Unlike the resolved path, these stay the same when a project is moved."""
    for link in filter(Path.is_symlink, (path, *path.parents)):
        yield link.readlink()
        yield from _links_to(link.parent.resolve() / link.readlink())


def stored_lists(db: Db, dataset: Dataset) -> list[ListFile] | None:
    """Give the lists as they were last read, or None for a dataset of `0001`, which kept no record of them."""
    row = orm.find(db, StoredDataset, id=dataset.id)
    return None if row is None or row.lists is None else [ListFile(*each) for each in row.lists]


def named_lists(sources: Mapping[str, str], transforms: Iterable[str]) -> list[ListFile]:
    """List what `forge add dataset` reads. `selection.json` counts before it exists, since it would then be read."""
    selection = str(Path(sources["exp"], "selection.json")) if "exp" in sources else None
    transforms = sorted(set(transforms))
    paths = [sources.get("objects", selection), sources.get("heldout_index"), *transforms]
    folders = [root_of(sources[key]) for key in ("exp", "heldout_root", "gt") if key in sources]
    folders += [Path(path).parent for path in transforms]
    return [
        *(ListFile(str(folder), is_folder=True) for folder in dict.fromkeys(folders)),
        *(ListFile(path) for path in paths if path),
    ]


def save_lists(db: Db, dataset: Dataset, lists: Iterable[ListFile], problem: str | None = None) -> None:
    """Keep the lists' hashes. A `problem` holds every cell of the dataset."""
    orm.change(db, StoredDataset, dataset.id, lists=list(lists), list_problem=problem)
