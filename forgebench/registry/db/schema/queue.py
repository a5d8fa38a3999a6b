"""The tables of the work queue, and of the history of its attempts."""

from typing import Any

from sqlalchemy import Index, UniqueConstraint, text
from sqlmodel import Field, SQLModel

from forgebench.registry.db.orm import JsonText


class StoredProvenance(SQLModel, table=True):
    __tablename__ = "provenance"
    id: int = Field(primary_key=True)
    record: dict[str, Any] = Field(unique=True, sa_type=JsonText)  # a `jobs.Provenance`


class StoredWorker(SQLModel, table=True):
    __tablename__ = "worker"
    __table_args__ = ({"sqlite_autoincrement": True},)  # a worker that wakes up late must not find its id reused
    id: int = Field(primary_key=True)
    host: str
    pid_space: str
    pid: int
    started: float  # tells a process from a later one with the same pid
    lease_ends: float


class StoredJob(SQLModel, table=True):
    """Bring one object of one cell up to date under one protocol; or, with no protocol, generate it."""

    __tablename__ = "job"
    __table_args__ = (
        UniqueConstraint("cell_id", "protocol_id", "object_id"),
        Index("ix_job_queue", "state", "protocol_id", "suspect", "object_id"),
        Index("ix_job_held", "worker_id", sqlite_where=text("worker_id IS NOT NULL")),
    )
    id: int = Field(primary_key=True)
    cell_id: int = Field(foreign_key="cell.id")
    object_id: int = Field(foreign_key="object.id")
    protocol_id: int | None = Field(foreign_key="protocol.id")
    step: str  # a Step
    inputs: str  # a digest; a failure stands only while it matches
    state: str  # a JobState
    cause: str | None
    suspect: bool  # a worker died holding it, so it runs alone
    solo_deaths: int
    token: str | None
    worker_id: int | None = Field(foreign_key="worker.id")
    claimed: float | None


class StoredAttempt(SQLModel, table=True):
    __tablename__ = "attempt"
    __table_args__ = (Index("ix_attempt_object", "cell_id", "object_id"),)
    id: int = Field(primary_key=True)
    token: str = Field(index=True)  # the lease's, which identifies the attempt in any registry it is merged into
    cell_id: int = Field(foreign_key="cell.id")
    object_id: int = Field(foreign_key="object.id")
    protocol_id: int | None = Field(foreign_key="protocol.id")
    signature: str | None  # the protocol's at the time
    provenance_id: int | None = Field(foreign_key="provenance.id")
    step: str
    outcome: str  # a Verdict
    cause: str | None
    host: str
    pid: int
    started: float
    finished: float


class StoredOrigin(SQLModel, table=True):
    """How a mesh was generated. It goes by the mesh's hash, so it follows a moved file and not an overwritten one."""

    __tablename__ = "origin"
    attempt_id: int = Field(foreign_key="attempt.id", primary_key=True)
    sha256: str
    record: dict[str, Any] = Field(sa_type=JsonText)  # command, seed, checkpoints, upstream commit and log
