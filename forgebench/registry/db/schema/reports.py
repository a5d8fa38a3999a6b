"""The tables of what is said about predictions, and not computed from them: failures, and time and memory."""

from sqlmodel import Field, SQLModel


class StoredFailure(SQLModel, table=True):
    """The method made nothing usable for an object. It holds until the run has another file for that object."""

    __tablename__ = "failure"
    run_id: int = Field(foreign_key="run.id", primary_key=True)
    object_id: int = Field(foreign_key="object.id", primary_key=True)
    reason: str
    unusable_sha256: str | None  # of the prediction that the run held then, if any


class StoredCost(SQLModel, table=True):
    """What one prediction took to make. It goes by the hash, so it follows a moved file and not an overwritten one."""

    __tablename__ = "cost"
    cell_id: int = Field(foreign_key="cell.id", primary_key=True)
    object_id: int = Field(foreign_key="object.id", primary_key=True)
    prediction_sha256: str = Field(primary_key=True)
    name: str = Field(primary_key=True)  # time, in seconds, or memory, in GiB
    value: float
    basis: str  # how it was measured
