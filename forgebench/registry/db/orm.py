"""SQLModel on a connection that is already open, so that models and bulk SQL share one transaction."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from sqlalchemy import Dialect, NullPool, String, TypeDecorator
from sqlalchemy.exc import StatementError
from sqlmodel import Session, SQLModel, create_engine, insert, select, update

Model = TypeVar("Model", bound=SQLModel)


class JsonText(TypeDecorator[Any]):
    """A text column that holds JSON. None is stored as NULL."""

    impl = String
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


class _LentConnection:
    """What SQLAlchemy gets of a connection: it may run statements, but only the owner ends a transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.cursor = db.cursor

    def _ignore(self, *_args: object, **_kwargs: object) -> None:
        return None

    commit = rollback = close = create_function = _ignore


# One engine serves every registry, so that each statement is compiled once in a process.
_lent: ContextVar[sqlite3.Connection] = ContextVar("lent")
_engine = create_engine("sqlite://", creator=lambda: _LentConnection(_lent.get()), poolclass=NullPool)


@contextmanager
def session(db: sqlite3.Connection) -> Iterator[Session]:
    """Open a session inside the caller's transaction. Its rows stay readable afterwards, and errors are sqlite3's."""
    lending = _lent.set(db)
    try:
        with Session(_engine) as opened:
            yield opened
            opened.flush()
    except StatementError as error:
        raise error.orig or error from None
    finally:
        _lent.reset(lending)


def find(db: sqlite3.Connection, model: type[Model], **key: Any) -> Model | None:
    with session(db) as opened:
        return opened.exec(select(model).filter_by(**key)).first()


def add(db: sqlite3.Connection, model: type[SQLModel], **values: Any) -> int:
    """Insert a row, and return its id. Columns that are left out take the model's defaults."""
    with session(db) as opened:
        return opened.connection().execute(insert(model).values(**values)).lastrowid


def change(db: sqlite3.Connection, model: type[SQLModel], row_id: int, **values: Any) -> None:
    with session(db) as opened:
        opened.connection().execute(update(model).filter_by(id=row_id).values(**values))


def save(db: sqlite3.Connection, model: type[SQLModel], key: dict[str, Any], **values: Any) -> int:
    """Give `values` to the row that matches `key`, which is inserted if there is none. Return its id."""
    row: Any = find(db, model, **key)
    if row is None:
        return add(db, model, **key, **values)
    if values:
        change(db, model, row.id, **values)
    return row.id
