"""Noticing that one of a dataset's lists was edited, or that a link to its folder was pointed elsewhere."""

import os
from pathlib import Path

from forgebench.errors import InputError
from forgebench.registry.catalog import Dataset
from forgebench.registry.db.connection import Db, Registry
from forgebench.registry.files.refresh import absent_dataset_files
from forgebench.registry.files.stamps import modified_at, stamp_of
from forgebench.registry.ingest.lists import ListFile, named_lists, save_lists, stored_lists
from forgebench.registry.wording import listing


def notice_edited_lists(registry: Registry, dataset: Dataset) -> bool:
    """Add the dataset again if a list has changed, and return whether one has.

    Nothing is dropped unasked, so a list that has lost entries, or that no longer makes sense, holds every cell.
    """
    with registry.reading() as db:
        known = stored_lists(db, dataset)
        known = _lists_of_0001(db, dataset) if known is None else known
    lists = [each.now() for each in known]
    edited = [each for each in lists if each not in known]
    if not edited:
        return False
    from forgebench.registry.ingest.datasets import add_dataset  # It loads the readers of every layout.

    # An exclusion list that caused the hold is read again, or an edit to another list would lift it.
    exclude = next(
        (Path(each.path) for each in lists if each.excludes and (each in edited or dataset.list_problem)), None
    )
    try:
        problem = "; ".join(add_dataset(registry, dataset.name, exclude=exclude).unlisted)
    except InputError as error:
        problem = str(error)
    # An absent file usually keeps its scores, but these would belong to the link's earlier target.
    if not problem and edited[0].is_folder and (absent := absent_dataset_files(registry, dataset)):
        problem = f"it lacks {listing([os.path.relpath(path, edited[0].path) for path in absent])}"
    if problem:
        event = "leads to another folder" if edited[0].is_folder else "was edited"
        with registry.writing() as db:
            save_lists(db, dataset, lists, f"{Path(edited[0].path).name} {event}: {problem}")
    return True


def _lists_of_0001(db: Db, dataset: Dataset) -> list[ListFile]:
    """Name the lists of a dataset that has no record of them. One that is older than every run counts as read."""
    query = "SELECT min(created) FROM run JOIN cell ON cell.id = cell_id WHERE dataset_id = ?"
    (first_run,) = db.execute(query, (dataset.id,)).fetchone()
    query = """SELECT DISTINCT path FROM object JOIN object_view ON object_id = object.id
               JOIN file ON file.id = camera_id WHERE object.dataset_id = ? AND is_current"""
    transforms = [path for (path,) in db.execute(query, (dataset.id,))] if dataset.has_scenes else []
    lists = named_lists(dataset.sources, transforms)

    def is_unread(each: ListFile) -> bool:
        return not each.is_folder and modified_at(stamp_of(each.path) or "") / 1e9 > (first_run or 0)

    return [each if is_unread(each) else each.now() for each in lists]
