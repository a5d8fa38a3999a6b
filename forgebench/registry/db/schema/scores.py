"""The tables of results: placements, scores, merge conflicts and imported numbers."""

from sqlalchemy import Index, UniqueConstraint
from sqlmodel import Field, SQLModel


class StoredPlacement(SQLModel, table=True):
    """A placed artifact: its parent's hash and a transform. The raw file is never altered."""

    __tablename__ = "placement"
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


class StoredScore(SQLModel, table=True):
    """What view and geometry rows were computed from. Variants that only select views share one row."""

    __tablename__ = "score"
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


class StoredViewScore(SQLModel, table=True):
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


class StoredGeometryScore(SQLModel, table=True):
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


class StoredConflict(SQLModel, table=True):
    """Two registries disagreed when they were merged."""

    __tablename__ = "merge_conflict"
    cell_id: int = Field(foreign_key="cell.id", primary_key=True)
    object_id: int = Field(foreign_key="object.id", primary_key=True)
    detail: str = Field(primary_key=True)


class StoredImported(SQLModel, table=True):
    """Another evaluator's results. Nothing joins them to a cell, so they can never count towards one."""

    __tablename__ = "imported"
    dataset: str = Field(primary_key=True)
    setting: str = Field(primary_key=True)
    method: str = Field(primary_key=True)
    evaluator: str = Field(primary_key=True)
    results: str  # JSON
    sources: str  # JSON
    conflicts: str  # JSON
    created: float
