"""The tables behind holds, and the registry's own place."""

from sqlmodel import Field, SQLModel


class StoredHome(SQLModel, table=True):
    """The folder that the registry lay in when its paths were written."""

    __tablename__ = "home"
    folder: str = Field(primary_key=True)


class StoredHold(SQLModel, table=True):
    """A hold that cannot be worked out from other rows."""

    __tablename__ = "hold"
    run_id: int = Field(foreign_key="run.id", primary_key=True)
    cause: str = Field(primary_key=True)  # a HoldCause
    detail: str


class StoredEarlierFile(SQLModel, table=True):
    """A prediction as it was before it was deleted, or before a rerun began to overwrite its run."""

    __tablename__ = "earlier_file"
    run_id: int = Field(foreign_key="run.id", primary_key=True)
    object_id: int = Field(foreign_key="object.id", primary_key=True)
    tag: str = Field(primary_key=True)  # of a rendered image; empty for a 3D file
    sha256: str
    modified: int  # in Unix nanoseconds
    fate: str  # a Fate
