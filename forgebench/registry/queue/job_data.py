"""Turning what the gate knows of an object into the plain job that an evaluator takes."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from forgebench.jobs import Matrix, PlaceJob, Prediction, ScoreJob, Source, View
from forgebench.metrics.applies import CLOUDS
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import Cell
from forgebench.registry.state.gate import ObjectState
from forgebench.registry.state.owed import NO_VIEW, Owed


def lacking_job(cell: Cell, protocol: Protocol, state: ObjectState, views: Mapping[int, View]) -> ScoreJob:
    """Ask for the metrics and the views that lack a value, and for no others."""
    assert state.lacking
    return score_job(cell, replace(protocol, metrics=tuple(state.lacking)), state, state.lacking, views)


def score_job(cell: Cell, protocol: Protocol, state: ObjectState, values: Owed, views: Mapping[int, View]) -> ScoreJob:
    view_ids = frozenset().union(*values.values())
    wanted = [view for view in state.views if view.id in view_ids]
    artifact = state.artifact
    assert artifact and cell.run
    kind: Any = "mesh" if artifact.kind in CLOUDS else artifact.kind
    source = Source(artifact.path, None if kind == "images" else artifact.sha256)
    tags = {view.tag for view in wanted}
    images = tuple((tag, image) for tag, image in artifact.images if tag in tags)
    prediction = Prediction(source, kind, _matrix(state.transform), images, cell.run.premultiplied)
    return ScoreJob(
        state.row.name,
        protocol,
        prediction,
        state.row.gt,
        tuple(views[view.id] for view in wanted),
        NO_VIEW in view_ids,
    )


def place_job(cell: Cell, protocol: Protocol, state: ObjectState, views: Mapping[int, View]) -> PlaceJob:
    artifact = state.artifact
    assert artifact and cell.run
    inputs = tuple(views[view.id] for view in state.row.input_views(cell.setting))
    cams = Source(artifact.cams_path, artifact.cams_sha256) if artifact.cams_path else None
    mesh = Source(artifact.path, artifact.sha256)
    return PlaceJob(state.row.name, protocol, cell.run.placement, mesh, state.row.gt, inputs, cams)


def _matrix(text: str) -> Matrix | None:
    return tuple(map(tuple, json.loads(text))) if text else None
