"""The tables of what is to be scored: datasets, methods, cells and runs.

A new column needs a field here and a step in the migration, and nothing else. Read it as `run.NAME`,
`cell.stored.NAME` or `cell.stored_method.NAME`, and write it with `orm.change`, or with `Run.but` and `save_run`.
"""

from typing import Any, Self

from sqlalchemy import UniqueConstraint
from sqlmodel import Field, SQLModel

from forgebench.registry.db.orm import JsonText


class StoredDataset(SQLModel, table=True):
    __tablename__ = "dataset"
    id: int = Field(primary_key=True)
    name: str = Field(unique=True)
    protocol: str  # a shipped name, or NAME@HASH
    definition: str | None  # JSON: what a user's protocol file said
    settings: list[str] = Field(sa_type=JsonText)  # the dataset's own overrides of that preset
    sources: dict[str, str] = Field(sa_type=JsonText)  # the folders and files it was added from
    # The path and hash of each list that it was read from. NULL until a dataset of `0001` has been read again.
    lists: list[list[Any]] | None = Field(default=None, sa_type=JsonText)
    list_problem: str | None = None  # why an edit to one of those lists could not be applied


class StoredMethod(SQLModel, table=True):
    __tablename__ = "method"
    id: int = Field(primary_key=True)
    name: str = Field(unique=True)
    label: str | None = None
    position: int | None = None  # in the study file
    config: dict[str, Any] = Field(default_factory=dict, sa_type=JsonText)


class StoredCell(SQLModel, table=True):
    __tablename__ = "cell"
    __table_args__ = (UniqueConstraint("dataset_id", "setting", "method_id"),)
    id: int = Field(primary_key=True)
    dataset_id: int = Field(foreign_key="dataset.id")
    setting: str
    method_id: int = Field(foreign_key="method.id")
    config: dict[str, Any] = Field(default_factory=dict, sa_type=JsonText)
    removed: float | None = None  # when it left the tables; its history stays


class Run(SQLModel):
    """One set of predictions with one placement, as a value that compares by its fields and outlives a session."""

    model_config = {"extra": "forbid"}

    id: int = Field(primary_key=True)  # 0 until it is stored
    folders: tuple[str, ...] = Field(sa_type=JsonText)  # the run's own, then its top-ups; empty for the GT ceiling
    placement: str
    placed_by: str | None = None
    note: str | None = None
    alpha: str | None = None  # of predicted images: straight or premultiplied
    split: str | None = None  # that predicted images show, since photos of every split share their names
    driver: str | None = None  # what generated it
    created: float
    placement_stated: bool = True  # False where `none` is merely the default
    replaced: tuple[str, ...] = Field(default=(), sa_type=JsonText)  # objects that an accepted partial rerun overwrote
    accepted_recipe: str | None = None  # JSON: another recipe than `driver`, under which the meshes may stand

    def but(self, **changes: Any) -> Self:
        """Copy the run, with other values for some fields."""
        return type(self)(**self.model_dump() | changes)

    @property
    def pred_is_gt(self) -> bool:
        return not self.folders

    @property
    def treatment(self) -> tuple[str | None, ...]:
        """How its files are read and placed. Changing any of it starts another run."""
        return self.placement, self.placed_by, self.alpha, self.split

    @property
    def awaits_placement(self) -> bool:
        """Tell whether nobody has said that the predictions are in the GT's frame, or how to bring them there."""
        return not self.placement_stated and self.placement == "none" and not self.pred_is_gt

    @property
    def premultiplied(self) -> bool:
        return self.alpha == "premultiplied"


class StoredRun(Run, table=True):
    """A cell is its latest run; the earlier ones are history."""

    __tablename__ = "run"
    cell_id: int = Field(foreign_key="cell.id", index=True)


class StoredProtocol(SQLModel, table=True):
    __tablename__ = "protocol"
    __table_args__ = (UniqueConstraint("name", "settings", "revision"),)
    id: int = Field(primary_key=True)
    name: str
    settings: list[str] = Field(sa_type=JsonText)
    revision: int
    definition: str | None  # as in `dataset`
    signature: str
    standing: bool  # any worker takes its jobs, without being given its overrides


class StoredUserMetric(SQLModel, table=True):
    """A metric that a study file defined. A dataset scores it if its overrides name it."""

    __tablename__ = "user_metric"
    id: int = Field(primary_key=True)
    name: str = Field(unique=True)
    computed_on: str  # images or surfaces
    better: str  # lower or higher
    function: str
    sha256: str  # of the function's file, when it was last seen
    path: str | None  # NULL for a row that came by a merge, so that its code never runs
    updated: float
