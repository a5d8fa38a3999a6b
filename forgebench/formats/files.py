"""Access to users' files. Every failure to read one is an `InputError` that names it."""

import json
import os
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from forgebench.errors import InputError
from forgebench.formats import limits

PathLike: TypeAlias = str | os.PathLike[str]

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


@contextmanager
def naming(subject: PathLike) -> Iterator[None]:
    """Put `subject` in front of the cause of any `InputError` or `OSError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
    except OSError as error:
        raise InputError(f"{subject}: cannot be read ({error.strerror or error})") from None


def open_file(path: PathLike) -> BinaryIO:
    """Open a regular file of allowed size. Use it inside `naming`."""
    status = os.stat(path)  # noqa: PTH116 (building a Path costs more than either call)
    if not stat.S_ISREG(status.st_mode):
        raise InputError("is not a regular file")
    limits.within_limit(status.st_size, limits.FILE_BYTES, "bytes")
    return open(path, "rb")  # noqa: PTH123


def read_bytes(path: PathLike) -> bytes:
    with naming(path), open_file(path) as stream:
        return stream.read()


def read_text(path: PathLike) -> str:
    with naming(path):
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:
            raise InputError("is not UTF-8 text; save it as UTF-8")
        return text


def parse_json(text: str | bytes) -> Any:
    """Use it inside `naming`."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not valid JSON ({error})") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # JSON parsers keep the last of two equal keys, which would drop an object's views in silence.
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if entries.setdefault(key, value) is not value and entries[key] != value:
            raise InputError(f"has two different entries for {key!r}; keep one")
    return entries


def read_json(path: PathLike) -> Any:
    text = read_text(path)
    with naming(path):
        return parse_json(text)


def canonical(name: str) -> str:
    """macOS spells é in a file name as e and an accent, and editors as one character. Names are compared in NFC."""
    return unicodedata.normalize("NFC", name)


def list_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Those with one of the suffixes, in any case, sorted. A dangling link counts, and macOS's `._a.glb` does not."""
    with naming(folder), os.scandir(folder) as entries:
        names = [entry.name for entry in entries if not entry.name.startswith(".") and not entry.is_dir()]
    return [folder / name for name in sorted(names) if name.lower().endswith(suffixes)]
