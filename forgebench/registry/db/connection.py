"""Opening the SQLite file, and the transactions that everything else runs in."""

import json
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

from forgebench import migrations
from forgebench.errors import InputError, WorkerStopped, WriteFailed
from forgebench.formats.outputs import OutputFile, drafting
from forgebench.registry.db import home, hosts
from forgebench.registry.db.snapshot import copy_without_locks

Db: TypeAlias = sqlite3.Connection
Mode: TypeAlias = Literal["read", "write", "create"]

# SQLite waits this long at a time, and Python sees Ctrl-C only in between.
_WAIT_SECONDS = 0.25
_CACHE_KIB = 65_536

# One parameter holds any number of values: `WHERE id {IN_LIST}` with `as_list(ids)`.
IN_LIST = "IN (SELECT value FROM json_each(?))"


def as_list(values: Iterable[Any]) -> str:
    return json.dumps(list(values))


def insert(db: Db, table: str, **values: Any) -> int:
    """Insert one row and return its id."""
    marks = ", ".join("?" * len(values))
    query = f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})"
    cursor = db.execute(query, tuple(values.values()))
    return cursor.lastrowid or 0


def put(db: Db, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert rows that have the same columns, each in place of any row with its key."""
    if rows:
        db.executemany(f"REPLACE INTO {table} ({', '.join(rows[0])}) VALUES (:{', :'.join(rows[0])})", rows)


def find_or_insert(db: Db, table: str, key: dict[str, Any], **values: Any) -> int:
    """The id of the row that matches `key`, inserted with `values` if there is none."""
    matches = " AND ".join(f"{column} IS ?" for column in key)
    row = db.execute(f"SELECT id FROM {table} WHERE {matches}", tuple(key.values())).fetchone()
    return row[0] if row else insert(db, table, **key, **values)


def update(db: Db, table: str, row_id: int, **values: Any) -> None:
    assignments = ", ".join(f"{column} = ?" for column in values)
    db.execute(f"UPDATE {table} SET {assignments} WHERE id = ?", (*values.values(), row_id))


def busy_message(path: Path) -> str:
    return f"waiting for {path}: another process is writing to it (one stopped by Ctrl-Z needs `fg`). Nothing is lost."


class Registry:
    """An open registry. Threads may share it; each process opens its own, with `open_registry`."""

    def __init__(self, path: Path, mode: Mode, on_busy: Callable[[float], None] | None, follows_moves: bool) -> None:
        self.path, self.mode, self._follows_moves = path, mode, follows_moves
        self._on_busy = on_busy or self._say_busy
        self._lock = threading.RLock()
        self._locks_trusted = hosts.locks_reach_other_hosts(path)
        self._mark: Path | None = None
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._private = True  # `_db` is not the file
        self._inode: int | None = None  # of the file that `_db` opened

    def __enter__(self) -> "Registry":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._db.close()
            if self._mark:
                self._mark.unlink(missing_ok=True)

    def reading(self) -> AbstractContextManager[Db]:
        """One consistent view of the registry. Writers wait for it, so keep it short."""
        return self._transaction(self._begin_reading)

    def writing(self) -> AbstractContextManager[Db]:
        """All or nothing. A reader that may not write, or would have to wait, goes on in a private copy."""
        return self._transaction(self._begin_writing)

    def catch_up(self) -> None:
        """Leave any private copy, and see the file as it is now."""
        with self._lock, self._explained():
            if not self._private and not (self.mode == "read" and self._was_replaced()):
                return
            if self.mode == "read" and not self._locks_trusted:
                self._use_copy(partial(copy_without_locks, self.path))
            else:
                self._use(_connect(f"{self.path.as_uri()}?mode={'rwc' if self.mode == 'create' else 'rw'}"), False)
                self._inode = self.path.stat().st_ino
            self._migrate()
            if self._follows_moves:
                self._follow_move()

    def copy_into(self, target: Db) -> None:
        with self.reading() as db:
            db.backup(target)

    def backup(self, target: Path | None = None, force: bool = False) -> Path:
        """Write a consistent copy, whatever other processes are doing. An earlier backup is never replaced."""
        target = target or self._unused_name(time.strftime("%Y%m%d-%H%M%S"))
        OutputFile(target, force, lambda _: False).check()
        try:
            with drafting(target) as draft, closing(sqlite3.connect(draft)) as copy:
                self.copy_into(copy)
        except sqlite3.OperationalError as error:
            raise WriteFailed(f"cannot write {target}: {error}") from error
        return target

    def _was_replaced(self) -> bool:
        """As rsync and `mv` do. SQLite would go on reading the old file."""
        try:
            return self.path.stat().st_ino != self._inode
        except OSError:
            return True

    def _unused_name(self, label: str) -> Path:
        target, number = self.path.with_name(f"{self.path.stem}.{label}.db"), 1
        while target.exists():
            number += 1
            target = target.with_name(f"{self.path.stem}.{label}-{number}.db")
        return target

    @contextmanager
    def _transaction(self, begin: Callable[[], None]) -> Iterator[Db]:
        with self._lock, self._explained():
            if self._db.in_transaction:
                yield self._db
                return
            try:
                self._patiently(begin)
                yield self._db
                self._patiently(self._db.commit)
            finally:
                self._db.rollback()

    def _begin_reading(self) -> None:
        self._db.rollback()
        self._db.execute("BEGIN")
        self._db.execute("SELECT count(*) FROM sqlite_master").fetchall()  # takes the shared lock

    def _begin_writing(self) -> None:
        try:
            if not self._private:
                hosts.refuse_if_another_host_writes(self.path)
            self._db.execute("BEGIN IMMEDIATE")
            if self.mode == "read":
                # A read-only file or folder shows itself only at the first write.
                self._db.execute("PRAGMA user_version = 0")
        except (sqlite3.OperationalError, InputError):
            if self.mode != "read":
                raise
            self._db.rollback()
            self._use_copy(self.copy_into)
            self._db.execute("BEGIN IMMEDIATE")

    def _patiently(self, action: Callable[[], None]) -> None:
        start = reported = time.monotonic()
        while True:
            try:
                return action()
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
            time.sleep(0.01)
            if time.monotonic() - reported >= 1:
                reported = time.monotonic()
                self._on_busy(reported - start)

    def _say_busy(self, waited: float) -> None:
        if 2 <= waited % 60 < 3.3:
            print(busy_message(self.path), file=sys.stderr, flush=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError as error:
            raise InputError(f"{error.object!r} is not UTF-8, so it cannot be stored; rename or retype it") from error
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise WorkerStopped(f"{self.path}: {error}; free some space or check the disk, then repeat") from error
            if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
                raise InputError(
                    f"{self.path}: {error}; check its permissions and its folder's, or use --db"
                ) from error
            if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise InputError(f"{self.path}: {error}; name a registry, or a backup of one, with --db") from error
            raise

    def _use(self, db: Db, private: bool) -> None:
        self._db.close()
        self._db, self._private = db, private

    def _use_copy(self, fill: Callable[[Db], None]) -> None:
        copy = _connect(":memory:")
        fill(copy)
        self._use(copy, True)

    def _revision(self) -> str | None:
        with self.reading() as db:
            db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")  # set here, since it needs the shared lock
            tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
            if not tables and self.mode == "create":
                return None
            ours = {"alembic_version", "object_view"} <= tables
            (revision,) = db.execute("SELECT max(version_num) FROM alembic_version").fetchone() if ours else (None,)
        if revision is None:
            raise InputError(f"{self.path} is not a forgebench registry; name one with --db")
        if revision not in migrations.revisions():
            raise InputError(
                f"{self.path} was written by a newer forgebench (schema {revision}; this one reads up to "
                f"{migrations.revisions()[-1]}). Upgrade forgebench to open it."
            )
        return revision

    def _migrate(self) -> None:
        head = migrations.revisions()[-1]
        if self._revision() == head:
            return
        if self.mode == "read" and not self._private:
            self._use_copy(self.copy_into)
        if not self._private and (old := self._revision()):
            saved = self.backup(self._unused_name(f"schema-{old}"))
            print(f"upgrading {self.path}; the old version is kept as {saved}", file=sys.stderr)
        # Rebuilding a table would fire cascading deletes. The pragma has no effect inside a transaction.
        self._db.execute("PRAGMA foreign_keys = OFF")
        with self.writing() as db:
            migrations.upgrade(db)
        self._db.execute("PRAGMA foreign_keys = ON")

    def _follow_move(self) -> None:
        with self.reading() as db:
            if not home.find_move(db, self.path, self.mode != "read"):
                return
            is_in_use = db.execute("SELECT 1 FROM worker WHERE lease_ends > ?", (time.time(),)).fetchone()
        # Workers on another host may know this very folder by another path, and a reader must not disturb them.
        if is_in_use and self.mode == "read" and not self._private:
            self._use_copy(self.copy_into)
        with self.writing() as db:
            if move := home.find_move(db, self.path, self.mode != "read"):
                home.follow(db, move)

    def _open(self) -> None:
        unlocked = self.mode != "read" and not self._locks_trusted
        if unlocked:
            self._mark = hosts.mark_writer(self.path, id(self))
        if self.mode != "read":
            hosts.refuse_if_another_host_writes(self.path)
        self.catch_up()
        if unlocked:
            # A host whose own mount is sound leaves no mark, but its workers hold leases.
            with self.reading() as db:
                query = "SELECT host FROM worker WHERE host != ? AND lease_ends > ?"
                if other := db.execute(query, (hosts.Process.current().host, time.time())).fetchone():
                    raise hosts.second_host_error(self.path, other[0])


def open_registry(
    path: Path | str, mode: Mode = "read", on_busy: Callable[[float], None] | None = None, follows_moves: bool = True
) -> Registry:
    """Only `create` makes a file. `on_busy(seconds_waited)` is called about once a second while others hold it.

    With `follows_moves`, the paths that lie beside the registry are brought up to date if its folder has changed.
    """
    path = Path(path).expanduser().resolve()
    if mode != "create" and not path.is_file():
        raise InputError(f"no registry at {path}; `forge eval` or `forge add dataset` starts one, and --db names one")
    registry = Registry(path, mode, on_busy, follows_moves)
    try:
        if mode == "create":
            path.parent.mkdir(parents=True, exist_ok=True)
        registry._open()
    except OSError as error:
        registry.close()
        raise InputError(f"cannot open the registry {path}: {error.strerror}; name another with --db") from error
    except BaseException:
        registry.close()
        raise
    return registry


def _connect(uri: str) -> Db:
    # isolation_level=None: the driver's own implicit transactions leave DDL out, so every BEGIN is ours.
    db = sqlite3.connect(uri, uri=True, timeout=_WAIT_SECONDS, isolation_level=None, check_same_thread=False)
    db.execute("PRAGMA foreign_keys = ON")
    return db
