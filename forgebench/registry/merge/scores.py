"""Copying one cell's attempts, placements and scores from another registry. The last complete row wins."""

import math
from collections import defaultdict
from typing import Any, TypeAlias

from forgebench.protocols.protocol import GEOMETRY_METRICS, VIEW_METRICS
from forgebench.registry.db.connection import IN_LIST, as_list, insert, put, update
from forgebench.registry.merge.link import RegistryPair, Row, insert_tuples, rows_of

# A row of a value table without its score's id: the attempt, the view if it has one, and the values.
# There are millions, so they stay tuples.
_Values: TypeAlias = tuple[Any, ...]
_VALUE_COLUMNS = {
    "view_score": ("attempt_id", "view_id", *VIEW_METRICS),
    "geometry_score": ("attempt_id", *GEOMETRY_METRICS, "f_curve"),
}
_METRICS = {*VIEW_METRICS, *GEOMETRY_METRICS}
_SCORE_KEY = ("cell_id", "value_flags", "object_id", "revision", "prediction_sha256", "gt_sha256", "transform")


class CellMerge:
    """An attempt is known everywhere by its token, so only the rows of attempts never seen here are looked at."""

    def __init__(self, link: RegistryPair, their_cell_id: int, cell_id: int) -> None:
        self.link, self.db, self.their_cell_id, self.cell_id = link, link.db, their_cell_id, cell_id
        self.n_scores = 0
        # When each (object, prediction hash) was last scored: here before the merge, and there by new attempts.
        self.scored_here: dict[tuple[int, str | None], float] = {
            row[:2]: row[2]
            for row in self.db.execute(
                """SELECT object_id, prediction_sha256, max(coalesce((SELECT max(finished) FROM attempt WHERE id IN (
                       SELECT attempt_id FROM view_score WHERE score_id = score.id UNION
                       SELECT attempt_id FROM geometry_score WHERE score_id = score.id)), 0))
                   FROM score WHERE cell_id = ? GROUP BY 1, 2""",
                (cell_id,),
            )
        }
        self.scored_there: dict[tuple[int, str | None], float] = {}
        self._finished: dict[int, float] = {}  # by our attempt id

    def copy_rows(self) -> None:
        link = self.link
        new_attempts = self._copy_attempts()
        conflicts = rows_of(link.source, "merge_conflict", cell_id=self.their_cell_id)
        put(self.db, "merge_conflict", [link.translate(row) for row in conflicts])
        if not new_attempts:
            return
        theirs = rows_of(link.source, "score", cell_id=self.their_cell_id, retired=False)
        scores = {row["id"]: link.translate(row) for row in theirs}
        own_scores = rows_of(self.db, "score", cell_id=self.cell_id, retired=False)
        self._copy_placements(list(scores.values()), own_scores)
        own_ids = {_key(row): row["id"] for row in own_scores}
        for their_id, values in self._their_values(list(scores), new_attempts).items():
            score = scores[their_id]
            content = (score["object_id"], score["prediction_sha256"])
            times = [self._finished[row[0]] for rows in values.values() for row in rows]
            self.scored_there[content] = max(*times, self.scored_there.get(content, 0))
            if score_id := own_ids.get(_key(score)):
                self._reconcile(score, score_id, values)
            else:
                own_ids[_key(score)] = self._add_score(score | {"run_id": None}, values)
            self.n_scores += 1

    def conflict(self, object_id: int, detail: str) -> None:
        put(self.db, "merge_conflict", [{"cell_id": self.cell_id, "object_id": object_id, "detail": detail}])

    def _copy_attempts(self) -> list[int]:
        """Returns their ids of those that were not here."""
        link, new = self.link, []
        query = "SELECT id, token, outcome FROM attempt WHERE cell_id = ?"
        known = {row[1:]: row[0] for row in self.db.execute(query, (self.cell_id,))}
        for row in link.source.execute(query, (self.their_cell_id,)):
            if row[1:] in known:
                link.ids["attempt"][row[0]] = known[row[1:]]
            else:
                new.append(row[0])
        link.copy("attempt", rows_of(link.source, "attempt", id=new))
        put(self.db, "origin", [link.translate(row) for row in rows_of(link.source, "origin", attempt_id=new)])
        self._finished = dict(self.db.execute("SELECT id, finished FROM attempt WHERE cell_id = ?", (self.cell_id,)))
        return new

    def _copy_placements(self, their_scores: list[Row], own_scores: list[Row]) -> None:
        """Two devices may place one mesh a hair apart, and a score is current under its own transform alone."""
        complete_there = {(row["object_id"], row["transform"]) for row in their_scores}
        complete_here = {(row["object_id"], row["transform"]) for row in own_scores}
        known = {(row["object_id"], row["inputs"]): row for row in rows_of(self.db, "placement", cell_id=self.cell_id)}
        new = []
        # Not only those of new attempts: an earlier merge may have met a placement before it had a score.
        for row in map(self.link.translate, rows_of(self.link.source, "placement", cell_id=self.their_cell_id)):
            placed, own = (row["object_id"], row["transform"]), known.get((row["object_id"], row["inputs"]))
            if own is None:
                new.append(row)
            elif own["transform"] != row["transform"] and placed in complete_there:
                contested = (own["object_id"], own["transform"]) in complete_here
                later = self._finished[row["attempt_id"]] > self._finished[own["attempt_id"]]
                if later or not contested:
                    update(self.db, "placement", own["id"], **row)
                if contested and placed not in complete_here:
                    self.conflict(row["object_id"], f"placed differently in {self.link.name}; {self._kept(later)}")
        put(self.db, "placement", new)

    def _their_values(self, score_ids: list[int], attempt_ids: list[int]) -> dict[int, dict[str, list[_Values]]]:
        """Their score's id → table → the rows that those attempts wrote, under our ids."""
        attempts, views = self.link.ids["attempt"], self.link.ids["object_view"]
        found: dict[int, dict[str, list[_Values]]] = defaultdict(lambda: defaultdict(list))
        for table, columns in _VALUE_COLUMNS.items():
            query = (
                f"SELECT score_id, {', '.join(columns)} FROM {table} WHERE score_id {IN_LIST} AND +attempt_id {IN_LIST}"
            )
            of_views = "view_id" in columns
            for row in self.link.source.execute(query, (as_list(score_ids), as_list(attempt_ids))):
                ids = (attempts[row[1]], views[row[2]] if of_views else row[2])
                found[row[0]][table].append(ids + row[3:])
        return found

    def _reconcile(self, score: Row, score_id: int, values: dict[str, list[_Values]]) -> None:
        """Of two rows for the same inputs the later stands. If they differ, the other is kept as history."""
        losers, gaps = defaultdict(list), []
        for table, rows in values.items():
            columns, winners = _VALUE_COLUMNS[table], []
            own = {row.get("view_id"): row for row in rows_of(self.db, table, score_id=score_id)}
            for row in rows:
                new = dict(zip(columns, row, strict=True))
                old = own.get(new.get("view_id"))
                later = old is None or self._finished[new["attempt_id"]] > self._finished[old["attempt_id"]]
                if later:
                    winners.append(new | {"score_id": score_id})
                if old and (differing := [name for name in columns if name in _METRICS and old[name] != new[name]]):
                    gaps += [(_gap(old[name], new[name]), name, later) for name in differing]
                    losers[table].append(tuple(old[name] for name in columns) if later else row)
            put(self.db, table, winners)
        if gaps:
            self._add_score({column: score[column] for column in _SCORE_KEY} | {"retired": True}, losers)
            gap, metric, later = max(gaps)
            self.conflict(score["object_id"], f"{metric} differs by {gap:.3g} in {self.link.name}; {self._kept(later)}")

    def _add_score(self, score: Row, values: dict[str, list[_Values]]) -> int:
        score_id = insert(self.db, "score", **score)
        for table, rows in values.items():
            insert_tuples(self.db, table, ("score_id", *_VALUE_COLUMNS[table]), [(score_id, *row) for row in rows])
        return score_id

    def _kept(self, theirs: bool) -> str:
        return f"kept the later row, from {self.link.name if theirs else 'this registry'}"


def _key(score: Row) -> tuple[Any, ...]:
    return tuple(score[column] for column in _SCORE_KEY)


def _gap(ours: float | None, theirs: float | None) -> float:
    return math.inf if ours is None or theirs is None else abs(ours - theirs)
