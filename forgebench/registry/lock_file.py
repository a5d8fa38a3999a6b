"""A dataset's lock file: its protocol, exclusions and hashes, with which another lab can show that it has the same."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from forgebench.errors import InputError
from forgebench.formats.files import read_json
from forgebench.formats.outputs import MARK
from forgebench.protocols.protocol import Protocol
from forgebench.registry.catalog import Dataset
from forgebench.registry.db.connection import Db
from forgebench.registry.ingest.views import stored_views
from forgebench.registry.state.views import digest, select_views, summarise
from forgebench.registry.wording import counted

_MOST_DIFFERENCES = 100


class LockedProtocol(BaseModel):
    name: str
    settings: list[str]
    signature: str
    definition: dict[str, Any] | None = None  # what a user's protocol file said


class LockedView(BaseModel):
    photo_sha256: str | None
    camera_sha256: str | None
    camera_values: str  # a digest; the same camera may be saved with other bytes


class LockedObject(BaseModel):
    gt_sha256: str | None
    views: dict[str, LockedView]  # the photos that the protocol selects


class DatasetLock(BaseModel):
    about: str = MARK
    format: Literal[1] = 1
    dataset: str
    fingerprint: str
    protocol: LockedProtocol
    exclusions: dict[str, str]
    objects: dict[str, LockedObject]


def dataset_lock(db: Db, dataset: Dataset, protocol: Protocol) -> DatasetLock:
    rows, stored = select_views(db, dataset, protocol).values(), stored_views(db, dataset.id)
    objects = {}
    for row in rows:
        photos = [stored.get((row.name, view.tag)) for view in (*row.inputs.values(), *row.novel) if view.has_photo]
        views = {
            view.tag: LockedView(
                photo_sha256=view.photo_sha256, camera_sha256=view.camera_sha256, camera_values=digest(view.camera)
            )
            for view in photos
            if view and (view.photo_sha256 or view.camera_sha256)
        }
        objects[row.name] = LockedObject(gt_sha256=row.gt_sha256, views=views)
    return DatasetLock(
        dataset=dataset.name,
        fingerprint=summarise(dataset, protocol, rows).fingerprint,
        protocol=LockedProtocol(
            name=protocol.name,
            settings=protocol.overrides,
            signature=protocol.signature,
            definition=json.loads(protocol.definition or "null"),
        ),
        exclusions={row.name: row.exclusion for row in rows if row.exclusion is not None},
        objects=objects,
    )


def read_lock(path: Path) -> DatasetLock:
    try:
        return DatasetLock.model_validate(read_json(path))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{path}: is not a lock file that this version reads ({'.'.join(map(str, first['loc']))}: {first['msg']}); "
            "give the DATASET.lock.json that `forge export --out DIR` wrote"
        ) from None


def require_same(db: Db, dataset: Dataset, expected: DatasetLock) -> str:
    """Raise with the differences, or give a note that there are none. Names and reasons are a lab's own."""
    ours = dataset_lock(db, dataset, dataset.protocol)
    found = list(_differences(ours, expected))
    if not found and ours.fingerprint != expected.fingerprint:
        found = [f"the fingerprint is {ours.fingerprint}, and the lock file has {expected.fingerprint}"]
    if not found:
        return f"{dataset.name} matches the lock file of {expected.dataset}: protocol, exclusions and every file"
    more = [f"and {len(found) - _MOST_DIFFERENCES:,} more"] * (len(found) > _MOST_DIFFERENCES)
    heading = f"nothing was registered: {dataset.name} has {counted(len(found), 'difference')} from the lock file"
    raise InputError("\n  ".join([heading, *found[:_MOST_DIFFERENCES], *more]))


def _differences(ours: DatasetLock, theirs: DatasetLock) -> Iterator[str]:
    if ours.protocol.name != theirs.protocol.name:
        yield f"protocol: is {ours.protocol.name}, and the lock file has {theirs.protocol.name}; see --protocol"
    if set(ours.protocol.settings) != set(theirs.protocol.settings):
        here, there = (" ".join(lock.protocol.settings) or "none" for lock in (ours, theirs))
        yield f"protocol flags: are {here}, and the lock file has {there}; see --set"
    for name in sorted(ours.objects.keys() | theirs.objects.keys()):
        if name not in ours.objects:
            yield f"{name}: is missing"
        elif name not in theirs.objects:
            yield f"{name}: is not in the lock file; see --objects"
        else:
            if name in theirs.exclusions and name not in ours.exclusions:
                yield f"{name}: the lock file excludes it ({theirs.exclusions[name]}); see --exclude"
            elif name in ours.exclusions and name not in theirs.exclusions:
                yield f"{name}: is excluded, but not in the lock file"
            yield from (f"{name}: {each}" for each in _file_differences(ours.objects[name], theirs.objects[name]))


def _file_differences(ours: LockedObject, theirs: LockedObject) -> Iterator[str]:
    if ours.gt_sha256 != theirs.gt_sha256:
        yield f"the GT {'differs' if ours.gt_sha256 else 'is missing or unreadable'}"
    if absent := [tag for tag in theirs.views if tag not in ours.views]:
        yield f"these views are missing, or not selected: {', '.join(absent)}"
    if extra := [tag for tag in ours.views if tag not in theirs.views]:
        yield f"these views are not in the lock file: {', '.join(extra)}"
    for tag, view in ours.views.items():
        locked = theirs.views.get(tag, view)
        if view.photo_sha256 != locked.photo_sha256:
            yield f"the photo of {tag} {'differs' if view.photo_sha256 else 'is missing or unreadable'}"
        if view.camera_values != locked.camera_values:
            yield f"the camera of {tag} {'differs' if view.camera_sha256 else 'is missing or unreadable'}"
