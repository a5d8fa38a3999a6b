"""A dataset's objects with their GT, photos and cameras, for whatever reads them outside the queue."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from forgebench.jobs import Source, View
from forgebench.registry.catalog import get_dataset
from forgebench.registry.db.connection import Registry
from forgebench.registry.files.refresh import notice_changes
from forgebench.registry.ingest.views import stored_views
from forgebench.registry.state.views import camera_from_json, select_views


@dataclass(frozen=True)
class ViewInputs:
    view: View
    kind: str
    camera_path: str | None
    visibility: float | None
    mask_px: int | None
    has_alpha: bool | None
    problem: str | None  # a file is missing or unreadable
    selected: bool  # an input view, or a novel view under this protocol


@dataclass(frozen=True)
class RegisteredObject:
    name: str
    gt: Source | None
    exclusion: str | None
    views: tuple[ViewInputs, ...]  # all but the orbit
    problem: str | None  # with the GT


def dataset_inputs(registry: Registry, dataset: str, overrides: Sequence[str] = ()) -> list[RegisteredObject]:
    registry.catch_up()
    chosen = get_dataset(registry, dataset)
    notice_changes(registry, chosen, [], None)
    with registry.reading() as db:
        rows = select_views(db, chosen, chosen.variant(overrides)).values()
        stored = stored_views(db, chosen.id).values()
    selected = {(row.name, view.tag) for row in rows for view in (*row.inputs.values(), *row.novel)}
    views = defaultdict(list)
    for each in stored:
        if each.photo_path and each.camera_path:
            view = View(each.tag, camera_from_json(each.camera), Source(each.photo_path, each.photo_sha256))
            has_alpha = None if each.has_alpha is None else bool(each.has_alpha)
            facts = (each.kind, each.camera_path, each.visibility, each.mask_px, has_alpha, each.problem)
            views[each.object_name].append(ViewInputs(view, *facts, each[:2] in selected))
    return [RegisteredObject(row.name, row.gt, row.exclusion, tuple(views[row.name]), row.gt_problem) for row in rows]
