"""What the registry knows of an object's past. These are dictionaries because `--json` prints them as they are."""

from typing import Any, NotRequired, TypeAlias, TypedDict

from forgebench.registry.state.statuses import ObjectStatus

Origin: TypeAlias = dict[str, Any]  # how a mesh was generated; its keys depend on the method's definition


class ProvenanceRecord(TypedDict):
    """A stored `jobs.Provenance`."""

    evaluator_sha256: str
    weights: dict[str, str]
    packages: dict[str, str]
    host: str
    device: str
    kernels: NotRequired[bool]  # The first release did not record it.


class HashedFile(TypedDict):
    path: str
    sha256: str | None


class PredictionRecord(HashedFile):
    kind: str
    origin: Origin | None


class PlacementRecord(TypedDict):
    name: str
    transform: list[list[float]]
    fit: dict[str, float]
    flags: dict[str, str]


class AttemptRecord(TypedDict):
    step: str
    outcome: str
    cause: str | None
    protocol: str | None  # its signature at the time
    host: str
    pid: int
    started: str
    finished: str
    provenance: ProvenanceRecord | None


class PhotoRecord(TypedDict):
    photo: str | None
    photo_sha256: str | None
    camera_sha256: str | None
    visibility: float | None
    mask_px: int | None


class ConflictRecord(TypedDict):
    object: str
    detail: str


class ObjectRecord(TypedDict):
    """All that is known of one object in one cell, but for its numbers and views."""

    state: ObjectStatus
    detail: str | None
    flags: dict[str, str]
    exclusion: str | None
    failure: str | None
    prediction: PredictionRecord | None
    gt: HashedFile | None
    placement: PlacementRecord | None
    attempts: list[AttemptRecord]
