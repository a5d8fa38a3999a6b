"""Which predictions a run holds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from forgebench.formats.dataset.patterns import lies_in
from forgebench.registry.catalog import Cell, Dataset, Run, folder_index, object_ids
from forgebench.registry.db.connection import IN_LIST, Db, Registry, as_list, find_or_insert
from forgebench.registry.files.stamps import FileRecord, examine, known_files, stamp_of, store_files
from forgebench.registry.ingest.folders import FolderContents, Supplied
from forgebench.registry.state.failures import read_failures, standing_failures
from forgebench.registry.state.gate import ArtifactRow, read_artifacts


@dataclass
class ArtifactChanges:
    """How a run's folders differ from what it holds, by object id."""

    supplied: dict[int, Supplied] = field(default_factory=dict)
    gone: set[int] = field(default_factory=set)


def examine_supplied(registry: Registry, dataset: Dataset, supplied: Iterable[Supplied]) -> dict[str, FileRecord]:
    kinds = {path: kind for each in supplied for path, kind in each.kinds.items()}
    with registry.reading() as db:
        known = known_files(db, dataset.id, kinds)
    return examine(kinds, known)


def find_changes(db: Db, cell: Cell, run: Run, contents: FolderContents) -> ArtifactChanges:
    """Compare the folders' files with the run's. One in an absent folder, or on a merged server, is merely absent."""
    artifacts, changes = read_artifacts(db, run), ArtifactChanges()
    for name, key in object_ids(db, cell.dataset).items():
        old, new = artifacts.get(key), contents.supplied.get(name)
        if old is None or not old.files:
            changes.supplied |= {key: new} if new and any(map(stamp_of, new.kinds)) else {}
        elif new and new != _as_supplied(old):
            was, now = folder_index(run, old.files[0]), folder_index(run, next(iter(new.kinds)))
            # A top-up must not stand in for an earlier folder that is not mounted.
            if was is None or run.folders[was] not in contents.absent or (now or 0) < was:
                changes.supplied[key] = new
        # Once a benchmark's folder holds meshes, its images were previews, and must not stand in for those to come.
        elif not any(map(stamp_of, old.files)) or (not new and old.kind == "images" and not cell.dataset.has_scenes):
            was = folder_index(run, old.files[0])
            if was is not None and run.folders[was] not in contents.absent:
                changes.gone.add(key)
    return changes


def _as_supplied(artifact: ArtifactRow) -> Supplied:
    if artifact.kind == "images":
        return Supplied(images={tag: image.path for tag, image in artifact.images})
    return Supplied(artifact.path, artifact.cams_path)


def store_changes(db: Db, cell: Cell, changes: ArtifactChanges, files: Mapping[str, FileRecord]) -> None:
    assert cell.run
    supplied = changes.supplied
    db.execute(f"DELETE FROM artifact WHERE run_id = ? AND object_id {IN_LIST}", (cell.run.id, as_list(changes.gone)))
    ids = store_files(db, cell.dataset.id, files)
    db.executemany(
        """INSERT INTO artifact (run_id, object_id, file_id, cams_id) VALUES (?, ?, ?, ?)
           ON CONFLICT (run_id, object_id) DO UPDATE SET file_id = excluded.file_id, cams_id = excluded.cams_id""",
        [(cell.run.id, key, ids.get(each.file or ""), ids.get(each.cams or "")) for key, each in supplied.items()],
    )
    for object_id, each in supplied.items():
        if cell.dataset.has_scenes or each.images:
            artifact_id = find_or_insert(db, "artifact", {"run_id": cell.run.id, "object_id": object_id})
            db.execute("DELETE FROM artifact_image WHERE artifact_id = ?", (artifact_id,))
            images = [(artifact_id, tag, ids[path]) for tag, path in each.images.items()]
            db.executemany("INSERT INTO artifact_image (artifact_id, tag, file_id) VALUES (?, ?, ?)", images)
    drop_superseded_failures(db, cell.run)


def drop_superseded_failures(db: Db, run: Run) -> None:
    """Forget the failures that have a prediction now, so that they do not return if its file goes."""
    if failures := read_failures(db, run):
        superseded = failures.keys() - standing_failures(failures, artifact_hashes(db, run)).keys()
        db.execute(f"DELETE FROM failure WHERE run_id = ? AND object_id {IN_LIST}", (run.id, as_list(superseded)))


def hand_over_failures(db: Db, old: Run, new: Run) -> None:
    """Keep the declared failures where a new run only moves the predictions, or places them another way."""
    if old.id != new.id and (old.created == new.created or old.folders[:1] == new.folders[:1]):
        query = "INSERT INTO failure SELECT ?, object_id, reason, unusable_sha256 FROM failure WHERE run_id = ?"
        db.execute(query, (new.id, old.id))


def follow_gt(db: Db, cell: Cell) -> None:
    """The ceiling's predictions are the GT files themselves."""
    assert cell.run
    db.execute(
        """INSERT INTO artifact (run_id, object_id, file_id) SELECT ?, id, gt_id FROM object
           WHERE dataset_id = ? AND gt_id IS NOT NULL
           ON CONFLICT (run_id, object_id) DO UPDATE SET file_id = excluded.file_id""",
        (cell.run.id, cell.dataset.id),
    )


def artifact_hashes(db: Db, run: Run | None) -> dict[int, str | None]:
    return {key: artifact.sha256 for key, artifact in read_artifacts(db, run).items()} if run else {}


def shared_side_files(registry: Registry, cell: Cell) -> list[str]:
    """A note if the run's meshes share one: trimesh gives every OBJ's texture one name, and keeps the last alone."""
    query = """SELECT value, count(*) AS users FROM artifact JOIN file ON file.id = file_id, json_each(side_files)
               WHERE run_id = ? GROUP BY value HAVING users > 1 ORDER BY users DESC, value LIMIT 1"""
    with registry.reading() as db:
        return [
            f"{count:,} meshes share {path}; if each had its own, the exporter overwrote it: export them as .glb"
            for path, count in db.execute(query, (cell.run.id if cell.run else None,))
        ]


def adopt_scores(db: Db, cell: Cell) -> None:
    """Scores of the same bytes belong to this run now, so a later overwrite shows as stale and not as new."""
    assert cell.run
    hashes = artifact_hashes(db, cell.run)
    query = "SELECT id, object_id, prediction_sha256 FROM score WHERE cell_id = ? AND run_id IS NOT ?"
    rows = db.execute(query, (cell.id, cell.run.id))
    same = [(cell.run.id, key) for key, object_id, sha256 in rows if hashes.get(object_id) == sha256]
    db.executemany("UPDATE score SET run_id = ? WHERE id = ?", same)


def has_moved(db: Db, run: Run, supplied: Mapping[int, Supplied], files: Mapping[str, FileRecord]) -> bool:
    """Whether `supplied` has the very bytes of every prediction that the run's own folder held."""
    own = {key: each for key, each in read_artifacts(db, run).items() if _lies_in(each.path, run.folders[:1])}

    def same(new: Supplied, old: ArtifactRow) -> bool:
        if new.file:
            return files[new.file].sha256 == old.sha256
        return {tag: files[path].sha256 for tag, path in new.images.items()} == {
            tag: image.sha256 for tag, image in old.images
        }

    return bool(own) and all(key in supplied and same(supplied[key], old) for key, old in own.items())


def hand_over_merged(db: Db, old: Run, new: Run) -> None:
    """The shards that merges have joined to a run lie in none of its folders, and follow it when it moves."""
    merged = [each.id for each in read_artifacts(db, old).values() if not _lies_in(each.path, old.folders)]
    db.execute(f"UPDATE artifact SET run_id = ? WHERE id {IN_LIST}", (new.id, as_list(merged)))


def _lies_in(path: str, folders: Iterable[str]) -> bool:
    return any(lies_in(path, folder) for folder in folders)
