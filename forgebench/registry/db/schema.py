"""The schema, which the migrations are tested against.

Queries are plain SQL on `sqlite3`, so that `forge status` never pays for importing an ORM. Times are Unix seconds.
Columns marked JSON hold JSON text.
"""

from sqlalchemy import Index, UniqueConstraint, text
from sqlmodel import Field, SQLModel


class Dataset(SQLModel, table=True):
    id: int = Field(primary_key=True)
    name: str = Field(unique=True)
    protocol: str  # a preset's name
    settings: str  # JSON: the dataset's default departures from that preset
    sources: str  # JSON: the folders and files it was added from


class File(SQLModel, table=True):
    """What was last seen at a path."""

    __table_args__ = (UniqueConstraint("dataset_id", "path"),)
    id: int = Field(primary_key=True)
    dataset_id: int = Field(foreign_key="dataset.id")
    path: str
    kind: str  # mesh, splats or plain
    sha256: str | None  # covers the side files; NULL while the file has never been read
    stamp: str  # size, times and inode of the file and of each side file
    side_files: str | None  # JSON


class Object(SQLModel, table=True):
    __table_args__ = (UniqueConstraint("dataset_id", "name"),)
    id: int = Field(primary_key=True)
    dataset_id: int = Field(foreign_key="dataset.id")
    name: str
    gt_id: int | None = Field(foreign_key="file.id")
    exclusion: str | None  # the reason


class View(SQLModel, table=True):
    """One version of a view. A changed photo or camera makes a new row, which no score refers to yet."""

    __tablename__ = "object_view"
    __table_args__ = (
        UniqueConstraint("object_id", "digest"),
        Index("ix_view_current", "object_id", "kind", "position", sqlite_where=text("is_current")),
    )
    id: int = Field(primary_key=True)
    object_id: int = Field(foreign_key="object.id")
    tag: str
    digest: str  # of the tag, the photo's bytes and the camera's values
    is_current: bool
    kind: str  # input, saved, heldout, orbit, or a NeRF split
    position: int  # among the object's views, in the order of the dataset's files
    visibility: float | None
    mask_px: int | None
    has_alpha: bool | None
    problem: str | None  # why it cannot be scored
    photo_id: int | None = Field(foreign_key="file.id")
    camera_id: int | None = Field(foreign_key="file.id")
    photo_sha256: str | None
    camera_sha256: str | None
    camera: str | None  # JSON


class Method(SQLModel, table=True):
    id: int = Field(primary_key=True)
    name: str = Field(unique=True)
    label: str | None
    position: int | None  # in the study file
    config: str  # JSON


class Cell(SQLModel, table=True):
    __table_args__ = (UniqueConstraint("dataset_id", "setting", "method_id"),)
    id: int = Field(primary_key=True)
    dataset_id: int = Field(foreign_key="dataset.id")
    setting: str
    method_id: int = Field(foreign_key="method.id")
    config: str  # JSON
    removed: float | None  # when it left the tables; its history stays


class Run(SQLModel, table=True):
    """One set of predictions with one placement. A cell is its latest run; the earlier ones are history."""

    id: int = Field(primary_key=True)
    cell_id: int = Field(foreign_key="cell.id", index=True)
    folders: str  # JSON: the run's own, then its top-ups; empty for the GT ceiling
    placement: str
    placed_by: str | None
    note: str | None
    alpha: str | None  # of predicted images: straight or premultiplied
    split: str | None  # that predicted images show, since photos of every split share their names
    driver: str | None  # what generated it
    created: float


class Artifact(SQLModel, table=True):
    """A raw prediction: a mesh or splat file, or a folder of images."""

    __table_args__ = (UniqueConstraint("run_id", "object_id"),)
    id: int = Field(primary_key=True)
    run_id: int = Field(foreign_key="run.id")
    object_id: int = Field(foreign_key="object.id")
    file_id: int | None = Field(foreign_key="file.id")
    cams_id: int | None = Field(foreign_key="file.id")


class ArtifactImage(SQLModel, table=True):
    __tablename__ = "artifact_image"
    artifact_id: int = Field(foreign_key="artifact.id", primary_key=True, ondelete="CASCADE")
    tag: str = Field(primary_key=True)
    file_id: int = Field(foreign_key="file.id")


class Protocol(SQLModel, table=True):
    __table_args__ = (UniqueConstraint("name", "settings", "revision"),)
    id: int = Field(primary_key=True)
    name: str
    settings: str  # JSON
    revision: int
    signature: str
    standing: bool  # any worker takes its jobs, without being given its flags


class Provenance(SQLModel, table=True):
    id: int = Field(primary_key=True)
    record: str = Field(unique=True)  # JSON: evaluator and weight hashes, package versions, host and device


class Worker(SQLModel, table=True):
    __table_args__ = ({"sqlite_autoincrement": True},)  # a worker that wakes up late must not find its id reused
    id: int = Field(primary_key=True)
    host: str
    pid_space: str
    pid: int
    started: float  # tells a process from a later one with the same pid
    lease_ends: float


class Job(SQLModel, table=True):
    """Bring one object of one cell up to date under one protocol; or, with no protocol, generate it."""

    __table_args__ = (
        UniqueConstraint("cell_id", "protocol_id", "object_id"),
        Index("ix_job_queue", "state", "protocol_id", "suspect", "object_id"),
        Index("ix_job_held", "worker_id", sqlite_where=text("worker_id IS NOT NULL")),
    )
    id: int = Field(primary_key=True)
    cell_id: int = Field(foreign_key="cell.id")
    object_id: int = Field(foreign_key="object.id")
    protocol_id: int | None = Field(foreign_key="protocol.id")
    step: str  # generate, place or score
    inputs: str  # a digest; a failure stands only while it matches
    state: str  # pending, running, done or failed
    cause: str | None
    suspect: bool  # a worker died holding it, so it runs alone
    solo_deaths: int
    token: str | None
    worker_id: int | None = Field(foreign_key="worker.id")
    claimed: float | None


class Attempt(SQLModel, table=True):
    __table_args__ = (Index("ix_attempt_object", "cell_id", "object_id"),)
    id: int = Field(primary_key=True)
    token: str = Field(index=True)  # the lease's, which identifies the attempt in any registry it is merged into
    cell_id: int = Field(foreign_key="cell.id")
    object_id: int = Field(foreign_key="object.id")
    protocol_id: int | None = Field(foreign_key="protocol.id")
    provenance_id: int | None = Field(foreign_key="provenance.id")
    step: str
    outcome: str  # scored, placed, generated, failed, changed, died or expired
    cause: str | None
    host: str
    pid: int
    started: float
    finished: float


class Origin(SQLModel, table=True):
    """How a mesh was generated. It goes by the mesh's hash, so it follows a moved file and not an overwritten one."""

    attempt_id: int = Field(foreign_key="attempt.id", primary_key=True)
    sha256: str
    record: str  # JSON: command, seed, checkpoints, upstream commit and log


class Placement(SQLModel, table=True):
    """A placed artifact: its parent's hash and a transform. The raw file is never altered."""

    __table_args__ = (UniqueConstraint("cell_id", "object_id", "inputs"),)
    id: int = Field(primary_key=True)
    cell_id: int = Field(foreign_key="cell.id")
    object_id: int = Field(foreign_key="object.id")
    inputs: str  # a digest of the placement's name and flags, the revision, the mesh, the GT and the input views
    name: str
    parent_sha256: str
    transform: str  # JSON
    fit: str  # JSON
    flags: str | None  # JSON
    attempt_id: int = Field(foreign_key="attempt.id")


class Score(SQLModel, table=True):
    """What view and geometry rows were computed from. Variants that only select views share one row."""

    __table_args__ = (Index("ix_score_object", "cell_id", "value_flags", "object_id"),)
    id: int = Field(primary_key=True)
    cell_id: int = Field(foreign_key="cell.id")
    object_id: int = Field(foreign_key="object.id")
    run_id: int | None = Field(foreign_key="run.id")  # the latest run that held this prediction
    revision: int
    value_flags: str
    prediction_sha256: str
    gt_sha256: str  # empty where there is no GT
    transform: str  # JSON; empty where nothing was placed
    retired: bool  # replaced by `forge rescore` or a merge
    flags: str | None  # JSON


class ViewScore(SQLModel, table=True):
    """NULL means that the protocol leaves the metric out. NaN is never stored."""

    __tablename__ = "view_score"
    __table_args__ = ({"sqlite_with_rowid": False},)
    score_id: int = Field(foreign_key="score.id", primary_key=True)
    view_id: int = Field(foreign_key="object_view.id", primary_key=True)
    attempt_id: int = Field(foreign_key="attempt.id")
    lpips: float | None
    ssim: float | None
    psnr: float | None
    clip: float | None
    coverage: float | None


class GeometryScore(SQLModel, table=True):
    __tablename__ = "geometry_score"
    score_id: int = Field(foreign_key="score.id", primary_key=True)
    attempt_id: int = Field(foreign_key="attempt.id")
    cd_l1: float | None
    f01: float | None
    f02: float | None
    f05: float | None
    normal_consistency: float | None
    vol_iou: float | None
    cd_l1_rel: float | None
    f01_rel: float | None
    f_curve: str | None  # JSON


class Conflict(SQLModel, table=True):
    """Two registries disagreed when they were merged."""

    __tablename__ = "merge_conflict"
    cell_id: int = Field(foreign_key="cell.id", primary_key=True)
    object_id: int = Field(foreign_key="object.id", primary_key=True)
    detail: str = Field(primary_key=True)


class Imported(SQLModel, table=True):
    """Another evaluator's results. Nothing joins them to a cell, so they can never count towards one."""

    dataset: str = Field(primary_key=True)
    setting: str = Field(primary_key=True)
    method: str = Field(primary_key=True)
    evaluator: str = Field(primary_key=True)
    results: str  # JSON
    sources: str  # JSON
    conflicts: str  # JSON
    created: float
