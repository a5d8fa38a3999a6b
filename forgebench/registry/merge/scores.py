"""Copying one cell's attempts, placements and scores from another registry. The last complete row wins."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, cast

from forgebench.metrics.sets import Features, feature_gap
from forgebench.registry.db.connection import IN_LIST, Db, as_list, insert, put, update
from forgebench.registry.merge.link import RegistryPair, Row, rows_of
from forgebench.registry.state.owed import NO_VIEW
from forgebench.registry.state.values import Result, read_results, retire_values, without, write_result

_SCORE_KEY = ("cell_id", "object_id", "prediction_sha256", "gt_sha256", "transform")


class CellMerge:
    """An attempt is known everywhere by its token, so only the rows of attempts never seen here are looked at."""

    def __init__(self, link: RegistryPair, their_cell_id: int, cell_id: int) -> None:
        self.link, self.db, self.their_cell_id, self.cell_id = link, link.db, their_cell_id, cell_id
        self.n_scores = 0
        # When each (object, prediction hash) was last scored: here before the merge, and there by new attempts.
        self.scored_here: dict[tuple[int, str | None], float] = {
            row[:2]: row[2]
            for row in self.db.execute(
                """SELECT score.object_id, prediction_sha256, max(finished) FROM score
                   JOIN result ON score_id = score.id JOIN attempt ON attempt.id = attempt_id
                   WHERE score.cell_id = ? GROUP BY 1, 2""",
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
        for row in map(link.translate, rows_of(link.source, "variant_metric", cell_id=self.their_cell_id)):
            if not rows_of(self.db, "variant_metric", **{key: row[key] for key in row if key != "metric_id"}):
                put(self.db, "variant_metric", [row])
        if not new_attempts:
            return
        scores = {row["id"]: link.translate(row) for row in _live_scores(link.source, self.their_cell_id)}
        self._copy_placements(list(scores.values()), _live_scores(self.db, self.cell_id))
        own_ids = {_key(row): row["id"] for row in rows_of(self.db, "score", cell_id=self.cell_id)}
        query = f"SELECT score_id, id FROM result WHERE score_id {IN_LIST} AND +attempt_id {IN_LIST} AND NOT retired"
        result_ids = defaultdict(list)
        for score_id, result_id in link.source.execute(query, (as_list(scores), as_list(new_attempts))):
            result_ids[score_id].append(result_id)
        for their_id, ids in result_ids.items():
            score, results = scores[their_id], list(map(self._translated, read_results(link.source, ids).values()))
            content = (score["object_id"], score["prediction_sha256"])
            times = [self._finished[result.attempt_id] for result in results]
            self.scored_there[content] = max(*times, self.scored_there.get(content, 0))
            if score_id := own_ids.get(_key(score)):
                self._reconcile(score["object_id"], score_id, results)
                query = "UPDATE score SET misplaced = coalesce(misplaced, ?) WHERE id = ?"
                self.db.execute(query, (score["misplaced"], score_id))
            else:
                score_id = insert(self.db, "score", **score | {"run_id": None})
                for result in results:
                    write_result(self.db, score_id, result)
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

    def _translated(self, theirs: Result) -> Result:
        ids, views = self.link.ids, self.link.ids["object_view"]
        values = {
            ids["metric"][metric]: {view if view == NO_VIEW else views[view]: value for view, value in by_view.items()}
            for metric, by_view in theirs.values.items()
        }
        return replace(theirs, attempt_id=ids["attempt"][theirs.attempt_id], values=values)

    def _reconcile(self, object_id: int, score_id: int, results: list[Result]) -> None:
        """Let the later of two values for the same inputs stand, and keep the other as history."""
        gaps = []
        for theirs in results:
            standing = theirs.values
            own_ids = [row["id"] for row in rows_of(self.db, "result", score_id=score_id, retired=False)]
            for own_id, own in read_results(self.db, own_ids).items():
                shared = {
                    metric: views
                    for metric, by_view in own.values.items()
                    if (views := by_view.keys() & theirs.values.get(metric, {}).keys())
                }
                later = self._finished[theirs.attempt_id] > self._finished[own.attempt_id]
                gaps += [
                    (gap, metric, later)
                    for metric, views in shared.items()
                    for view in views
                    if (gap := _gap(own.values[metric][view], theirs.values[metric][view]))
                ]
                if shared and later:
                    retire_values(self.db, score_id, own_id, shared)
                elif shared:
                    standing = without(standing, shared)
            if standing is not theirs.values:
                write_result(self.db, score_id, theirs, retired=True)
            write_result(self.db, score_id, replace(theirs, values=standing))
        if gaps:
            gap, metric_id, later = max(gaps)
            name = rows_of(self.db, "metric", id=metric_id)[0]["name"]
            self.conflict(object_id, f"{name} differs by {gap:.3g} in {self.link.name}; {self._kept(later)}")

    def _kept(self, theirs: bool) -> str:
        return f"kept the later row, from {self.link.name if theirs else 'this registry'}"


def _gap(first: float | Features, second: float | Features) -> float:
    if isinstance(first, bytes) or isinstance(second, bytes):
        return feature_gap(cast(Features, first), cast(Features, second))
    return 0.0 if first == second else abs(first - second)


def _key(score: Row) -> tuple[Any, ...]:
    return tuple(score[column] for column in _SCORE_KEY)


def _live_scores(db: Db, cell_id: int) -> list[Row]:
    query = """SELECT id FROM score WHERE cell_id = ?
               AND EXISTS (SELECT 1 FROM result WHERE score_id = score.id AND NOT retired)"""
    return rows_of(db, "score", id=[score_id for (score_id,) in db.execute(query, (cell_id,))])
