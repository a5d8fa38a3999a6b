"""Reading a registry that another host may be writing to, on a mount whose locks do not reach that host.

Only SQLite may open the file. Closing a descriptor of our own would drop every lock that this process holds on it
("How To Corrupt An SQLite Database File", section 2.2).
"""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from forgebench.errors import ForgeError

_PAUSE_SECONDS = 0.25
_PATIENCE_SECONDS = 30
# A half-written file can look damaged, so an error counts only when it comes this often.
_ERRORS_TO_BELIEVE = 3


def copy_without_locks(path: Path, target: sqlite3.Connection) -> None:
    """Copy the file into `target`, again and again until no write overlaps the copy."""
    if not path.stat().st_size:
        return  # SQLite would delete the journal of an empty file, which another host may be creating.
    deadline, errors = time.monotonic() + _PATIENCE_SECONDS, 0
    while True:
        try:
            if _copy_once(path, target):
                return
        except sqlite3.DatabaseError as error:
            errors += error.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK and not _is_mid_write(path)
            if errors == _ERRORS_TO_BELIEVE:
                raise
        if time.monotonic() > deadline:
            raise ForgeError(
                f"{path} has been mid-write for {_PATIENCE_SECONDS} s, on a mount whose locks cannot be trusted. "
                "If its writer was killed, `forge claim` on that host recovers it."
            )
        time.sleep(_PAUSE_SECONDS)


def _copy_once(path: Path, target: sqlite3.Connection) -> bool:
    """Copy the file, and say whether it stood still meanwhile. `data_version` follows the file's change counter."""
    with closing(_connect(path)) as source:
        before = source.execute("PRAGMA data_version").fetchall()
        if _is_mid_write(path):
            return False
        source.backup(target)
        if _is_mid_write(path):
            return False
        _connect(path).close()  # Opening a file makes an NFS client check its cached pages.
        return source.execute("PRAGMA data_version").fetchall() == before


def _connect(path: Path) -> sqlite3.Connection:
    # Another host's live journal looks abandoned from here. Read-only, SQLite reports it and cannot roll it back.
    return sqlite3.connect(f"{path.as_uri()}?mode=ro&nolock=1", uri=True)


def _is_mid_write(path: Path) -> bool:
    return Path(f"{path}-journal").exists()
