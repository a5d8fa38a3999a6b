"""The tables of results: placements, scores, merge conflicts and imported numbers."""

from typing import Any

from sqlalchemy import Index, UniqueConstraint
from sqlmodel import Field, SQLModel

from forgebench.registry.db.orm import JsonText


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
    fit: dict[str, float] = Field(sa_type=JsonText)
    flags: dict[str, str] | None = Field(sa_type=JsonText)
    attempt_id: int = Field(foreign_key="attempt.id")


class StoredMetric(SQLModel, table=True):
    """The key of a metric's values, and what it takes to print them without the metric's code."""

    __tablename__ = "metric"
    __table_args__ = (UniqueConstraint("name", "options", "revision", "metric_revision"),)
    id: int = Field(primary_key=True)
    name: str
    options: str  # those that change its values, where they depart from the defaults
    revision: int  # the one that all metrics share
    metric_revision: int
    heading: str
    computed_on: str
    better: str  # lower or higher
    digits: int


class StoredScore(SQLModel, table=True):
    """The inputs that an object's values were computed from, under any protocol. Each value names its own view."""

    __tablename__ = "score"
    __table_args__ = (Index("ix_score_object", "cell_id", "object_id"),)
    id: int = Field(primary_key=True)
    cell_id: int = Field(foreign_key="cell.id")
    object_id: int = Field(foreign_key="object.id")
    run_id: int | None = Field(foreign_key="run.id")  # the latest run that held this prediction
    prediction_sha256: str
    gt_sha256: str  # empty where there is no GT
    transform: str  # JSON; empty where nothing was placed
    misplaced: bool | None = None  # whether a fit is far better than no placement; NULL where none was tried


class StoredResult(SQLModel, table=True):
    """Values from one attempt: one for each of its metrics in each of its views. The gate reads these lists alone.

    Among a score's results that are not retired, no two hold the same metric in the same view.
    """

    __tablename__ = "result"
    id: int = Field(primary_key=True)
    score_id: int = Field(foreign_key="score.id", index=True)
    attempt_id: int = Field(foreign_key="attempt.id")
    retired: bool  # replaced by `forge rescore` or a merge
    metric_ids: list[int] = Field(sa_type=JsonText)
    view_ids: list[int] = Field(sa_type=JsonText)
    remarks: dict[str, str] | None = Field(sa_type=JsonText)
    f_curve: list[float] | None = Field(sa_type=JsonText)


class StoredValue(SQLModel, table=True):
    """One number. NaN is never stored."""

    __tablename__ = "result_value"
    __table_args__ = ({"sqlite_with_rowid": False},)
    result_id: int = Field(foreign_key="result.id", primary_key=True)
    metric_id: int = Field(primary_key=True)
    view_id: int = Field(primary_key=True)  # 0 for a value of the whole object
    value: float


class StoredFeatures(SQLModel, table=True):
    """A view's features, which stand for the value of each set metric of the result. `metrics/sets.py` reads them."""

    __tablename__ = "result_features"
    result_id: int = Field(foreign_key="result.id", primary_key=True)
    view_id: int = Field(primary_key=True)
    features: bytes


class StoredSetValue(SQLModel, table=True):
    """A set metric's value, kept only to save time. It is found by its very inputs, so it is never out of date."""

    __tablename__ = "set_value"
    digest: str = Field(primary_key=True)  # of the metric, its revision and every view's features
    value: float


class StoredVariantMetric(SQLModel, table=True):
    """The metrics of each protocol that a cell was queued under. The SQL views put their values side by side."""

    __tablename__ = "variant_metric"
    cell_id: int = Field(foreign_key="cell.id", primary_key=True)
    revision: int = Field(primary_key=True)
    value_flags: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    metric_id: int = Field(foreign_key="metric.id")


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
    results: dict[str, Any] = Field(sa_type=JsonText)
    sources: list[str] = Field(sa_type=JsonText)
    conflicts: list[str] = Field(sa_type=JsonText)
    created: float
