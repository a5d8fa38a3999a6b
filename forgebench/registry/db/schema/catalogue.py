"""The tables of what is to be scored: datasets and their files, methods, cells and runs."""

from sqlalchemy import Index, UniqueConstraint, text
from sqlmodel import Field, SQLModel


class StoredDataset(SQLModel, table=True):
    __tablename__ = "dataset"
    id: int = Field(primary_key=True)
    name: str = Field(unique=True)
    protocol: str  # a preset's name
    settings: str  # JSON: the dataset's default departures from that preset
    sources: str  # JSON: the folders and files it was added from


class StoredFile(SQLModel, table=True):
    """What was last seen at a path."""

    __tablename__ = "file"
    __table_args__ = (UniqueConstraint("dataset_id", "path"),)
    id: int = Field(primary_key=True)
    dataset_id: int = Field(foreign_key="dataset.id")
    path: str
    kind: str  # mesh, splats or plain
    sha256: str | None  # covers the side files; NULL while the file has never been read
    stamp: str  # size, times and inode of the file and of each side file
    side_files: str | None  # JSON


class StoredObject(SQLModel, table=True):
    __tablename__ = "object"
    __table_args__ = (UniqueConstraint("dataset_id", "name"),)
    id: int = Field(primary_key=True)
    dataset_id: int = Field(foreign_key="dataset.id")
    name: str
    gt_id: int | None = Field(foreign_key="file.id")
    exclusion: str | None  # the reason


class StoredView(SQLModel, table=True):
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


class StoredMethod(SQLModel, table=True):
    __tablename__ = "method"
    id: int = Field(primary_key=True)
    name: str = Field(unique=True)
    label: str | None
    position: int | None  # in the study file
    config: str  # JSON


class StoredCell(SQLModel, table=True):
    __tablename__ = "cell"
    __table_args__ = (UniqueConstraint("dataset_id", "setting", "method_id"),)
    id: int = Field(primary_key=True)
    dataset_id: int = Field(foreign_key="dataset.id")
    setting: str
    method_id: int = Field(foreign_key="method.id")
    config: str  # JSON
    removed: float | None  # when it left the tables; its history stays


class StoredRun(SQLModel, table=True):
    """One set of predictions with one placement. A cell is its latest run; the earlier ones are history."""

    __tablename__ = "run"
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


class StoredArtifact(SQLModel, table=True):
    """A raw prediction: a mesh or splat file, or a folder of images."""

    __tablename__ = "artifact"
    __table_args__ = (UniqueConstraint("run_id", "object_id"),)
    id: int = Field(primary_key=True)
    run_id: int = Field(foreign_key="run.id")
    object_id: int = Field(foreign_key="object.id")
    file_id: int | None = Field(foreign_key="file.id")
    cams_id: int | None = Field(foreign_key="file.id")


class StoredArtifactImage(SQLModel, table=True):
    __tablename__ = "artifact_image"
    artifact_id: int = Field(foreign_key="artifact.id", primary_key=True, ondelete="CASCADE")
    tag: str = Field(primary_key=True)
    file_id: int = Field(foreign_key="file.id")


class StoredProtocol(SQLModel, table=True):
    __tablename__ = "protocol"
    __table_args__ = (UniqueConstraint("name", "settings", "revision"),)
    id: int = Field(primary_key=True)
    name: str
    settings: str  # JSON
    revision: int
    signature: str
    standing: bool  # any worker takes its jobs, without being given its flags
