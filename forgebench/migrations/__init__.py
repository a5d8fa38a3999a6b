"""Alembic revisions. This module is light to import, so that opening an up-to-date registry never loads Alembic."""

import sqlite3
from pathlib import Path

from forgebench.errors import ForgeError

SCRIPTS = Path(__file__).parent


def revisions() -> list[str]:
    """Oldest first. Each file under versions/ is named after its revision, as in `0001_registry.py`."""
    return sorted(script.name.partition("_")[0] for script in SCRIPTS.glob("versions/[0-9]*.py"))


def upgrade(db: sqlite3.Connection) -> None:
    """Apply every due revision inside the transaction that the caller holds, with foreign keys off."""
    from alembic import command
    from alembic.config import Config
    from sqlalchemy import StaticPool, create_engine

    engine = create_engine("sqlite://", creator=lambda: db, poolclass=StaticPool)
    # The caller alone ends the transaction and closes the connection.
    for ending in ("do_commit", "do_rollback", "do_close"):
        setattr(engine.dialect, ending, lambda _connection: None)
    # Otherwise SQLite refuses the renaming step of a table's rebuild, for as long as a view names that table.
    db.execute("PRAGMA legacy_alter_table = ON")
    config = Config()
    config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
    with engine.connect() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
    if broken := db.execute("PRAGMA foreign_key_check").fetchone():
        raise ForgeError(f"upgrading the registry would break table {broken[0]}, so nothing was changed")
