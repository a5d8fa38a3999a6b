"""Noticing that a registered file has changed on disk."""

from collections.abc import Mapping, Sequence

from forgebench.protocol import Protocol
from forgebench.registry.artifacts import drop_leftovers
from forgebench.registry.catalog import Cell, Dataset, object_ids, read_cells
from forgebench.registry.database import Db, Registry, as_list
from forgebench.registry.files import (
    FileRecord,
    changed_paths,
    examine,
    gained_side_files,
    known_files,
    stamp_of,
    store_files,
)
from forgebench.registry.planning import plan
from forgebench.registry.view_import import read_views, store_views, stored_views
from forgebench.registry.views import view_kinds

# The files behind the scores of some runs and of some kinds of view, among the objects that {objects} chooses.
# A view that was decoded from other bytes than its file is now known to hold gives a stamp that matches nothing.
_VIEW_FILES = """
    SELECT photo.path, CASE WHEN photo.sha256 IS photo_sha256 THEN photo.stamp ELSE '' END,
           camera.path, CASE WHEN camera.sha256 IS camera_sha256 THEN camera.stamp ELSE '' END
    FROM object JOIN object_view ON object_id = object.id
    JOIN file AS photo ON photo.id = photo_id JOIN file AS camera ON camera.id = camera_id
    WHERE {objects} AND is_current AND object_view.kind IN (SELECT value FROM json_each(:kinds))
"""
_FILES = """
    SELECT path, stamp, side_files FROM object JOIN file ON file.id = gt_id WHERE {objects}
    UNION ALL
    SELECT path, stamp, side_files FROM artifact JOIN file ON file.id = file_id WHERE {artifacts}
    UNION ALL
    SELECT path, stamp, NULL FROM artifact JOIN file ON file.id = cams_id WHERE {artifacts}
    UNION ALL
    SELECT path, stamp, NULL
    FROM artifact JOIN artifact_image ON artifact_id = artifact.id JOIN file ON file.id = artifact_image.file_id
    WHERE {artifacts} AND artifact.file_id IS NULL
"""
_RUNS = "run_id IN (SELECT value FROM json_each(:runs))"
_PHOTOGRAPHED = ("input", "saved", "heldout", "train", "val", "test")


def notice_changes(registry: Registry, dataset: Dataset, cells: Sequence[Cell], protocol: Protocol | None) -> None:
    """Register anew whichever files behind these cells were written to. With no protocol, every view is looked at."""
    scope = {
        "dataset": dataset.id,
        "kinds": as_list(kind for kind in _PHOTOGRAPHED if protocol is None or kind in view_kinds(protocol)),
        "runs": as_list(cell.run.id for cell in cells if cell.run),
    }
    with registry.reading() as db:
        rows = _files(db, scope, objects="object.dataset_id = :dataset", artifacts=_RUNS)
    if changed := changed_paths(rows):
        _register(registry, dataset, changed, trust_stamps=True)


def notice_side_files(registry: Registry, dataset: Dataset) -> None:
    """A texture that arrives after its mesh changes no stamp, and may be all that a failed job lacked."""
    with registry.reading() as db:
        rows = db.execute(
            """SELECT DISTINCT path, kind, sha256, stamp, side_files FROM job
               JOIN object ON object.id = job.object_id JOIN artifact ON artifact.object_id = job.object_id
               AND run_id = (SELECT max(id) FROM run WHERE cell_id = job.cell_id)
               JOIN file ON file.id IN (file_id, gt_id) WHERE state = 'failed' AND object.dataset_id = ?""",
            (dataset.id,),
        ).fetchall()
    if completed := {row[0] for row in rows if gained_side_files(FileRecord(*row))}:
        _register(registry, dataset, completed, trust_stamps=True)


def reexamine(registry: Registry, cell: Cell, object_id: int) -> None:
    """A worker read other bytes than the registered ones, so hash the object's files whatever their stamps say."""
    assert cell.run
    scope = {"object": object_id, "kinds": as_list(_PHOTOGRAPHED), "runs": as_list([cell.run.id])}
    with registry.reading() as db:
        rows = _files(db, scope, objects="object.id = :object", artifacts=f"{_RUNS} AND object_id = :object")
    # Files are mostly overwritten by the folder, and one pass over them all saves a wasted job for each.
    notice_changes(registry, cell.dataset, [cell], None)
    _register(registry, cell.dataset, {row[0] for row in rows}, trust_stamps=False)


def _files(db: Db, scope: Mapping[str, object], **choices: str) -> list[tuple[str, str, str | None]]:
    """Path, stamp and side files."""
    rows = db.execute(_FILES.format(**choices), scope).fetchall()
    for photo, photo_stamp, camera, camera_stamp in db.execute(_VIEW_FILES.format(**choices), scope):
        rows += (photo, photo_stamp, None), (camera, camera_stamp, None)
    return rows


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
        rewritten = drop_leftovers(db, dataset, files)
        file_ids = store_files(db, dataset.id, files)
        store_views(db, object_ids(db, dataset), file_ids, changed_views)
        if rewritten or changed_views:
            plan(db, [cell for cell in read_cells(db) if cell.dataset.id == dataset.id])
