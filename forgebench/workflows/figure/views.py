"""Which views a figure shows of an object."""

import math
from collections.abc import Sequence

import numpy as np

from forgebench.jobs import ScoreJob, View
from forgebench.registry.db.connection import Registry
from forgebench.registry.state.cells import CellState
from forgebench.registry.state.views import job_views
from forgebench.registry.wording import unknown
from forgebench.workflows.gallery.framing import THREE_QUARTERS, UP_AXES, Angles


def registered_views(registry: Registry, state: CellState, name: str) -> tuple[list[View], list[View]]:
    """Give an object's input views under the cell's setting, and its novel ones."""
    row = state.objects[name].row
    inputs = row.input_views(state.cell.setting)
    with registry.reading() as db:
        views = job_views(db, [view.id for view in (*inputs, *row.novel)])
    return [views[view.id] for view in inputs if view.id in views], [views[view.id] for view in row.novel]


def choose_views(
    wanted: Sequence[str], inputs: Sequence[View], novel: Sequence[View], jobs: Sequence[ScoreJob], up: str
) -> list[View | Angles]:
    """Read `--view`. Folders of images and scenes exist only from their own views, so angles cannot show them."""
    folders = [dict(job.prediction.images) for job in jobs if job.prediction.kind == "images"]
    by_tag = {view.tag: view for view in (*novel, *inputs) if all(view.tag in folder for folder in folders)}
    is_free = not folders and jobs[0].gt is not None
    if not wanted and is_free:
        return [THREE_QUARTERS]
    if not wanted and by_tag:
        ahead = -UP_AXES[up] @ THREE_QUARTERS.direction
        choices = [view for view in novel if view.tag in by_tag] or by_tag.values()
        return [max(choices, key=lambda view: np.array(view.camera.c2w)[:3, 2] @ ahead if view.camera else -1)]
    views: list[View | Angles] = []
    for text in wanted or [""]:
        angles = _angles(text) if is_free else None
        if text not in by_tag and angles is None:
            remedy = "give --view one of them" + ", or ELEVATION,AZIMUTH in degrees" * is_free
            raise unknown("view", text, by_tag, remedy, jobs[0].object_name)
        views.append(Angles(*angles) if angles and text not in by_tag else by_tag[text])
    return views


def _angles(text: str) -> tuple[float, float] | None:
    try:
        elevation, azimuth = map(float, text.split(","))
    except ValueError:
        return None
    return (elevation, azimuth) if abs(elevation) <= 90 and math.isfinite(azimuth) else None


def view_words(view: View | Angles) -> str:
    return view.tag if isinstance(view, View) else f"elevation {view.elevation:g}°, azimuth {view.azimuth:g}°"
