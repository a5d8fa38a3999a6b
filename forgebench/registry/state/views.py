"""Which views an object is scored on. The registry alone decides, from what it stored at import."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from forgebench.jobs import Camera, Source, View
from forgebench.protocols.loading import SHIPPED, load_preset
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import Dataset
from forgebench.registry.db.connection import IN_LIST, Db, as_list

_NV_KINDS = {"saved": ("saved",), "heldout": ("heldout",), "all": ("saved", "heldout"), "orbit": ("orbit",)}


class ViewRow(NamedTuple):
    id: int
    tag: str
    digest: str
    has_photo: bool  # otherwise it is compared with a render of the GT
    problem: str | None


@dataclass(slots=True)
class ObjectRow:
    """An object's GT, and its views under one protocol."""

    id: int
    name: str
    exclusion: str | None
    gt_path: str | None
    gt_sha256: str | None
    gt_kind: str | None
    inputs: dict[str, ViewRow] = field(default_factory=dict)
    novel: list[ViewRow] = field(default_factory=list)
    settings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the protocol's input tags

    @property
    def gt(self) -> Source | None:
        return Source(self.gt_path, self.gt_sha256) if self.gt_path else None

    @property
    def gt_problem(self) -> str | None:
        return f"{self.gt_path}: the GT mesh is missing or unreadable" if self.gt_path and not self.gt_sha256 else None

    def input_views(self, setting: str) -> list[ViewRow]:
        return [self.inputs[tag] for tag in self.settings.get(setting, ()) if tag in self.inputs]


@dataclass(frozen=True)
class DatasetSummary:
    """`fingerprint` covers the expected objects, their GT, and the photos and cameras of the selected views."""

    fingerprint: str
    n_objects: int
    n_excluded: int
    n_nv_views: int
    departures: list[str]  # from the published benchmark, or from what the flags promise


def digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:32]


def view_kinds(protocol: Protocol) -> tuple[str, ...]:
    """The kinds of view that this protocol chooses from."""
    return (protocol.split,) if protocol.has_scenes else ("input", *_NV_KINDS[protocol.nv_set])


def select_views(
    db: Db, dataset: Dataset, protocol: Protocol, ids: Collection[int] | None = None
) -> dict[int, ObjectRow]:
    """All of the dataset's objects, or those in `ids`, sorted by name."""
    scope, value = ("object.dataset_id = ?", dataset.id) if ids is None else (f"object.id {IN_LIST}", as_list(ids))
    rows = db.execute(
        f"""SELECT object.id, name, exclusion, path, sha256, kind FROM object LEFT JOIN file ON file.id = gt_id
            WHERE {scope} ORDER BY name""",
        (value,),
    )
    objects = {
        key: ObjectRow(key, name, exclusion, path, sha256, kind, settings=protocol.preset.settings)
        for key, name, exclusion, path, sha256, kind in rows
    }
    # An unreadable photo has no mask size. It stays selected, to fail its object, and never drops out in silence.
    views = db.execute(
        f"""SELECT object_id, kind = 'input', object_view.id, tag, digest, photo_id IS NOT NULL,
                   CASE WHEN problem IS NOT NULL THEN problem
                        WHEN kind = 'heldout' AND visibility IS NULL AND :min_vis > 0
                             THEN 'view ' || tag || ' has no visibility for min_vis to go by; give a --heldout-index'
                        WHEN :masked AND NOT has_alpha
                             THEN (SELECT path FROM file WHERE id = photo_id) || ': has no alpha to mask with'
                        WHEN mask_px = 0 THEN (SELECT path FROM file WHERE id = photo_id) || ': its mask is empty' END
            FROM object JOIN object_view ON object_id = object.id
            WHERE {scope.replace("?", ":scope")} AND is_current AND kind {IN_LIST.replace("?", ":kinds")}
              AND (kind = 'input' OR coalesce(visibility, 1) >= :min_vis AND coalesce(mask_px, :min_px) >= :min_px)
            ORDER BY object_id, position""",
        {
            "scope": value,
            "kinds": as_list(view_kinds(protocol)),
            "min_vis": protocol.min_vis,
            "min_px": protocol.min_px,
            "masked": protocol.masked,
        },
    )
    for object_id, is_input, view_id, tag, view_digest, has_photo, problem in views:
        view = ViewRow(view_id, tag, view_digest, has_photo, problem)
        if is_input:
            objects[object_id].inputs[tag] = view
        else:
            objects[object_id].novel.append(view)
    # An object that is no longer listed has no row for an input view that its protocol has gained since.
    for tag in protocol.preset.input_tags if dataset.has_photos else ():
        absent = ViewRow(0, tag, digest(tag), True, f"has no input view {tag}; list the object again, or exclude it")
        for row in objects.values():
            row.inputs.setdefault(tag, absent)
    return objects


def lack_of_novel_views(dataset: Dataset, protocol: Protocol, objects: Iterable[ObjectRow]) -> str | None:
    """What to say if the protocol scores views, and selects no novel one in the whole dataset."""
    if not protocol.view_metrics or any(row.novel for row in objects):
        return None
    if protocol.has_scenes:
        return f"{dataset.name} has no views in split {protocol.split}; choose another with --set split=..."
    if not dataset.has_photos:
        return (
            f"{dataset.name} has no photos, which nv_set={protocol.nv_set} selects from; give `forge add dataset` "
            "--exp, or --set nv_set=orbit"
        )
    return (
        f"{dataset.name} has no novel (NV) views under nv_set={protocol.nv_set}, min_vis={protocol.min_vis} and "
        f"min_px={protocol.min_px}; give `forge add dataset` --heldout-root and --heldout-index, or --set other values"
    )


def summarise(dataset: Dataset, protocol: Protocol, objects: Collection[ObjectRow]) -> DatasetSummary:
    kept = [row for row in objects if row.exclusion is None]
    contents = [
        digest(row.name, row.gt_sha256, *sorted([view.digest for view in (*row.inputs.values(), *row.novel)]))
        for row in kept
    ]
    counts = (len(objects), len(objects) - len(kept), sum(len(row.novel) for row in objects))
    departures = _departures_from_published(dataset.name, protocol, counts)
    saved = protocol.preset.photos.saved
    if protocol.nv_set == "all" and all(view.tag in saved for row in objects for view in row.novel):
        departures.append("nv_set=all holds the saved views alone; `forge add dataset --heldout-index` adds the rest")
    return DatasetSummary(digest(*contents)[:12], *counts, departures)


def _departures_from_published(name: str, protocol: Protocol, counts: tuple[int, int, int]) -> list[str]:
    """Compare a dataset with the benchmark that it is named after, or with what its own protocol's file states."""
    preset = load_preset(name) if name in SHIPPED else protocol.preset
    if preset.shipped and preset.name != name:
        return []
    published = (preset.published.objects, preset.published.excluded, preset.published.nv_views)
    departures = [
        f"{ours:,} {what}, where the published {preset.name} has {theirs:,}"
        for what, ours, theirs in zip(("objects", "excluded", "NV views"), counts, published, strict=True)
        if theirs not in (None, ours)
    ]
    if preset != protocol.preset and any(published):
        departures.append(f"scored under protocol {protocol.name}, not {name}")
    return departures


def job_views(db: Db, ids: Iterable[int]) -> dict[int, View]:
    """As the evaluator takes them."""
    rows = db.execute(
        f"""SELECT object_view.id, tag, camera, path, photo_sha256
            FROM object_view LEFT JOIN file ON file.id = photo_id WHERE object_view.id {IN_LIST}""",
        (as_list(ids),),
    )
    return {
        view_id: View(tag, camera_from_json(camera), Source(path, sha256) if path else None)
        for view_id, tag, camera, path, sha256 in rows
    }


def replaced_views(db: Db, object_ids: Iterable[int]) -> dict[int, set[int]]:
    """Each object's view versions that a changed photo or camera has superseded."""
    replaced = defaultdict(set)
    query = f"SELECT object_id, id FROM object_view WHERE object_id {IN_LIST} AND NOT is_current"
    for object_id, view_id in db.execute(query, (as_list(object_ids),)):
        replaced[object_id].add(view_id)
    return replaced


def camera_to_json(camera: Camera) -> str:
    return json.dumps([camera.fx, camera.fy, camera.cx, camera.cy, camera.c2w, camera.frame, camera.bbox])


@lru_cache(maxsize=1024)  # Every object has the rig's cameras.
def camera_from_json(text: str | None) -> Camera | None:
    if text is None:
        return None
    fx, fy, cx, cy, c2w, frame, bbox = json.loads(text)
    return Camera(fx, fy, cx, cy, tuple(map(tuple, c2w)), tuple(frame), tuple(bbox))
