"""Copying one cell's attempts, placements and scores from another registry. The last complete row wins."""

import math
from collections import defaultdict
from typing import Any, TypeAlias

from forgebench.protocol import GEOMETRY_METRICS, VIEW_METRICS
from forgebench.registry.database import Db, find_or_insert, insert, put, update
from forgebench.registry.files import overwrites, stamp_of

Row: TypeAlias = dict[str, Any]

_REFERENCES = {
    **{f"{table}_id": table for table in ("dataset", "method", "cell", "object", "protocol", "provenance", "attempt")},
    "view_id": "object_view",
}
_SCORE_KEY = ("cell_id", "value_flags", "object_id", "revision", "prediction_sha256", "gt_sha256", "transform")
_VALUE_TABLES = {"view_score": VIEW_METRICS, "geometry_score": GEOMETRY_METRICS}


def rows_of(db: Db, table: str, **key: Any) -> list[Row]:
    matches = " AND ".join(f"{column} = ?" for column in key) or "1"
    cursor = db.execute(f"SELECT * FROM {table} WHERE {matches} ORDER BY 1", tuple(key.values()))
    columns = [column[0] for column in cursor.description]
    return [dict(zip(columns, row, strict=True)) for row in cursor]


class Link:
    """Both registries, and which row here stands for each of theirs."""

    def __init__(self, db: Db, source: Db, name: str) -> None:
        self.db, self.source, self.name = db, source, name
        self.ids: dict[str, dict[int, int]] = defaultdict(dict)
        self.notes: list[str] = []

    def translate(self, row: Row) -> Row:
        """Their row without its id, and with our ids for what it refers to."""
        return {
            column: self.ids[_REFERENCES[column]][value] if column in _REFERENCES and value is not None else value
            for column, value in row.items()
            if column != "id"
        }

    def copy(self, table: str, row: Row, *key: str) -> int:
        """Insert their row, unless one here has the same `key` columns."""
        values = self.translate(row)
        match = {column: values.pop(column) for column in key}
        row_id = find_or_insert(self.db, table, match, **values) if key else insert(self.db, table, **values)
        self.ids[table][row["id"]] = row_id
        return row_id

    def file(self, their_id: int | None, elsewhere: bool = False) -> int | None:
        """Their file keeps its path, unless that path means other bytes here or, with `elsewhere`, none at all.

        It is then known as OTHER.db@HASH:PATH, which no look at our own disk can disturb.
        """
        if their_id is None:
            return None
        (row,) = rows_of(self.source, "file", id=their_id)
        own = rows_of(self.db, "file", dataset_id=self.ids["dataset"][row["dataset_id"]], path=row["path"])
        # Their score of a file that has been overwritten since must show as stale.
        others = [
            each for each in own if each["sha256"] != row["sha256"] and not overwrites(each["stamp"], row["stamp"])
        ]
        if others or (elsewhere and not stamp_of(row["path"])):
            row["path"] = f"{self.name}@{(row['sha256'] or '')[:8]}:{row['path']}"
        return self.copy("file", row, "dataset_id", "path")

    def same_bytes(self, our_file: int | None, their_file: int | None) -> bool:
        ours, theirs = rows_of(self.db, "file", id=our_file), rows_of(self.source, "file", id=their_file)
        return [row["sha256"] for row in ours] == [row["sha256"] for row in theirs]


class CellMerge:
    """An attempt is known everywhere by its token, so only the rows of attempts never seen here are looked at."""

    def __init__(self, link: Link, their_cell_id: int, cell_id: int) -> None:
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
        self._new: set[int] = set()  # their attempt ids

    def copy_rows(self) -> None:
        link = self.link
        own = rows_of(self.db, "attempt", cell_id=self.cell_id)
        self._finished = {row["id"]: row["finished"] for row in own}
        known = {(row["token"], row["outcome"]) for row in own}
        for row in rows_of(link.source, "attempt", cell_id=self.their_cell_id):
            if (row["token"], row["outcome"]) not in known:
                self._finished[link.copy("attempt", row)] = row["finished"]
                self._new.add(row["id"])
                for origin in rows_of(link.source, "origin", attempt_id=row["id"]) if row["step"] == "generate" else ():
                    insert(self.db, "origin", **link.translate(origin))
        conflicts = rows_of(link.source, "merge_conflict", cell_id=self.their_cell_id)
        put(self.db, "merge_conflict", [link.translate(row) for row in conflicts])
        if not self._new:
            return
        scores = rows_of(link.source, "score", cell_id=self.their_cell_id, retired=False)
        self._copy_placements(scores)
        for score in scores:
            self._copy_score(score)

    def conflict(self, object_id: int, detail: str) -> None:
        put(self.db, "merge_conflict", [{"cell_id": self.cell_id, "object_id": object_id, "detail": detail}])

    def _copy_placements(self, their_scores: list[Row]) -> None:
        """Two devices may place one mesh a hair apart, and a score is current under its own transform alone."""
        complete_there = {(row["object_id"], row["transform"]) for row in their_scores}
        own_scores = rows_of(self.db, "score", cell_id=self.cell_id, retired=False)
        complete_here = {(row["object_id"], row["transform"]) for row in own_scores}
        for their_row in rows_of(self.link.source, "placement", cell_id=self.their_cell_id):
            # Under the same token, an earlier merge may have met this placement before it had a score.
            row = self.link.translate(their_row | {"attempt_id": None})
            row["attempt_id"] = self._our_attempt(their_row["attempt_id"])
            own = rows_of(self.db, "placement", cell_id=self.cell_id, object_id=row["object_id"], inputs=row["inputs"])
            if not own:
                insert(self.db, "placement", **row)
            elif (
                own[0]["transform"] != row["transform"] and (their_row["object_id"], row["transform"]) in complete_there
            ):
                contested = (row["object_id"], own[0]["transform"]) in complete_here
                later = self._finished[row["attempt_id"]] > self._finished[own[0]["attempt_id"]]
                if later or not contested:
                    update(self.db, "placement", own[0]["id"], **row)
                if contested and (row["object_id"], row["transform"]) not in complete_here:
                    self.conflict(row["object_id"], f"placed differently in {self.link.name}; {self._kept(later)}")

    def _our_attempt(self, their_id: int) -> int:
        (row,) = rows_of(self.link.source, "attempt", id=their_id)
        return rows_of(self.db, "attempt", token=row["token"], outcome=row["outcome"])[0]["id"]

    def _copy_score(self, their_score: Row) -> None:
        link = self.link
        values = {
            table: [
                link.translate(row)
                for row in rows_of(link.source, table, score_id=their_score["id"])
                if row["attempt_id"] in self._new
            ]
            for table in _VALUE_TABLES
        }
        times = [self._finished[row["attempt_id"]] for rows in values.values() for row in rows]
        if not times:
            return
        score = link.translate(their_score)
        content = (score["object_id"], score["prediction_sha256"])
        self.scored_there[content] = max(*times, self.scored_there.get(content, 0))
        key = {column: score[column] for column in _SCORE_KEY}
        score_id = find_or_insert(self.db, "score", key | {"retired": False}, flags=score["flags"])
        losers: dict[str, list[Row]] = {table: [] for table in values}
        gaps = []
        for table, rows in values.items():
            own = {row.get("view_id"): row for row in rows_of(self.db, table, score_id=score_id)}
            winners = []
            for row in rows:
                old = own.get(row.get("view_id"))
                later = old is None or self._finished[row["attempt_id"]] > self._finished[old["attempt_id"]]
                differences = (
                    [(_gap(old[name], row[name]), name, later) for name in _VALUE_TABLES[table]] if old else []
                )
                if old and any(gap for gap, _, _ in differences):
                    gaps += differences
                    losers[table].append(old if later else row)
                if later:
                    winners.append(row)
            self._write(table, score_id, winners)
        if gaps:
            history_id = insert(self.db, "score", **key, retired=True)
            for table, rows in losers.items():
                self._write(table, history_id, rows)
            gap, metric, later = max(gaps)
            self.conflict(score["object_id"], f"{metric} differs by {gap:.3g} in {link.name}; {self._kept(later)}")
        self.n_scores += 1

    def _write(self, table: str, score_id: int, rows: list[Row]) -> None:
        put(self.db, table, [row | {"score_id": score_id} for row in rows])

    def _kept(self, theirs: bool) -> str:
        return f"kept the later row, from {self.link.name if theirs else 'this registry'}"


def _gap(ours: float | None, theirs: float | None) -> float:
    return 0.0 if ours == theirs else math.inf if ours is None or theirs is None else abs(ours - theirs)
