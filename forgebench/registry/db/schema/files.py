"""The tables of files, and of the objects, views and predictions that they hold."""

from typing import Any

from sqlalchemy import Index, UniqueConstraint, text
from sqlmodel import Field, SQLModel

from forgebench.registry.db.orm import JsonText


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
    side_files: list[str] | None = Field(sa_type=JsonText)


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
    camera: dict[str, Any] | None = Field(sa_type=JsonText)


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
