"""Reading views' photos and cameras once, and storing what selection and scoring need of them."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from forgebench.errors import InputError
from forgebench.jobs import Camera, Source, View
from forgebench.protocols.preset import Preset
from forgebench.protocols.rig import Rig
from forgebench.registry.db.connection import Db
from forgebench.registry.files.stamps import FileRecord, in_threads, stamp_of
from forgebench.registry.state.views import camera_to_json, digest


class ViewRecord(NamedTuple):
    object_name: str
    tag: str
    kind: str
    position: int
    visibility: float | None = None
    photo_path: str | None = None
    camera_path: str | None = None
    photo_sha256: str | None = None
    camera_sha256: str | None = None
    camera: str | None = None  # JSON
    mask_px: int | None = None
    has_alpha: bool | None = None
    problem: str | None = None

    @property
    def paths(self) -> list[str]:
        return [path for path in (self.photo_path, self.camera_path) if path]


_RIG_POSITION = 1_000_000  # after any photographed view
_READ = ViewRecord._fields.index("photo_sha256")  # the fields from here on come from reading the files


def stored_views(db: Db, dataset_id: int) -> dict[tuple[str, str], ViewRecord]:
    """The current version of each view, by object name and tag."""
    rows = db.execute(
        """SELECT name, tag, object_view.kind, position, visibility, photo.path, npz.path,
                  photo_sha256, camera_sha256, camera, mask_px, has_alpha, problem
           FROM object JOIN object_view ON object_id = object.id
           LEFT JOIN file AS photo ON photo.id = photo_id LEFT JOIN file AS npz ON npz.id = camera_id
           WHERE object.dataset_id = ? AND is_current ORDER BY name, position""",
        (dataset_id,),
    )
    return {row[:2]: ViewRecord(*row) for row in rows}


def rig_records(names: Iterable[str], rig: Rig) -> list[ViewRecord]:
    """Give each object the rig's views."""
    cameras = rig_cameras(rig)
    return [
        ViewRecord(name, tag, "orbit", position, camera=cameras[tag])
        for name in names
        for position, tag in enumerate(cameras, _RIG_POSITION)
    ]


def folder_records(name: str, folder: Path, preset: Preset) -> list[ViewRecord]:
    """Give an object the images in its GT's folder. One that the protocol calls for is expected even if absent."""
    from forgebench.formats.dataset.view_folders import lacking_views, reference_views

    views = reference_views(folder, preset)
    views += [View(tag, photo=Source(str(folder / f"{tag}.png"))) for tag in lacking_views(views, preset)]
    return [
        ViewRecord(
            name,
            view.tag,
            "orbit",
            position,
            None,
            view.photo.path,
            camera=camera_to_json(view.camera) if view.camera else None,
        )
        for position, view in enumerate(views, _RIG_POSITION)
        if view.photo
    ]


@cache
def rig_cameras(rig: Rig) -> dict[str, str]:
    """Write the rig's cameras as view rows hold them, by tag."""
    from forgebench.formats.dataset.rig import rig_views

    return {view.tag: camera_to_json(view.camera) for view in rig_views(rig) if view.camera}


def view_digest(view: ViewRecord) -> str:
    if view.kind == "orbit" and view.camera and not view.photo_path:
        return _rig_digest(view.tag, view.camera)
    return digest(view.tag, view.photo_sha256, view.camera)


@cache
def _rig_digest(tag: str, camera: str) -> str:
    """Leave out a camera of the standard orbit, as published fingerprints do."""
    standard = rig_cameras(Rig()).get(tag)
    return digest(tag, None, None if standard and _rounded(standard) == _rounded(camera) else _rounded(camera))


def _rounded(camera: str) -> str:
    """Drop the last digits, in which two machines' sines may differ. Adding 0.0 turns -0.0 into 0.0."""
    return json.dumps(json.loads(camera, parse_float=lambda text: round(float(text), 9) + 0.0))


def read_views(
    views: Iterable[ViewRecord], files: Mapping[str, FileRecord], stored: Mapping[tuple[str, str], ViewRecord]
) -> list[ViewRecord]:
    """Those of `views` that differ from what is stored. Files whose hashes are the stored ones are not decoded."""
    known: list[ViewRecord] = []
    due: list[ViewRecord] = []
    for view in views:
        if not view.paths:
            known.append(view)
            continue
        old = stored.get(view[:2])
        # An image in a GT's folder has no camera file. Its camera, if it has one, is the rig's.
        photo, camera = (files[path].sha256 if path else None for path in (view.photo_path, view.camera_path))
        given = None if view.camera_path else view.camera
        if stays_behind(view, files, stored):
            continue
        if old and old.paths and not old.problem and (old.photo_sha256, old.camera_sha256) == (photo, camera):
            same = ViewRecord._make(view[:_READ] + old[_READ:])
            known.append(same if view.camera_path else same._replace(camera=given))
        else:
            unread = ViewRecord._make(view[:_READ] + (None,) * len(view[_READ:]))
            due.append(unread._replace(photo_sha256=photo, camera_sha256=camera, camera=given))
    decoded = in_threads(partial(_decode, cache(_scene_cameras), stored), due)
    return [view for view in decoded + known if view != stored.get(view[:2])]


def stays_behind(
    view: ViewRecord, files: Mapping[str, FileRecord], stored: Mapping[tuple[str, str], ViewRecord]
) -> bool:
    """Whether a view that was read before is absent from its new place, which leaves its scores valid."""
    old = stored.get(view[:2])
    lost = any(not files[path].sha256 and not stamp_of(path) for path in view.paths)
    return bool(lost and old and old.photo_sha256 and (old.camera_sha256 or not old.camera_path))


def retire_views(db: Db, object_ids: Mapping[str, int], views: Iterable[ViewRecord]) -> None:
    """Take the views out of use. Their rows and scores stay, and count again if the same views come back."""
    db.executemany(
        "UPDATE object_view SET is_current = 0 WHERE object_id = ? AND tag = ?",
        [(object_ids[view.object_name], view.tag) for view in views],
    )


def store_views(
    db: Db, object_ids: Mapping[str, int], file_ids: Mapping[str, int], views: Sequence[ViewRecord]
) -> None:
    """A version that was current before, such as a restored photo, gets its old row back, and its scores with it."""
    retire_views(db, object_ids, views)
    columns = ("photo_id", "camera_id", "kind", "position", "visibility", *ViewRecord._fields[_READ:], "is_current")
    db.executemany(
        f"""INSERT INTO object_view (object_id, tag, digest, {", ".join(columns)})
            VALUES (?, ?, ?{", ?" * len(columns)}) ON CONFLICT (object_id, digest)
            DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in columns)}""",
        [
            (
                *(object_ids[view.object_name], view.tag, view_digest(view)),
                *(file_ids.get(view.photo_path or ""), file_ids.get(view.camera_path or "")),
                *(view.kind, view.position, view.visibility, *view[_READ:], True),
            )
            for view in views
        ],
    )


def _decode(
    scene_cameras: Callable[[Path], dict[str, Camera] | str],
    stored: Mapping[tuple[str, str], ViewRecord],
    view: ViewRecord,
) -> ViewRecord:
    from forgebench.formats.dataset.cameras import read_camera
    from forgebench.formats.image.photos import read_photo

    photo_path, camera_path = view.paths[0], view.camera_path
    old, problems = stored.get(view[:2]), []
    try:
        if old and old.mask_px is not None and old.photo_sha256 == view.photo_sha256:
            view = view._replace(mask_px=old.mask_px, has_alpha=old.has_alpha)
        else:
            photo = read_photo(photo_path)
            view = view._replace(mask_px=int(photo.mask.sum()), has_alpha=photo.has_alpha)
    except InputError as error:
        problems.append(str(error))
    if camera_path is None:
        return view._replace(problem="; ".join(problems) or None)
    try:
        if not camera_path.endswith(".json"):
            view = view._replace(camera=camera_to_json(read_camera(camera_path)))
        elif isinstance(cameras := scene_cameras(Path(camera_path).parent), str):
            problems.append(cameras)
        elif view.tag in cameras:
            view = view._replace(camera=camera_to_json(cameras[view.tag]))
        else:
            problems.append(
                f"{camera_path}: no longer lists {view.tag}; restore it, or add the dataset under a new name"
            )
    except InputError as error:
        problems.append(str(error))
    return view._replace(problem="; ".join(problems) or None)


def _scene_cameras(folder: Path) -> dict[str, Camera] | str:
    """By tag; or, so that it is cached too, the reason why they cannot be read."""
    from forgebench.formats.dataset.nerf import read_scene

    try:
        return {view.tag: view.camera for view in read_scene(folder).views}
    except InputError as error:
        return str(error)
