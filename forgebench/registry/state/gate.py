"""The completeness gate: where each object of a cell stands, given today's hashes. Only rows are read, never files."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from forgebench.jobs import Source
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import Cell, Run, known_protocol_id, score_key
from forgebench.registry.db.connection import IN_LIST, Db, as_list
from forgebench.registry.queue.states import JobState, Step
from forgebench.registry.state.views import (
    ObjectRow,
    ViewRow,
    digest,
    lack_of_novel_views,
    replaced_views,
    select_views,
)


class ArtifactRow(NamedTuple):
    id: int
    kind: str  # mesh, splats or images
    path: str
    sha256: str | None
    cams_path: str | None = None
    cams_sha256: str | None = None
    images: tuple[tuple[str, Source], ...] = ()


class _ScoreRow(NamedTuple):
    object_id: int
    id: int
    run_id: int | None
    is_live: bool  # of this revision, and not retired
    flags: str | None
    has_geometry: bool
    view_ids: str  # JSON; read only where it is live
    prediction_sha256: str
    gt_sha256: str
    transform: str


class Wanted(NamedTuple):
    views: list[ViewRow]
    problem: str | None  # the first fault in the dataset's own files
    input_digests: str


@dataclass(slots=True)
class ObjectState:
    """`step` is the work that is due, if any can be done. `inputs` is a digest of all that this step reads."""

    row: ObjectRow
    state: str = "missing"  # scored, missing, pending, running, failed or stale
    detail: str | None = None
    flags: dict[str, str] = field(default_factory=dict)
    artifact: ArtifactRow | None = None
    views: Sequence[ViewRow] = ()  # input views, then novel ones
    placement_key: str = ""
    placement_id: int | None = None
    transform: str = ""  # JSON
    score_id: int | None = None
    step: Step | None = None
    inputs: str = ""
    lacking: Sequence[ViewRow] = ()
    lacks_geometry: bool = False

    @property
    def kind(self) -> str | None:
        return self.artifact.kind if self.artifact else None

    @property
    def exclusion(self) -> str | None:
        return self.row.exclusion


def scores_geometry(protocol: Protocol, state: ObjectState) -> bool:
    return bool(protocol.geometry_metrics) and state.kind == "mesh" and state.row.gt_path is not None


class Gate:
    """One dataset under one protocol, for all of its objects or for a few. Its cells share the view selection."""

    def __init__(self, db: Db, cell: Cell, protocol: Protocol, object_ids: Collection[int] | None = None) -> None:
        self.db, self.protocol, self.whole = db, protocol, object_ids is None
        self.objects = select_views(db, cell.dataset, protocol, object_ids)
        self.revision, self.value_flags = score_key(protocol)
        self._scores_views, self._scores_geometry = bool(protocol.view_metrics), bool(protocol.geometry_metrics)
        self._problem = lack_of_novel_views(cell.dataset, protocol, self.objects.values()) if self.whole else None
        # Every method has the same views, and nearly always the same ones scored.
        self._wanted: dict[tuple[int, str], Wanted] = {}
        self._lacking: dict[tuple[int, str, str], list[ViewRow]] = {}

    def assess(self, cell: Cell, object_ids: Collection[int] | None = None) -> dict[int, ObjectState]:
        """Any step that is due shows as pending or stale here; `show_jobs` adds what the queue knows."""
        states = {key: ObjectState(self.objects[key]) for key in (self.objects if object_ids is None else object_ids)}
        if cell.run is None:
            return states
        scope = ("", ()) if self.whole and object_ids is None else (f"AND object_id {IN_LIST}", (as_list(states),))
        scores = self._scores(cell, *scope)
        placements = self._placements(cell, *scope) if cell.run.placement != "none" else None
        for object_id, artifact in read_artifacts(self.db, cell.run, *scope).items():
            state = states[object_id]
            state.artifact = artifact
            if self._can_be_scored(cell, state):
                self._find_score(cell, cell.run, state, scores[object_id], placements)
        due = {key: state for key, state in states.items() if state.step}
        if scored_before := [key for key in due if scores[key]]:
            replaced = replaced_views(self.db, scored_before)
            for key in scored_before:
                self._mark_stale(cell.run, due[key], scores[key], replaced[key])
        return states

    def show_jobs(self, cell: Cell, states: dict[int, ObjectState], live_workers: Collection[int]) -> None:
        rows = self.db.execute(
            """SELECT object_id, inputs, state, cause, worker_id FROM job
               WHERE cell_id = ? AND protocol_id = ? AND +state IN (?, ?)""",
            (cell.id, known_protocol_id(self.db, self.protocol), JobState.RUNNING, JobState.FAILED),
        )
        for object_id, inputs, job_state, cause, worker_id in rows:
            state = states[object_id]
            if state.step and state.inputs == inputs and (job_state == JobState.FAILED or worker_id in live_workers):
                state.state, state.detail = job_state, cause if job_state == JobState.FAILED else None

    def wanted_views(self, row: ObjectRow, setting: str) -> Wanted:
        if (wanted := self._wanted.get((row.id, setting))) is None:
            inputs = row.input_views(setting)
            views = inputs + row.novel if self._scores_views else []
            problem = self._problem or row.gt_problem or next((view.problem for view in views if view.problem), None)
            wanted = self._wanted[row.id, setting] = Wanted(views, problem, ",".join([view.digest for view in inputs]))
        return wanted

    def _can_be_scored(self, cell: Cell, state: ObjectState) -> bool:
        assert state.artifact and cell.run
        state.views, problem, _ = self.wanted_views(state.row, cell.setting)
        if cell.run.placement != "none" and not self._scores_views:
            problem = problem or next((v.problem for v in state.row.input_views(cell.setting) if v.problem), None)
        if state.artifact.sha256 is None:
            problem = problem or f"{state.artifact.path}: cannot be read"
        elif not state.views and not scores_geometry(self.protocol, state):
            problem = problem or "this protocol selects no view of it, and geometry does not apply"
        if problem:
            state.state, state.detail = "failed", problem
            return False
        if state.artifact.kind == "images":
            supplied = {tag for tag, source in state.artifact.images if source.sha256}
            if absent := [view.tag for view in state.views if view.tag not in supplied]:
                state.detail = f"no image for {len(absent)} of {len(state.views)} views, such as {absent[0]}"
                return False
        return True

    def _find_score(
        self, cell: Cell, run: Run, state: ObjectState, scores: list[_ScoreRow], placements: dict[Any, Any] | None
    ) -> None:
        row, artifact = state.row, state.artifact
        assert artifact
        if placements is not None:
            tiebreak = self.protocol.align_tiebreak if run.placement == "align" else ""
            input_digests = self.wanted_views(row, cell.setting).input_digests
            cams = artifact.cams_sha256 if run.placement != "align" else None
            state.placement_key = digest(
                run.placement, tiebreak, self.revision, artifact.sha256, row.gt_sha256, cams, input_digests
            )
            if (placed := placements.get((row.id, state.placement_key))) is None:
                state.state, state.step = "pending", Step.PLACE
                state.inputs = digest(state.placement_key, artifact.path, row.gt_path)
                return
            state.placement_id, state.transform, flags = placed
            if flags:
                state.flags |= json.loads(flags)
        content = (artifact.sha256, row.gt_sha256 or "", state.transform)
        state.lacking = state.views
        state.lacks_geometry = self._scores_geometry and artifact.kind == "mesh" and row.gt_path is not None
        for score in scores:
            if score.is_live and score[-3:] == content:
                state.score_id, state.lacking = score.id, self._lacking_views(state, cell.setting, score.view_ids)
                state.lacks_geometry = state.lacks_geometry and not score.has_geometry
                if score.flags:
                    state.flags |= json.loads(score.flags)
        if state.lacking or state.lacks_geometry:
            state.state, state.step = "pending", Step.SCORE
            # Paths are in it so that a job which failed for want of a file runs again once the data is re-pointed.
            state.inputs = digest(*content, artifact.path, row.gt_path, *[view.digest for view in state.views])
        else:
            state.state = "scored"

    def _lacking_views(self, state: ObjectState, setting: str, view_ids: str) -> list[ViewRow]:
        key = (state.row.id, setting, view_ids)
        if (lacking := self._lacking.get(key)) is None:
            scored = set(json.loads(view_ids))
            lacking = self._lacking[key] = [view for view in state.views if view.id not in scored]
        return lacking

    def _mark_stale(self, run: Run, state: ObjectState, scores: list[_ScoreRow], replaced: set[int]) -> None:
        """Tell what has lost its score from what never had one, as in a new run or a wider choice of views."""
        assert state.artifact
        content = (state.artifact.sha256, state.row.gt_sha256 or "")
        for score in reversed(scores):
            same_files = (score.prediction_sha256, score.gt_sha256) == content
            if score.id == state.score_id:
                if replaced.isdisjoint(json.loads(score.view_ids)):
                    state.state, state.detail = "pending", None
                    return
                detail = "a photo or camera changed"
            elif same_files and not score.is_live:
                detail = "pending rescore"
            elif score.run_id != run.id and score.prediction_sha256 != content[0]:
                continue
            elif same_files:
                detail = "its placement changed"
            else:
                detail = "the GT changed" if score.prediction_sha256 == content[0] else "the prediction changed"
            if state.state != "stale":
                state.state, state.detail = "stale", detail

    def _placements(self, cell: Cell, scope: str, values: tuple[str, ...]) -> dict[Any, Any]:
        query = f"SELECT object_id, inputs, id, transform, flags FROM placement WHERE cell_id = ? {scope}"
        return {row[:2]: row[2:] for row in self.db.execute(query, (cell.id, *values))}

    def _scores(self, cell: Cell, scope: str, values: tuple[str, ...]) -> dict[int, list[_ScoreRow]]:
        rows = self.db.execute(
            f"""SELECT object_id, id, run_id, is_live, flags, EXISTS (SELECT 1 FROM geometry_score WHERE score_id = id),
                       CASE WHEN is_live THEN (SELECT json_group_array(view_id) FROM view_score WHERE score_id = id)
                       END, prediction_sha256, gt_sha256, transform
                FROM (SELECT *, revision = ? AND NOT retired AS is_live FROM score)
                WHERE cell_id = ? AND value_flags = ? {scope} ORDER BY object_id, id""",
            (self.revision, cell.id, self.value_flags, *values),
        )
        scores = defaultdict(list)
        for score in map(_ScoreRow._make, rows):
            scores[score.object_id].append(score)
        return scores


def read_artifacts(db: Db, run: Run, scope: str = "", values: tuple[str, ...] = ()) -> dict[int, ArtifactRow]:
    """By object id."""
    rows = db.execute(
        f"""SELECT object_id, artifact.id, file.kind, file.path, file.sha256, cams.path, cams.sha256 FROM artifact
            LEFT JOIN file ON file.id = file_id LEFT JOIN file AS cams ON cams.id = cams_id
            WHERE run_id = ? {scope}""",
        (run.id, *values),
    )
    return {row[0]: ArtifactRow(*row[1:]) if row[2] else _image_artifact(db, run, row[1]) for row in rows}


def _image_artifact(db: Db, run: Run, artifact_id: int) -> ArtifactRow:
    rows = db.execute(
        "SELECT tag, path, sha256 FROM artifact_image JOIN file ON id = file_id WHERE artifact_id = ? ORDER BY tag",
        (artifact_id,),
    ).fetchall()
    sha256 = digest(run.premultiplied, *[(tag, sha256) for tag, _, sha256 in rows])
    images = tuple((tag, Source(path, sha256)) for tag, path, sha256 in rows)
    return ArtifactRow(artifact_id, "images", run.folders[0], sha256, images=images)
