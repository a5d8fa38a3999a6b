"""Paths that lie beside the registry follow it when their folder is renamed or copied.

Rows hold absolute paths, and the `home` table holds the folder that the registry was in when they were written.
"""

import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forgebench.formats.dataset.patterns import root_of

_JSON_COLUMNS = (
    ("dataset", "sources"),
    ("dataset", "lists"),
    ("run", "folders"),
    ("run", "driver"),
    ("run", "accepted_recipe"),
    ("method", "config"),
    ("cell", "config"),
)


def as_given(path: Path | str, home: Path) -> str:
    """Make a path absolute, and keep its links, so that pointing one elsewhere is noticed."""
    parts = Path(path).expanduser().absolute().parts
    # Only the file system knows where `..` leads from a link.
    cut = max((index + 1 for index, part in enumerate(parts) if part == ".."), default=1)
    whole = Path(*parts[:cut]).resolve().joinpath(*parts[cut:])
    alias = next((parent for parent in reversed(whole.parents) if parent.resolve() == home), None)
    return str(home / whole.relative_to(alias) if alias else whole)


@dataclass(frozen=True)
class Move:
    old: Path
    new: Path
    roots: Mapping[str, bool]  # whether each registered folder or file has come along
    home: Path  # the registry's folder, which is `new` or lies below it

    def path(self, text: str) -> str:
        """Give the path's new place, going by the nearest registered folder above it."""
        root = text
        while root and root not in self.roots:
            root = root.rpartition("/")[0]
        return self.carried(text) if self.roots.get(root) else text

    def carried(self, text: str) -> str:
        """Move a path from below `old` to below `new`, whether or not its folder has come along."""
        return str(self.new / Path(text).relative_to(self.old)) if Path(text).is_relative_to(self.old) else text

    def data(self, value: Any) -> Any:
        """Move every path within a JSON value."""
        if isinstance(value, dict):
            return {key: self.data(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.data(item) for item in value]
        return self.path(value) if isinstance(value, str) else value


def find_move(db: sqlite3.Connection, registry_file: Path, writing: bool) -> Move | None:
    """Find what has come along with the registry. A reader with no data beside it has nothing to change."""
    home, row = registry_file.parent, db.execute("SELECT folder FROM home").fetchone()
    old = Path(row[0]) if row else _former_home(db, registry_file)
    if old == home:
        return Move(home, home, {}, home) if writing and not row else None
    texts = {text for _, _, _, value in _json_values(db) for text in _texts(value)}
    texts |= {path for (path,) in db.execute("SELECT path FROM user_metric WHERE path IS NOT NULL")}
    roots = {root_of(text) for text in texts if Path(text).is_relative_to(old)}
    # A registry in a subfolder, such as results/, has moved with its project if all of the project's data has too.
    old_top, new_top = _renamed_folders(old, home)
    wider = {root_of(text) for text in texts if Path(text).is_relative_to(old_top)}
    came = {root for root in wider if os.path.exists(new_top / root.relative_to(old_top))}  # noqa: PTH110
    if came - roots - {old_top} and not any(map(os.path.exists, wider - came)):
        return Move(old_top, new_top, {str(root): root in came or root in roots for root in wider}, home)
    arrived = {root for root in roots if os.path.exists(home / root.relative_to(old))}  # noqa: PTH110 (never raises)
    if arrived == {old} and os.path.exists(old):  # noqa: PTH110
        arrived = set()  # The registry's own folder exists wherever it goes, and shows nothing.
    if not (writing or arrived):
        return None
    # A registry that was moved alone goes on watching the data where it lies.
    along = {str(root): root in arrived or not os.path.exists(root) for root in roots}  # noqa: PTH110
    return Move(old, home, along, home)


def _renamed_folders(old: Path, new: Path) -> tuple[Path, Path]:
    """Drop the last parts that two paths share: from `a/results` and `b/results`, give `a` and `b`."""
    while old.name == new.name != "":
        old, new = old.parent, new.parent
    return old, new


def follow(db: sqlite3.Connection, move: Move) -> None:
    """Rewrite the stored paths, and record the registry's new folder."""
    for table, column, row_id, value in list(_json_values(db)):
        if (moved := move.data(value)) != value:
            db.execute(f"UPDATE {table} SET {column} = ? WHERE id = ?", (json.dumps(moved), row_id))
    for row_id, path in db.execute("SELECT id, path FROM user_metric WHERE path IS NOT NULL").fetchall():
        db.execute("UPDATE user_metric SET path = ? WHERE id = ?", (move.path(path), row_id))
    files = db.execute("SELECT id, path, stamp, side_files FROM file").fetchall() if move.roots else []
    for row_id, path, stamp, side_files in files:
        if (moved := move.path(path)) != path:
            side_files = side_files and json.dumps(list(map(move.carried, json.loads(side_files))))
            # A copy's dates say nothing of when a mesh was made, so its stamp is forgotten.
            stamp = "" if _is_copy(moved, stamp) else stamp
            query = "UPDATE OR IGNORE file SET path = ?, stamp = ?, side_files = ? WHERE id = ?"
            db.execute(query, (moved, stamp, side_files, row_id))
    db.execute("DELETE FROM home")
    db.execute("INSERT INTO home VALUES (?)", (str(move.home),))


def _former_home(db: sqlite3.Connection, registry_file: Path) -> Path:
    """Work out where a registry of `0001`, which did not record it, lay when its paths were written.

    That is a folder above its files from which they lead to files of the same size or inode here. It must have lost
    them, or still hold the registry that this one is a copy of.
    """
    home = registry_file.parent
    query = """SELECT path, stamp FROM file WHERE id IN (
                   SELECT min(file_id) FROM artifact GROUP BY run_id UNION SELECT min(id) FROM file GROUP BY dataset_id
                   UNION SELECT max(file_id) FROM artifact GROUP BY run_id
                   UNION SELECT min(gt_id) FROM object GROUP BY dataset_id)"""
    votes: Counter[Path] = Counter()
    for text, stamp in db.execute(query):
        path, is_gone = Path(text), not os.path.exists(text)  # noqa: PTH110
        for folder in path.parents if path.is_absolute() else ():
            is_plausible = is_gone or folder == home or os.path.exists(folder / registry_file.name)  # noqa: PTH110
            if is_plausible and (status := _status(home / path.relative_to(folder))):
                votes[folder] += stamp.split(":")[0] == str(status.st_size) or _has_inode(stamp, status)
    return max(+votes, key=lambda folder: (votes[folder], folder == home), default=home)


def _json_values(db: sqlite3.Connection) -> Iterator[tuple[str, str, int, Any]]:
    for table, column in _JSON_COLUMNS:
        for row_id, text in db.execute(f"SELECT id, {column} FROM {table} WHERE json_valid({column})"):
            yield table, column, row_id, json.loads(text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _status(path: Path | str) -> os.stat_result | None:
    try:
        return Path(path).stat()
    except OSError:
        return None


def _has_inode(stamp: str, status: os.stat_result) -> bool:
    return stamp.split(":")[2:3] == [str(status.st_ino)]


def _is_copy(path: str, stamp: str) -> bool:
    return (status := _status(path)) is not None and not _has_inode(stamp, status)
