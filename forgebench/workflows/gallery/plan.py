"""Which pictures the site has of a prediction, and where in which file each lies. Nothing is drawn here.

A file is named by a hash of all that it shows, so an earlier report's files are reused and never go stale.
"""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

from forgebench.jobs import ScoreJob, View
from forgebench.metrics.applies import CLOUDS
from forgebench.metrics.declaration import Input
from forgebench.registry.state.cells import CellState
from forgebench.report.site.pictures import (
    DISTANCE_RANGE,
    ERROR_RANGE,
    SIDES,
    Compared,
    Look,
    ObjectPictures,
    Shot,
    Thumbnail,
)

PICTURE_SIDE = 512
ERROR_MAP_SIDE = 320  # Error maps compress badly, and would otherwise be over a third of the site.
# Pictures share files, which keeps a full report to thousands of files, but only so many, so that pages load lazily.
_PICTURES_PER_FILE = 8
_SHAPE_LOOKS = (Look.SHADED, Look.CLAY, Look.NORMALS, Look.ERROR, Look.MISSING, Look.OVERLAY)


def compares_images(job: ScoreJob) -> bool:
    return _has_metric(job, Input.IMAGES)


def reference_look(look: Look) -> Look:
    """Name the look of the GT or photo that a look of a prediction is set against."""
    if look in (Look.ERROR, Look.MISSING, Look.OVERLAY):
        return Look.CLAY
    return Look.RENDER if look.is_scored else look


def plan_pictures(state: CellState, job: ScoreJob) -> ObjectPictures:
    protocol, scales = job.protocol, (PICTURE_SIDE, ERROR_MAP_SIDE, ERROR_RANGE, DISTANCE_RANGE)
    key = _digest(protocol.revision, protocol.value_flags, protocol.preset.rig.up, job.gt, scales)
    of_views = _view_shots(_views_key(key, job.views), job, _view_looks(state, job))
    return ObjectPictures(of_views | _shape_shots(key, job, _shape_looks(state, job)))


def _view_shots(key: str, job: ScoreJob, looks: Sequence[Look]) -> dict[Shot, Compared]:
    shots = {}
    for look in looks:
        tiles = _tiles(len(job.views), key, job.prediction, look)
        references = _tiles(len(job.views), key, reference_look(look))
        for view, tile, reference in zip(job.views, tiles, references, strict=True):
            shots[Shot(look, view.tag)] = Compared(tile, reference)
    return shots


def _shape_shots(key: str, job: ScoreJob, looks: Sequence[Look]) -> dict[Shot, Compared]:
    shots = {}
    for index, side in enumerate(SIDES if looks else ()):
        # An overlay widens to hold a stray prediction, so each method has its own picture of the GT for that.
        *tiles, widened = _tiles(len(looks) + 1, key, job.prediction, looks, side)
        for look, tile in zip(looks, tiles, strict=True):
            reference = widened if look is Look.OVERLAY else _tiles(len(SIDES), key, reference_look(look), SIDES)[index]
            shots[Shot(look, side)] = Compared(tile, reference)
    return shots


def _view_looks(state: CellState, job: ScoreJob) -> list[Look]:
    """Show what the metrics compare. Unlit, a method with no colours would be flat silhouettes, so it gets clay."""
    has_surfaces = job.gt is not None and state.objects[job.object_name].kinds == ("mesh", "mesh")
    looks = []
    if compares_images(job):
        looks += [Look.CLAY] if state.is_colourless and has_surfaces else [Look.RENDER, Look.DIFFERENCE]
    if _has_metric(job, Input.MAPS) and has_surfaces:
        looks.append(Look.NORMALS)
    return looks


def _shape_looks(state: CellState, job: ScoreJob) -> list[Look]:
    if job.gt is None or job.prediction.kind not in ("mesh", "splats"):
        return []
    if job.prediction.kind == "splats":
        return [Look.SHADED, Look.OVERLAY]
    # A cloud is drawn as beads, whose normals say nothing.
    has_cloud = not set(state.objects[job.object_name].kinds).isdisjoint(CLOUDS)
    return [look for look in _SHAPE_LOOKS if not (has_cloud and look is Look.NORMALS)]


def _has_metric(job: ScoreJob, on: Input) -> bool:
    return bool(job.views) and any(job.protocol.metric(name).on is on for name in job.protocol.view_metrics)


def _tiles(count: int, *shown: object) -> list[Thumbnail]:
    """Lay out `count` pictures in files named after all that decides what they show."""
    stem, tiles = _digest(*shown), []
    for start in range(0, count, _PICTURES_PER_FILE):
        rows = min(_PICTURES_PER_FILE, count - start)
        tiles += [Thumbnail(f"{stem}-{start}.webp", row, rows) for row in range(rows)]
    return tiles


@lru_cache(maxsize=1)  # An object's methods come one after another, and share it.
def _views_key(key: str, views: tuple[View, ...]) -> str:
    return _digest(key, views)


def _digest(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]
