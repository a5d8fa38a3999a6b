"""Noticing that a registered file has changed on disk."""

from collections.abc import Sequence

from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import Cell, Dataset, object_ids, read_cells
from forgebench.registry.db.connection import Registry, as_list
from forgebench.registry.files.reruns import following_reruns
from forgebench.registry.files.run_folders import notice_folders
from forgebench.registry.files.stamps import (
    FileRecord,
    examine,
    gained_side_files,
    known_files,
    look_at,
    stamp_of,
    store_files,
)
from forgebench.registry.files.watched import Watched
from forgebench.registry.ingest.views import read_views, store_views, stored_views
from forgebench.registry.queue.planning import plan
from forgebench.registry.queue.states import JobState
from forgebench.registry.state.views import view_kinds
from forgebench.registry.user_metrics import edited_metrics, save_user_metric

_PHOTOGRAPHED = ("input", "saved", "heldout", "train", "val", "test")


def notice_changes(
    registry: Registry, dataset: Dataset, cells: Sequence[Cell], protocol: Protocol | None
) -> dict[int, list[str]]:
    """Register anew whichever files behind these cells came, went or were written to.

    With no protocol, every view is looked at. Return the runs' folders that are gone or empty, by cell id.
    """
    with registry.reading() as db:
        files = _watched(dataset, cells, protocol).files(db)
    look = look_at(files)
    if look.changed:
        _register(registry, dataset, look.changed, trust_stamps=True)
        with registry.reading() as db:
            cells = read_cells(db, [cell.id for cell in cells])
    return notice_folders(registry, dataset, cells, look.absent)


def absent_dataset_files(registry: Registry, dataset: Dataset) -> list[str]:
    """List the GTs, photos and cameras that were once read, and are not there now."""
    with registry.reading() as db:
        files = _watched(dataset, [], None).files(db)
    return sorted(look_at([(path, stamp, side_files) for path, stamp, side_files in files if stamp]).absent)


def notice_edited_metrics(registry: Registry) -> None:
    """Register anew the functions of users' metrics that were edited, which makes their values stale."""
    with registry.reading() as db:
        edited = edited_metrics(db)
    if edited:
        with registry.writing() as db:
            for metric in edited_metrics(db):
                save_user_metric(db, metric)
            plan(db, read_cells(db))


def notice_side_files(registry: Registry, dataset: Dataset) -> None:
    """Look for textures that arrived after their mesh. One changes no stamp, and may be all a failed job lacked."""
    with registry.reading() as db:
        rows = db.execute(
            """SELECT DISTINCT path, kind, sha256, stamp, side_files FROM job
               JOIN object ON object.id = job.object_id JOIN artifact ON artifact.object_id = job.object_id
               AND run_id = (SELECT max(id) FROM run WHERE cell_id = job.cell_id)
               JOIN file ON file.id IN (file_id, gt_id) WHERE state = ? AND object.dataset_id = ?""",
            (JobState.FAILED, dataset.id),
        ).fetchall()
    if completed := {row[0] for row in rows if gained_side_files(FileRecord(*row))}:
        _register(registry, dataset, completed, trust_stamps=True)


def reexamine(registry: Registry, cell: Cell, object_id: int) -> None:
    """Hash an object's files whatever their stamps say, since a worker read other bytes than the registered ones."""
    with registry.reading() as db:
        rows = _watched(cell.dataset, [cell], None).files(db, object_id)
    # Files are mostly overwritten by the folder, and one pass over them all saves a wasted job for each.
    notice_changes(registry, cell.dataset, [cell], None)
    _register(registry, cell.dataset, {row[0] for row in rows}, trust_stamps=False)


def _watched(dataset: Dataset, cells: Sequence[Cell], protocol: Protocol | None) -> Watched:
    # Where the GTs are folders of views, their images are the orbit's.
    photographed = _PHOTOGRAPHED if dataset.has_photos else ("orbit",)
    kinds = (kind for kind in photographed if protocol is None or kind in view_kinds(protocol))
    return Watched(dataset.id, as_list(kinds), as_list(cell.run.id for cell in cells if cell.run))


def _register(registry: Registry, dataset: Dataset, paths: set[str], trust_stamps: bool) -> None:
    with registry.reading() as db:
        stored = stored_views(db, dataset.id)
        views = [view for view in stored.values() if paths.intersection(view.paths)]
        before = known_files(db, dataset.id, paths.union(*[view.paths for view in views]))
    known = {
        path: old if trust_stamps or path not in paths or not stamp_of(path) else old._replace(stamp="")
        for path, old in before.items()
    }
    files = examine({path: old.kind for path, old in known.items()}, known)
    changed_views = read_views(views, files, stored)
    with registry.writing() as db:
        rewritten = any(old.sha256 != files[path].sha256 for path, old in before.items())
        with following_reruns(db, dataset, files):
            file_ids = store_files(db, dataset.id, files)
        store_views(db, object_ids(db, dataset), file_ids, changed_views)
        if rewritten or changed_views:
            plan(db, [cell for cell in read_cells(db) if cell.dataset.id == dataset.id])
