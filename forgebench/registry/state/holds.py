"""Holds: reasons why scores that are all there must not be shown yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from forgebench.registry.catalog import Cell
from forgebench.registry.db.connection import IN_LIST, Db, as_list
from forgebench.registry.state.gate import ObjectState
from forgebench.registry.state.statuses import ObjectStatus


class HoldCause(StrEnum):
    MIXED = "mixed"  # a rerun has overwritten only some of the predictions
    UNCLEAR_FILES = "unclear_files"  # the folder holds two predictions for one object
    OTHER_RECIPE = "other_recipe"  # the study now names another seed or checkpoint than the meshes were made with
    EDITED_LIST = "edited_list"  # a list of the dataset has changed in a way that cannot be followed unasked
    NO_PLACEMENT = "no_placement"  # none was stated, and a fit is far better on most objects
    IS_GT = "is_gt"  # a prediction has its GT's bytes


class Fate(StrEnum):
    """What has become of a file that a run once held."""

    KEPT = "kept"  # no rerun has begun since; the row remembers a file that is gone
    REWRITTEN = "rewritten"  # by a rerun that is not complete
    LEFT = "left"  # that rerun has not reached it
    OUTDATED = "outdated"  # a rerun was completed without it


@dataclass(frozen=True)
class Hold:
    cause: HoldCause
    detail: str | None = None
    objects: Sequence[str] = ()  # those that give rise to it, if some do

    def covers(self, name: str) -> bool:
        """Tell whether the object's numbers are withheld. Only a copy of the GT leaves the others' standing."""
        return self.cause is not HoldCause.IS_GT or name in self.objects


def find_holds(db: Db, cell: Cell, objects: Mapping[int, ObjectState]) -> list[Hold]:
    """List a cell's holds, given the state of each of its objects by id."""
    if (run := cell.run) is None:
        return []
    query = "SELECT cause, detail FROM hold WHERE run_id = ? ORDER BY cause"
    holds = [Hold(HoldCause(cause), detail) for cause, detail in db.execute(query, (run.id,))]
    if cell.dataset.list_problem:
        holds.append(Hold(HoldCause.EDITED_LIST, cell.dataset.list_problem))
    if run.pred_is_gt:
        return holds
    query = """SELECT object_id FROM earlier_file JOIN artifact USING (run_id, object_id)
               WHERE run_id = ? AND fate IN (?, ?)
               AND (tag = '' OR tag IN (SELECT tag FROM artifact_image WHERE artifact_id = artifact.id))"""
    left = {key for (key,) in db.execute(query, (run.id, Fate.LEFT, Fate.OUTDATED))}
    if names := [each.row.name for key, each in objects.items() if key in left and _counts(each)]:
        holds.append(Hold(HoldCause.MIXED, objects=names))
    if run.awaits_placement and (names := _misplaced(db, objects)):
        holds.append(Hold(HoldCause.NO_PLACEMENT, objects=names))
    if names := [each.row.name for each in objects.values() if _is_its_gt(each)]:
        holds.append(Hold(HoldCause.IS_GT, objects=names))
    return holds


def _counts(each: ObjectState) -> bool:
    return each.row.exclusion is None and not each.failure


def _is_its_gt(each: ObjectState) -> bool:
    return each.artifact is not None and each.row.gt_sha256 is not None and each.artifact.sha256 == each.row.gt_sha256


def _misplaced(db: Db, objects: Mapping[int, ObjectState]) -> list[str]:
    """Name the objects that a fit places far better, if they are most of those on which one was tried."""
    names = {each.score_id: each.row.name for each in objects.values() if each.score_id and _counts(each)}
    query = f"SELECT id, misplaced FROM score WHERE id {IN_LIST} AND misplaced IS NOT NULL"
    verdicts = db.execute(query, (as_list(names),)).fetchall()
    misplaced = sorted(names[key] for key, verdict in verdicts if verdict)
    return misplaced if 2 * len(misplaced) > len(verdicts) else []


def withhold(objects: dict[str, ObjectState], holds: Sequence[Hold]) -> dict[str, ObjectState]:
    """Turn scored objects into held ones. Every reader of numbers takes scored objects alone."""
    if not holds:
        return objects
    return {
        name: replace(each, state=ObjectStatus.HELD)
        if each.state is ObjectStatus.SCORED and any(hold.covers(name) for hold in holds)
        else each
        for name, each in objects.items()
    }


def set_hold(db: Db, run_id: int, cause: HoldCause, detail: str | None) -> None:
    """Hold the run's cell, or with no `detail` release it."""
    db.execute("DELETE FROM hold WHERE run_id = ? AND cause = ?", (run_id, cause))
    if detail is not None:
        db.execute("INSERT INTO hold (run_id, cause, detail) VALUES (?, ?, ?)", (run_id, cause, detail))


def stored_hold(db: Db, run_id: int, cause: HoldCause) -> str | None:
    row = db.execute("SELECT detail FROM hold WHERE run_id = ? AND cause = ?", (run_id, cause)).fetchone()
    return row[0] if row else None
