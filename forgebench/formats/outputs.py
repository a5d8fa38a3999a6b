"""The one writer of files that users ask for. A file appears whole or not at all, and replaces only one of ours."""

import os
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from forgebench.errors import InputError, WriteFailed

# Put this in a comment or the metadata of a new kind of file, uncompressed, and the writer will know it again.
MARK = "Made by forgebench"
_SQLITE_HEADER_BYTES = 100
_SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")

# Says whether forgebench wrote an existing file. One that fails to parse the file may simply raise.
Recogniser: TypeAlias = Callable[[Path], bool]


def has_mark(path: Path) -> bool:
    return MARK.encode() in path.read_bytes()


@dataclass(frozen=True)
class OutputFile:
    """A place to write. `force` lets it replace a file that is not ours, but never a registry."""

    path: Path
    force: bool = False
    recognise: Recogniser = has_mark

    def check(self, content: bytes | None = None) -> None:
        """Raise unless the file may be written. Call it before long work; `write` checks again."""
        with _reporting(self.path):
            if self.path.is_dir():
                raise InputError(f"cannot write {self.path}: it is a folder")
            if _is_database(self.path.resolve()):
                raise InputError(f"{self.path} exists and belongs to a database, which is never replaced; name another")
            if self.force or _is_stream(self.path) or not self.path.exists():
                return
            size = self.path.stat().st_size
            unchanged = content is not None and size == len(content) and self.path.read_bytes() == content
            if size and not unchanged and not self.is_ours():
                raise InputError(
                    f"{self.path} exists, and is not as forgebench wrote it; write elsewhere, or add --force"
                )

    def is_ours(self) -> bool:
        try:
            return self.path.is_file() and not _is_database(self.path.resolve()) and self.recognise(self.path)
        except (InputError, OSError, ValueError, LookupError, TypeError, AttributeError):
            return False

    def write(self, content: str | bytes) -> None:
        write_together({self: content})

    def remove(self) -> None:
        """Delete the file if it is ours. `force` never deletes."""
        if self.is_ours():
            with _reporting(self.path):
                self.path.unlink(missing_ok=True)


def write_together(contents: Mapping[OutputFile, str | bytes]) -> None:
    """Write files that belong together, text as UTF-8. If one is refused or the disk fills, none is changed."""
    encoded = {file: data.encode() if isinstance(data, str) else data for file, data in contents.items()}
    for file, data in encoded.items():
        file.check(data)
    with ExitStack() as drafts:
        for file, data in encoded.items():
            drafts.enter_context(drafting(file.path)).write_bytes(data)


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yield a hidden file to fill, and rename it to `path` on success. It does not ask whose file `path` is."""
    with _reporting(path):
        if _is_stream(path):
            yield path
            return
        target = path.resolve()  # a link stays a link
        with suppress(FileExistsError):  # writing then reports the clearer "Not a directory"
            target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".forge-{secrets.token_hex(6)}.partial")
        try:
            yield draft
            with suppress(OSError):  # the file may be new, and some mounts have no modes
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            with suppress(OSError):
                draft.unlink()


def write_whole(path: Path, data: bytes) -> None:
    """Write a file that the caller knows it may replace."""
    with drafting(path) as draft:
        draft.write_bytes(data)


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteFailed(f"cannot write {path}: {error.strerror or error}") from None


def _is_stream(path: Path) -> bool:
    """Say whether it is a pipe or a device, such as /dev/stdout, which a rename would destroy."""
    return path.exists() and (not path.is_file() or os.fspath(path.parent) in ("/dev", "/dev/fd"))


def _is_database(path: Path) -> bool:
    """Ask SQLite. Opening and closing the file ourselves would drop this process's locks on it."""
    stem, dash, ending = path.name.rpartition("-")
    if stem and dash + ending in _SQLITE_COMPANIONS and _is_database(path.with_name(stem)):
        return True
    if not path.is_file() or path.stat().st_size < _SQLITE_HEADER_BYTES:
        return False
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
            db.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode != sqlite3.SQLITE_NOTADB
    return True
