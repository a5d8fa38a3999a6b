"""The completeness gate: where each object of a cell stands, given today's hashes. Only rows are read, never files."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from forgebench.jobs import Source
from forgebench.metrics.applies import CLOUDS, Kinds, why_not
from forgebench.protocols.placements import FIT_REVISION, FITS
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import Cell, Run
from forgebench.registry.db.connection import IN_LIST, Db, as_list
from forgebench.registry.protocol_rows import known_protocol_id
from forgebench.registry.queue.states import JobState, Step
from forgebench.registry.state.failures import EMPTY, read_failures, standing_failures
from forgebench.registry.state.owed import Owed, extents_of, owed_values
from forgebench.registry.state.statuses import ObjectStatus
from forgebench.registry.state.stored import (
    Contents,
    ScoreRow,
    Standing,
    history_of,
    read_scores,
    remarks_on,
    standing_of,
)
from forgebench.registry.state.values import ProtocolKeys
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
    kind: str  # mesh, splats, images, points, oriented_points or empty
    path: str
    sha256: str | None
    cams_path: str | None = None
    cams_sha256: str | None = None
    images: tuple[tuple[str, Source], ...] = ()

    @property
    def files(self) -> list[str]:
        return [image.path for _, image in self.images] if self.kind == "images" else [self.path]


@dataclass(slots=True)
class _PlacementRow:
    id: int
    transform: str  # JSON
    flags: str | None  # JSON


class Wanted(NamedTuple):
    views: list[ViewRow]
    problem: str | None  # the first fault in the dataset's own files
    input_digests: str


@dataclass(slots=True)
class ObjectState:
    """`step` is the work that is due, if any can be done. `inputs` is a digest of all that this step reads."""

    row: ObjectRow
    state: ObjectStatus = ObjectStatus.MISSING
    detail: str | None = None
    flags: dict[str, str] = field(default_factory=dict)
    artifact: ArtifactRow | None = None
    views: Sequence[ViewRow] = ()  # input views, then novel ones
    placement_key: str = ""
    placement_id: int | None = None
    transform: str = ""  # JSON
    score_id: int | None = None
    result_ids: Sequence[int] = ()  # the results that hold its values
    step: Step | None = None
    inputs: str = ""
    owed: Owed = field(default_factory=dict)
    lacking: Owed | None = None  # None until there is a prediction in the GT frame
    failure: str | None = None  # the reason, where the method is declared to have failed

    @property
    def kind(self) -> str | None:
        return self.artifact.kind if self.artifact else None

    @property
    def kinds(self) -> Kinds:
        return Kinds(self.kind or "mesh", self.row.gt_kind)

    @property
    def exclusion(self) -> str | None:
        return self.row.exclusion


class Gate:
    """One dataset under one protocol, for all of its objects or for a few. Its cells share the view selection."""

    def __init__(self, db: Db, cell: Cell, protocol: Protocol, object_ids: Collection[int] | None = None) -> None:
        self.db, self.protocol, self.whole = db, protocol, object_ids is None
        self.objects = select_views(db, cell.dataset, protocol, object_ids)
        self.keys = ProtocolKeys(db, protocol)
        # A job that failed in a user's function is due again once that is edited, or its file is named.
        self._functions = [
            (each.on, each.function, each.sha256, each.path)
            for each in protocol.user_metrics
            if each.name in protocol.metrics
        ]
        self._scores_views = bool(protocol.view_metrics)
        self._problem = lack_of_novel_views(cell.dataset, protocol, self.objects.values())
        if self._problem and not self.whole:
            self._problem = lack_of_novel_views(
                cell.dataset, protocol, select_views(db, cell.dataset, protocol).values()
            )
        # Every method has the same views, and nearly always the same values stored.
        self._extents = cache(partial(extents_of, self.keys.metrics.values(), protocol=protocol))
        self._wanted: dict[tuple[int, str], Wanted] = {}
        self._owed: dict[tuple[int, str, str, int], Owed] = {}
        self._standings: dict[tuple[int, str, str, int, tuple[Contents, ...]], Standing] = {}

    def assess(self, cell: Cell, object_ids: Collection[int] | None = None) -> dict[int, ObjectState]:
        """Any step that is due shows as pending or stale here; `show_jobs` adds what the queue knows."""
        states = {key: ObjectState(self.objects[key]) for key in (self.objects if object_ids is None else object_ids)}
        if cell.run is None:
            return states
        scope = ("", ()) if self.whole and object_ids is None else (f"AND object_id {IN_LIST}", (as_list(states),))
        scores = read_scores(self.db, cell.id, *scope)
        placements = self._placements(cell, *scope) if cell.run.placement != "none" else None
        artifacts = read_artifacts(self.db, cell.run, *scope)
        hashes = {key: artifact.sha256 for key, artifact in artifacts.items()}
        for key, reason in standing_failures(read_failures(self.db, cell.run), hashes).items():
            if key in states:
                states[key].failure, artifacts[key] = reason, ArtifactRow(0, EMPTY, "", EMPTY)
        for object_id, artifact in artifacts.items():
            state = states[object_id]
            state.artifact = artifact
            self._assess_object(
                cell, state, scores[object_id], None if artifact.kind in (EMPTY, "images") else placements
            )
        due = {key: state for key, state in states.items() if state.step}
        if scored_before := [key for key in due if scores[key]]:
            replaced = replaced_views(self.db, scored_before)
            for key in scored_before:
                self._mark_stale(cell.run, due[key], scores[key], replaced[key])
        return states

    def show_jobs(self, cell: Cell, states: dict[int, ObjectState], live_workers: Collection[int]) -> None:
        if not any(state.step for state in states.values()):
            return
        rows = self.db.execute(
            """SELECT object_id, inputs, state, cause, worker_id FROM job
               WHERE cell_id = ? AND protocol_id = ? AND +state IN (?, ?)""",
            (cell.id, known_protocol_id(self.db, self.protocol), JobState.RUNNING, JobState.FAILED),
        )
        for object_id, inputs, job_state, cause, worker_id in rows:
            state = states[object_id]
            if state.step and state.inputs == inputs and (job_state == JobState.FAILED or worker_id in live_workers):
                state.state, state.detail = ObjectStatus(job_state), cause if job_state == JobState.FAILED else None

    def wanted_views(self, row: ObjectRow, setting: str) -> Wanted:
        if (wanted := self._wanted.get((row.id, setting))) is None:
            inputs = row.input_views(setting)
            views = inputs + row.novel if self._scores_views else []
            problem = self._problem or row.gt_problem or next((view.problem for view in views if view.problem), None)
            wanted = self._wanted[row.id, setting] = Wanted(views, problem, ",".join([view.digest for view in inputs]))
        return wanted

    def _assess_object(
        self,
        cell: Cell,
        state: ObjectState,
        scores: list[ScoreRow],
        placements: dict[tuple[int, str], _PlacementRow] | None,
    ) -> None:
        row, artifact = state.row, state.artifact
        assert artifact
        setting = cell.setting
        state.views, problem, input_digests = self.wanted_views(row, setting)
        inputs = row.settings.get(setting, ())
        if artifact.kind == "images" and state.views and dict(artifact.images).keys().isdisjoint(inputs):
            # A method that generates views need not repeat those that it was shown.
            state.views = row.novel
        if (owed := self._owed.get(key := (row.id, setting, artifact.kind, len(state.views)))) is None:
            owed = self._owed[key] = owed_values(self._extents(state.kinds), state.views)
        state.owed = owed
        if placements is not None and not self._scores_views:
            problem = problem or next((view.problem for view in row.input_views(setting) if view.problem), None)
        if artifact.sha256 is None:
            problem = problem or f"{artifact.path}: cannot be read"
        elif not owed:
            problem = problem or self._why_nothing_applies(state)
        if artifact.kind == "images" and not problem:
            supplied = {tag for tag, source in artifact.images if source.sha256}
            if absent := [view.tag for view in state.views if view.tag not in supplied]:
                state.detail = f"no image for {len(absent)} of {len(state.views)} views, such as {absent[0]}"
                return
        if placements is None or self._find_placement(cell, state, input_digests, placements):
            self._find_values(setting, state, scores)
        if problem:
            state.state, state.detail, state.step = ObjectStatus.FAILED, problem, None
            # A fault in the views leaves any stored geometry good for a table of its own.
            if state.lacking is not None and artifact.sha256 and not row.gt_problem:
                state.lacking = {**state.lacking, **dict.fromkeys(self.protocol.view_metrics, frozenset())}
            else:
                state.lacking = None

    def _why_nothing_applies(self, state: ObjectState) -> str:
        metrics, points = self.keys.metrics.values(), self.protocol.points
        reasons = (why_not(metric, state.kinds, by_gt_render=True, points=points) for metric in metrics)
        listed = "; ".join(dict.fromkeys(reason or "this protocol selects no view of it" for reason in reasons))
        return f"none of the chosen metrics applies: {listed}"

    def _find_placement(
        self, cell: Cell, state: ObjectState, views: str, placements: dict[tuple[int, str], _PlacementRow]
    ) -> bool:
        row, artifact = state.row, state.artifact
        assert artifact and cell.run
        name = cell.run.placement
        if name in FITS:
            state.placement_key = digest(
                name, FIT_REVISION, artifact.sha256, row.gt_sha256, views, self.protocol.materials
            )
        else:
            tiebreak, cams = (self.protocol.align_tiebreak, None) if name == "align" else ("", artifact.cams_sha256)
            if name == "align" and self.protocol.materials != "stored":
                tiebreak += f" materials={self.protocol.materials}"  # they decide which faces there are
            state.placement_key = digest(
                name, tiebreak, self.keys.revision, artifact.sha256, row.gt_sha256, cams, views
            )
        if (placed := placements.get((row.id, state.placement_key))) is None:
            state.state, state.step = ObjectStatus.PENDING, Step.PLACE
            state.inputs = digest(state.placement_key, artifact.path, row.gt_path, *_clouds(state))
            return False
        state.placement_id, state.transform = placed.id, placed.transform
        if placed.flags:
            state.flags |= json.loads(placed.flags)
        return True

    def _find_values(self, setting: str, state: ObjectState, scores: list[ScoreRow]) -> None:
        row, artifact = state.row, state.artifact
        assert artifact
        content, results = (artifact.sha256, row.gt_sha256 or "", state.transform), []
        for score in scores:
            if (score.prediction_sha256, score.gt_sha256, score.transform) == content:
                state.score_id, results = score.id, [result for result in score.results if not result.retired]
        contents = tuple([(result.metric_ids, result.view_ids) for result in results])
        if (
            standing := self._standings.get(key := (row.id, setting, artifact.kind, len(state.views), contents))
        ) is None:
            standing = self._standings[key] = standing_of(self.keys, state.owed, contents)
        state.lacking = standing.lacking
        state.result_ids = used = []
        for result, metrics in zip(results, standing.supplied, strict=True):
            if metrics:
                used.append(result.id)
                if result.remarks:
                    state.flags |= remarks_on(self.keys, result.remarks, metrics)
        if not state.lacking:
            state.state = ObjectStatus.SCORED
            return
        state.state, state.step = ObjectStatus.PENDING, Step.SCORE
        # The paths let a job that failed for want of a file run again once the data is re-pointed. The revisions
        # let a revised metric be scored again while another's failure stands.
        views = [view.digest for view in state.views]
        state.inputs = digest(
            *content, artifact.path, row.gt_path, *views, *standing.revised, *self._functions, *_clouds(state)
        )

    def _mark_stale(self, run: Run, state: ObjectState, scores: list[ScoreRow], replaced: set[int]) -> None:
        """Tell what has lost its score from what never had one, as in a new run, or with more views or metrics."""
        assert state.artifact
        lacking = state.lacking or state.owed
        unscored, detail = set(lacking), None
        if own := next((score for score in scores if score.id == state.score_id), None):
            history = history_of(self.keys, own, lacking)
            unscored -= history.current.keys()
            if aside := [name for name in lacking if not lacking[name].isdisjoint(history.set_aside.get(name, ()))]:
                detail = "pending rescore" + f" of {', '.join(aside)}" * (len(aside) < len(state.owed))
            elif any(not replaced.isdisjoint(views) for views in history.current.values()):
                detail = "a photo or camera changed"
        for score in reversed(scores):
            if detail or score is own or not any(history := history_of(self.keys, score, unscored)):
                continue
            if score.prediction_sha256 != state.artifact.sha256:
                detail = "the prediction changed" if score.run_id == run.id else None
            elif score.gt_sha256 != (state.row.gt_sha256 or ""):
                detail = "the GT changed"
            else:
                detail = "its placement changed" if history.current else "pending rescore"
        if detail:
            state.state, state.detail = ObjectStatus.STALE, detail

    def _placements(self, cell: Cell, scope: str, values: tuple[str, ...]) -> dict[tuple[int, str], _PlacementRow]:
        query = f"SELECT object_id, inputs, id, transform, flags FROM placement WHERE cell_id = ? {scope}"
        rows = self.db.execute(query, (cell.id, *values))
        return {
            (object_id, inputs): _PlacementRow(key, matrix, flags) for object_id, inputs, key, matrix, flags in rows
        }


def _clouds(state: ObjectState) -> list[str | None]:
    """List the kinds of cloud among its files. They count as inputs, so a cloud that failed as a mesh is retried."""
    return [kind for kind in state.kinds if kind in CLOUDS]


def read_artifacts(db: Db, run: Run, scope: str = "", values: tuple[str, ...] = ()) -> dict[int, ArtifactRow]:
    """By object id."""
    rows = db.execute(
        f"""SELECT object_id, artifact.id, file.kind, file.path, file.sha256, cams.path, cams.sha256 FROM artifact
            LEFT JOIN file ON file.id = file_id LEFT JOIN file AS cams ON cams.id = cams_id
            WHERE run_id = ? {scope}""",
        (run.id, *values),
    )
    return {
        object_id: ArtifactRow(key, kind, path, sha256, cams, cams_sha256) if kind else _image_artifact(db, run, key)
        for object_id, key, kind, path, sha256, cams, cams_sha256 in rows
    }


def _image_artifact(db: Db, run: Run, artifact_id: int) -> ArtifactRow:
    rows = db.execute(
        "SELECT tag, path, sha256 FROM artifact_image JOIN file ON id = file_id WHERE artifact_id = ? ORDER BY tag",
        (artifact_id,),
    ).fetchall()
    sha256 = digest(run.premultiplied, *[(tag, sha256) for tag, _, sha256 in rows])
    images = tuple((tag, Source(path, sha256)) for tag, path, sha256 in rows)
    return ArtifactRow(artifact_id, "images", run.folders[0], sha256, images=images)
