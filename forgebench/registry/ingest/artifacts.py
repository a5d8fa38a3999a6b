"""Which predictions a run holds."""

from collections.abc import Iterable, Mapping

from forgebench.formats.dataset.patterns import lies_in, root_of
from forgebench.registry.catalog import Cell, Dataset, Run, read_cells
from forgebench.registry.db.connection import IN_LIST, Db, Registry, as_list, find_or_insert
from forgebench.registry.files.stamps import FileRecord, examine, known_files, stamp_of, store_files
from forgebench.registry.ingest.folders import Supplied
from forgebench.registry.state.failures import read_failures, standing_failures
from forgebench.registry.state.gate import ArtifactRow, read_artifacts


def examine_supplied(registry: Registry, dataset: Dataset, supplied: Mapping[str, Supplied]) -> dict[str, FileRecord]:
    kinds = {path: kind for each in supplied.values() for path, kind in each.kinds.items()}
    with registry.reading() as db:
        known = known_files(db, dataset.id, kinds)
    return examine(kinds, known)


def store_artifacts(db: Db, cell: Cell, supplied: Mapping[int, Supplied], files: Mapping[str, FileRecord]) -> None:
    assert cell.run
    drop_leftovers(db, cell.dataset, files)
    ids = store_files(db, cell.dataset.id, files)
    db.executemany(
        """INSERT INTO artifact (run_id, object_id, file_id, cams_id) VALUES (?, ?, ?, ?)
           ON CONFLICT (run_id, object_id) DO UPDATE SET file_id = excluded.file_id, cams_id = excluded.cams_id""",
        [(cell.run.id, key, ids.get(each.file or ""), ids.get(each.cams or "")) for key, each in supplied.items()],
    )
    if cell.dataset.has_scenes:
        for object_id, each in supplied.items():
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
        """INSERT INTO artifact (run_id, object_id, file_id) SELECT ?, id, gt_id FROM object WHERE dataset_id = ?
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


def drop_leftovers(db: Db, dataset: Dataset, files: Mapping[str, FileRecord]) -> bool:
    """A folder that was emptied and filled again is a new set: files that did not come back do not complete it.

    Call it before storing `files`, since any cell may share them. Returns whether one has other bytes than before.
    """
    rewritten = {path for path, old in known_files(db, dataset.id, files).items() if old.sha256 != files[path].sha256}
    cells = read_cells(db) if rewritten else []
    for run in (cell.run for cell in cells if cell.dataset.id == dataset.id and cell.run and not cell.is_ceiling):
        artifacts = read_artifacts(db, run)
        if any(artifact.path in rewritten for artifact in artifacts.values()):
            drop_absent(db, run, keep=[key for key, artifact in artifacts.items() if stamp_of(artifact.path)])
        if any(image.path in rewritten for artifact in artifacts.values() for _, image in artifact.images):
            images = ((artifact.id, tag, image) for artifact in artifacts.values() for tag, image in artifact.images)
            present = _present(run)
            gone = [row[:2] for row in images if _lies_in(row[2].path, present) and not stamp_of(row[2].path)]
            db.executemany("DELETE FROM artifact_image WHERE artifact_id = ? AND tag = ?", gone)
    return bool(rewritten)


def drop_absent(db: Db, run: Run, keep: Iterable[int]) -> None:
    """Drop every object but those in `keep` whose folder is there to show that the file is gone.

    A top-up folder that is not mounted, or a file on the server that a merge came from, is merely absent.
    """
    present, kept = _present(run), set(keep)
    gone = [
        (each.id,) for key, each in read_artifacts(db, run).items() if key not in kept and _lies_in(each.path, present)
    ]
    db.executemany("DELETE FROM artifact WHERE id = ?", gone)


def _present(run: Run) -> list[str]:
    return [folder for folder in run.folders if stamp_of(root_of(folder))]


def _lies_in(path: str, folders: Iterable[str]) -> bool:
    return any(lies_in(path, folder) for folder in folders)
