"""Following a rerun that overwrites a run's predictions, so that old and new ones never make up one mean."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from forgebench.registry.catalog import Cell, Dataset, Run, folder_index, read_cells
from forgebench.registry.db import orm
from forgebench.registry.db.connection import IN_LIST, Db, as_list
from forgebench.registry.db.schema.catalogue import StoredRun
from forgebench.registry.files.stamps import FileRecord, has_only_grown, known_files, modified_at
from forgebench.registry.queue.states import JobState, Verdict
from forgebench.registry.state.holds import Fate

_FILES_OF_RUNS = """
    SELECT run_id, object_id, '' AS tag, file_id FROM artifact WHERE run_id {runs} UNION ALL
    SELECT run_id, object_id, tag, artifact_image.file_id
    FROM artifact JOIN artifact_image ON artifact_id = artifact.id WHERE run_id {runs}"""
# An object that has only ever failed stays unusable while a new try at it waits in the queue.
_UNUSABLE = """
    SELECT object_id FROM job WHERE cell_id = :cell AND +state = :failed AND protocol_id IS NOT NULL
    UNION SELECT object_id FROM failure WHERE run_id = :run
    UNION SELECT object_id FROM attempt WHERE cell_id = :cell AND outcome = :verdict AND protocol_id IS NOT NULL
        AND object_id NOT IN (SELECT object_id FROM score WHERE cell_id = :cell)
    UNION SELECT object_id FROM artifact JOIN file ON file.id = file_id JOIN object ON object.id = object_id
        JOIN file AS gt ON gt.id = gt_id WHERE run_id = :run AND file.sha256 = gt.sha256"""


class Slot(NamedTuple):
    """The place of one file in a run."""

    object_id: int
    tag: str  # of a rendered image; empty for a 3D file

    @property
    def split(self) -> str:
        return self.tag.partition("_")[0]


class EarlierFile(NamedTuple):
    sha256: str
    modified: int
    fate: Fate


@dataclass(frozen=True)
class _Snapshot:
    run: Run
    files: dict[Slot, FileRecord]
    unusable: set[int]  # objects whose prediction failed, or is a copy of the GT

    @staticmethod
    def take(db: Db, cell: Cell) -> "_Snapshot":
        assert cell.run
        values = {"cell": cell.id, "run": cell.run.id, "failed": JobState.FAILED, "verdict": Verdict.FAILED}
        unusable = {key for (key,) in db.execute(_UNUSABLE, values)}
        return _Snapshot(cell.run, run_files(db, cell.run), unusable)


@contextmanager
def following_reruns(
    db: Db, dataset: Dataset, files: Mapping[str, FileRecord], cell: Cell | None = None
) -> Iterator[None]:
    """Note what the block does to the predictions of `cell`, and of every cell that holds one of `files`."""
    changed = [path for path, old in known_files(db, dataset.id, files).items() if old != files[path]]
    cells = {cell.id: cell} if cell and cell.run else {}
    if changed:
        runs = {each.run.id: each for each in read_cells(db) if each.dataset.id == dataset.id and each.run}
        query = f"""SELECT DISTINCT run_id FROM ({_FILES_OF_RUNS.format(runs=IN_LIST)})
                    JOIN file ON file.id = file_id WHERE path {IN_LIST}"""
        sharing = db.execute(query, (as_list(runs), as_list(runs), as_list(changed)))
        cells |= {runs[key].id: runs[key] for (key,) in sharing}
    before = {key: _Snapshot.take(db, each) for key, each in cells.items() if not each.is_ceiling}
    yield
    for each in read_cells(db, before) if before else ():
        # A new run continues the old one only if it was handed that one's record.
        if each.run and (each.run.id == before[each.id].run.id or (cell and each.id == cell.id)):
            _Rerun(db, each, before[each.id]).follow()


def follow_from(db: Db, cell: Cell, files: dict[Slot, FileRecord]) -> None:
    """Note what has become of a run's files since another registry saw them as `files`."""
    assert cell.run
    _Rerun(db, cell, _Snapshot(cell.run, files, set())).follow()


def hand_over_rerun(db: Db, old: Run, new: Run) -> None:
    """Keep the record where a new run only moves the predictions, or places them another way."""
    query = (
        "INSERT INTO earlier_file SELECT ?, object_id, tag, sha256, modified, fate FROM earlier_file WHERE run_id = ?"
    )
    db.execute(query, (new.id, old.id))


def accept_mix(db: Db, run: Run) -> None:
    """Let the predictions that a rerun has not reached stand beside its own, and keep the names of those it has."""
    query = "SELECT object_id, tag, sha256 FROM earlier_file WHERE run_id = ? AND fate = ?"
    files = run_files(db, run)
    replaced = {
        object_id
        for object_id, tag, sha256 in db.execute(query, (run.id, Fate.REWRITTEN))
        if (now := files.get(Slot(object_id, tag))) and now.sha256 != sha256
    }
    if replaced and (stored := orm.find(db, StoredRun, id=run.id)):
        names = {name for (name,) in db.execute(f"SELECT name FROM object WHERE id {IN_LIST}", (as_list(replaced),))}
        orm.change(db, StoredRun, run.id, replaced=sorted(names.union(stored.replaced)))
    db.execute("DELETE FROM earlier_file WHERE run_id = ?", (run.id,))


def run_files(db: Db, run: Run) -> dict[Slot, FileRecord]:
    query = f"""SELECT object_id, tag, {", ".join(FileRecord._fields)}
                FROM ({_FILES_OF_RUNS.format(runs="= :run")}) JOIN file ON file.id = file_id"""
    return {Slot(*row[:2]): FileRecord(*row[2:]) for row in db.execute(query, {"run": run.id})}


class _Rerun:
    """One step in the history of a run's files: from a snapshot to what the registry holds now."""

    def __init__(self, db: Db, cell: Cell, before: _Snapshot) -> None:
        assert cell.run
        self.db, self.cell, self.run, self.before = db, cell, cell.run, before
        self.files = run_files(db, cell.run)
        query = "SELECT id FROM object WHERE dataset_id = ? AND exclusion IS NOT NULL"
        self.excluded = {key for (key,) in db.execute(query, (cell.dataset.id,))}

    def follow(self) -> None:
        if self.files == self.before.files:
            return
        query = "SELECT object_id, tag, sha256, modified, fate FROM earlier_file WHERE run_id = ?"
        stored: dict[str, dict[Slot, EarlierFile]] = defaultdict(dict)
        for object_id, tag, sha256, modified, fate in self.db.execute(query, (self.run.id,)):
            stored[Slot(object_id, tag).split][Slot(object_id, tag)] = EarlierFile(sha256, modified, Fate(fate))
        # Rendering one split again says nothing about another's images.
        splits = {*stored, *(slot.split for slot in self.before.files)}
        rows = [row for split in splits for row in self._step(split, stored[split]).items()]
        self.db.execute("DELETE FROM earlier_file WHERE run_id = ?", (self.run.id,))
        self.db.executemany(
            "INSERT INTO earlier_file (run_id, object_id, tag, sha256, modified, fate) VALUES (?, ?, ?, ?, ?, ?)",
            [(self.run.id, *slot, *earlier) for slot, earlier in rows],
        )

    def _step(self, split: str, earlier: dict[Slot, EarlierFile]) -> dict[Slot, EarlierFile]:
        """Give the rows to keep. There are none while every file is there, and all are of one run."""
        if not self._counted(_having(earlier, Fate.LEFT), self.before.files):
            earlier = _as_current(self.before.files, split) | _ended(earlier)
        elif self._is_only_redated(split):
            return {
                slot: each._replace(modified=modified_at(self.files[slot].stamp)) if slot in self.files else each
                for slot, each in earlier.items()
            }
        elif self._has_begun_again(earlier):
            current = _as_current(self.before.files, split)
            earlier = earlier | {slot: current[slot] for slot in _having(earlier, Fate.REWRITTEN) if slot in current}
        earlier = {slot: now for slot, was in earlier.items() if (now := self._updated(slot, was))}
        rewritten = self._counted(_having(earlier, Fate.REWRITTEN), self.files)
        if all(self.files[slot].sha256 == earlier[slot].sha256 for slot in rewritten):
            return {
                slot: each if each.fate is Fate.OUTDATED else each._replace(fate=Fate.KEPT)
                for slot, each in earlier.items()
                if slot not in self.files or each.fate is Fate.OUTDATED
            }
        earlier |= {slot: earlier[slot]._replace(fate=Fate.LEFT) for slot in _having(earlier, Fate.KEPT)}
        left = self._counted(_having(earlier, Fate.LEFT), self.files)
        if any(folder_index(self.run, self.files[slot].path) is not None for slot in left):
            return earlier
        if self._is_restored({slot: earlier[slot] for slot in rewritten}):
            earlier = {slot: each for slot, each in earlier.items() if each.fate is not Fate.OUTDATED}
        # No rerun here can reach a merged shard, so its objects are missing until that is run again too.
        query = f"DELETE FROM artifact WHERE run_id = ? AND object_id {IN_LIST}"
        self.db.execute(query, (self.run.id, as_list(slot.object_id for slot in left)))
        orm.change(self.db, StoredRun, self.run.id, replaced=[])
        return _ended(earlier)

    def _is_only_redated(self, split: str) -> bool:
        """Tell whether every file has a new date and its old bytes, as after `touch` or a copy. That ends no rerun."""
        slots = [slot for slot in self.files.keys() | self.before.files.keys() if slot.split == split]
        pairs = [(self.before.files.get(slot), self.files.get(slot)) for slot in slots]
        return all(old and new and old.sha256 == new.sha256 and old.stamp != new.stamp for old, new in pairs)

    def _has_begun_again(self, earlier: Mapping[Slot, EarlierFile]) -> bool:
        """Tell whether a third version has overwritten a file of an unfinished rerun. The rest of that is then old."""
        for slot in self._counted(_having(earlier, Fate.REWRITTEN), self.files):
            old, new = self.before.files.get(slot), self.files[slot]
            is_third = old and new.sha256 not in (None, old.sha256, earlier[slot].sha256)
            if old and is_third and not self._is_no_rerun(slot, old, new):
                return True
        return False

    def _is_restored(self, rewritten: Mapping[Slot, EarlierFile]) -> bool:
        """Tell whether the files were all scored before those that they replace, as when a backup is put back."""
        query = "SELECT object_id, prediction_sha256, min(id) FROM score WHERE cell_id = ? GROUP BY 1, 2"
        first = {(key, sha256): order for key, sha256, order in self.db.execute(query, (self.cell.id,))}
        return all(
            first.get((slot.object_id, self.files[slot].sha256), inf) < first.get((slot.object_id, each.sha256), inf)
            for slot, each in rewritten.items()
        )

    def _counted(self, slots: Collection[Slot], files: Mapping[Slot, FileRecord]) -> list[Slot]:
        return [slot for slot in slots if slot in files and slot.object_id not in self.excluded]

    def _updated(self, slot: Slot, earlier: EarlierFile) -> EarlierFile | None:
        """Work out what has become of one file. None means that it no longer has a bearing."""
        old, new = self.before.files.get(slot), self.files.get(slot)
        if old == new:
            return earlier
        if new is None or new.sha256 is None:
            return None if slot.object_id in self.before.unusable else earlier
        if new.sha256 == earlier.sha256:
            if old and (old.path != new.path or not old.stamp):
                return earlier._replace(modified=modified_at(new.stamp))  # A copy's date says nothing of a rerun.
            # A deterministic method may write the same bytes again, and then only the date shows it.
            if modified_at(new.stamp) == earlier.modified:
                return earlier._replace(fate=Fate.LEFT) if earlier.fate is Fate.REWRITTEN else earlier
        elif old and old.sha256 == earlier.sha256 and self._is_no_rerun(slot, old, new):
            return None
        return None if earlier.fate is Fate.OUTDATED else earlier._replace(fate=Fate.REWRITTEN)

    def _is_no_rerun(self, slot: Slot, old: FileRecord, new: FileRecord) -> bool:
        """Tell a mended file, one that takes over from a top-up, and one that was first seen half-written."""
        folders = {folder_index(self.before.run, old.path), folder_index(self.run, new.path)}
        if slot.object_id in self.before.unusable or (len(folders) > 1 and None not in folders):
            return True
        if set(old.stamp.split("|")) < set(new.stamp.split("|")):
            return True  # A texture has arrived after its mesh.
        query = "SELECT 1 FROM score WHERE cell_id = ? AND object_id = ? AND (prediction_sha256 = ? OR ? != '')"
        is_scored = self.db.execute(query, (self.cell.id, slot.object_id, old.sha256, slot.tag)).fetchone()
        return not is_scored and old.path == new.path and has_only_grown(old)


def _having(earlier: Mapping[Slot, EarlierFile], fate: Fate) -> list[Slot]:
    return [slot for slot, each in earlier.items() if each.fate is fate]


def _as_current(files: Mapping[Slot, FileRecord], split: str) -> dict[Slot, EarlierFile]:
    return {
        slot: EarlierFile(file.sha256, modified_at(file.stamp), Fate.KEPT)
        for slot, file in files.items()
        if file.sha256 and slot.split == split
    }


def _ended(earlier: Mapping[Slot, EarlierFile]) -> dict[Slot, EarlierFile]:
    """Close a rerun's record. What it did not reach, being deleted or excluded, is of an older run from now on."""
    return {
        slot: each._replace(fate=Fate.OUTDATED) if each.fate is Fate.LEFT else each
        for slot, each in earlier.items()
        if each.fate is not Fate.REWRITTEN
    }
