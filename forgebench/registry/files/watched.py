"""The files behind a dataset's scores."""

from typing import NamedTuple

from forgebench.registry.db.connection import Db

# The files behind the scores of some runs and of some kinds of view, among the objects that {objects} chooses.
# A view that was decoded from other bytes than its file is now known to hold gives a stamp that matches nothing.
_VIEW_FILES = """
    SELECT path, CASE WHEN sha256 IS {part}_sha256 THEN stamp ELSE '' END, NULL
    FROM object JOIN object_view ON object_id = object.id JOIN file ON file.id = {part}_id
    WHERE {{objects}} AND is_current AND object_view.kind IN (SELECT value FROM json_each(:kinds))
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
""" + "".join(f"UNION ALL {_VIEW_FILES.format(part=part)}" for part in ("photo", "camera"))
_RUNS = "run_id IN (SELECT value FROM json_each(:runs))"


class Watched(NamedTuple):
    """A dataset's GT, with the files of some kinds of view and of some runs."""

    dataset: int
    kinds: str  # JSON
    runs: str  # JSON

    def files(self, db: Db, object_id: int | None = None) -> list[tuple[str, str, str | None]]:
        """Path, stamp and side files, for every object or for one."""
        if object_id is None:
            query = _FILES.format(objects="object.dataset_id = :dataset", artifacts=_RUNS)
        else:
            query = _FILES.format(objects="object.id = :object", artifacts=f"{_RUNS} AND object_id = :object")
        return db.execute(query, self._asdict() | {"object": object_id}).fetchall()
