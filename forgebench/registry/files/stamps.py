"""Knowing a file's hash without reading it again: a stamp of its size, times and inode stands for its bytes."""

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from forgebench.errors import InputError
from forgebench.formats import hashing
from forgebench.formats.files import open_file
from forgebench.formats.mesh.kinds import kind_of
from forgebench.formats.mesh.read import mesh_files
from forgebench.registry.db.connection import IN_LIST, Db, as_list

Item = TypeVar("Item")
Result = TypeVar("Result")

# File times advance in ticks: a few ms on most file systems, and up to 2 s on those that store whole seconds.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_CHUNK = 500
# Work moves to threads once it has fallen this far behind its pace.
_SLACK_SECONDS = 0.1
# A local disk needs a few µs for one `stat`, and a file server needs hundreds.
_STAT_PACE = 50e-6
_SELF_CONTAINED = (".glb", ".stl")


class FileRecord(NamedTuple):
    path: str
    kind: str  # plain, or what a 3D file holds: mesh, splats, points or oriented_points
    sha256: str | None = None
    stamp: str = ""
    side_files: str | None = None  # JSON


def in_threads(function: Callable[[Item], Result], items: Sequence[Item], pace: float = 0.001) -> list[Result]:
    """Map over the items, in threads once they prove slower than `pace` seconds each.

    Large files and file servers leave the GIL free, but threads only slow down work on small local files.
    """
    results: list[Result] = []
    deadline = time.monotonic() + _SLACK_SECONDS
    while len(results) < len(items) and (now := time.monotonic()) < deadline:
        deadline = min(deadline, now + _SLACK_SECONDS) + pace
        results.append(function(items[len(results)]))
    pool = ThreadPoolExecutor(min(16, 2 * (os.cpu_count() or 1)))
    try:
        return results + list(pool.map(function, items[len(results) :]))
    finally:
        pool.shutdown(cancel_futures=True)


def stamp_of(path: str | Path) -> str | None:
    """The change time moves on every write, and no copying tool can set it back."""
    try:
        status = os.stat(path)  # noqa: PTH116 (building a Path would cost more than the call)
    except OSError:
        return None
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ino}:{status.st_ctime_ns}"


def written_at(stamp: str) -> float:
    """In Unix seconds; 0 for a file that was never read."""
    return max(int(each.rpartition(":")[2] or 0) for each in stamp.split("|")) / 1e9


def modified_at(stamp: str) -> int:
    """Give a file's own date in Unix nanoseconds. Unlike `written_at`, it survives a move and a change of mode."""
    return int(stamp.split(":")[1]) if ":" in stamp.partition("|")[0] else 0


def overwrites(stamp: str, earlier: str) -> bool:
    """Whether these are stamps of one file, and not of two machines' files at the same path."""
    return stamp.split(":")[2:3] == earlier.split(":")[2:3] and written_at(stamp) > written_at(earlier)


def looks_changed(path: str, stamp: str, side_files: str | None) -> bool:
    """A file that is merely absent has not changed."""
    now = stamp_of(path)
    return now is not None and _differs(now, stamp, side_files)


def _differs(now: str, stamp: str, side_files: str | None) -> bool:
    if side_files is None:
        return now != stamp
    stamps = [now, *map(stamp_of, json.loads(side_files))]
    return not stamp or any(new not in (None, old) for new, old in zip(stamps, stamp.split("|"), strict=True))


class FileChanges(NamedTuple):
    changed: set[str]
    absent: set[str]


def look_at(files: Sequence[tuple[str, str, str | None]]) -> FileChanges:
    """Find the files that were written to and those that are absent, given the path, stamp and side files of each."""

    def among(some: Sequence[tuple[str, str, str | None]]) -> list[tuple[str, str | None]]:
        return [
            (path, now)
            for path, stamp, side_files in some
            if (now := stamp_of(path)) is None or _differs(now, stamp, side_files)
        ]

    chunks = [files[start : start + _CHUNK] for start in range(0, len(files), _CHUNK)]
    found = [each for chunk in in_threads(among, chunks, _CHUNK * _STAT_PACE) for each in chunk]
    return FileChanges({path for path, now in found if now}, {path for path, now in found if not now})


def has_only_grown(old: FileRecord) -> bool:
    """Tell whether a file and its side files still begin with the bytes that were hashed."""
    paths, hashes = [old.path, *json.loads(old.side_files or "[]")], []
    try:
        sizes = [int(stamp.partition(":")[0]) for stamp in old.stamp.split("|")]
        for path, size in zip(paths, sizes, strict=True):
            with open_file(path) as stream:
                hashes.append(hashing.sha256_bytes(stream.read(size)))
    except (OSError, InputError, ValueError):
        return False
    return hashing.bundle_sha256(hashes) == old.sha256


def known_files(db: Db, dataset_id: int, paths: Iterable[str]) -> dict[str, FileRecord]:
    query = f"SELECT path, kind, sha256, stamp, side_files FROM file WHERE dataset_id = ? AND path {IN_LIST}"
    return {row[0]: FileRecord(*row) for row in db.execute(query, (dataset_id, as_list(paths)))}


def examine(kinds: Mapping[str, str], known: Mapping[str, FileRecord]) -> dict[str, FileRecord]:
    """A record for each path, of kind `mesh` or `plain`. Only new and changed files are read."""
    records = {path: known.get(path) or FileRecord(path, kind) for path, kind in kinds.items()}
    due = [record for record in records.values() if is_due(record)]
    return records | {record.path: record for record in in_threads(_read, due)}


def store_files(db: Db, dataset_id: int, records: Mapping[str, FileRecord]) -> dict[str, int]:
    """Each path's id."""
    known = known_files(db, dataset_id, records)
    db.executemany(
        """INSERT INTO file (dataset_id, path, kind, sha256, stamp, side_files) VALUES (?, ?, ?, ?, ?, ?)
           ON CONFLICT (dataset_id, path) DO UPDATE SET kind = excluded.kind, sha256 = excluded.sha256,
               stamp = excluded.stamp, side_files = excluded.side_files""",
        [(dataset_id, *record) for path, record in records.items() if known.get(path) != record],
    )
    query = f"SELECT path, id FROM file WHERE dataset_id = ? AND path {IN_LIST}"
    return dict(db.execute(query, (dataset_id, as_list(records))))


def gained_side_files(record: FileRecord) -> bool:
    """A material or texture that arrives after its mesh changes no stamp."""
    if record.kind != "mesh" or record.path.lower().endswith(_SELF_CONTAINED):
        return False
    return not set(map(str, mesh_files(record.path)[1:])) <= set(json.loads(record.side_files or "[]"))


def is_due(record: FileRecord) -> bool:
    return looks_changed(record.path, record.stamp, record.side_files) or gained_side_files(record)


def _read(record: FileRecord) -> FileRecord:
    path = Path(record.path)
    # Stamps are taken before the bytes are read, so that a write in between shows at the next look.
    stamps = [_settled_stamp(path)]
    side_files = [] if record.kind == "plain" else mesh_files(path)[1:]
    stamps += map(_settled_stamp, side_files)
    try:
        sha256 = hashing.bundle_sha256([hashing.sha256_file(file) for file in [path, *side_files]])
        kind = record.kind if record.kind == "plain" else kind_of(path)
    except InputError:
        # Without permission to read, nothing says that the file has changed, unless its size or date does.
        same = record.stamp.split(":")[:2] == stamps[0].split(":")[:2]
        return record if same or not stamps[0] else FileRecord(record.path, record.kind)
    return FileRecord(
        record.path, kind, sha256, "|".join(stamps), as_list(map(str, side_files)) if side_files else None
    )


def _settled_stamp(path: Path) -> str:
    """Waits out the tick in which the file was last written, since a second write in it would keep the stamp."""
    stamp = stamp_of(path)
    if stamp is None:
        return ""
    changed = int(stamp.rpartition(":")[2])
    tick = _TICK_NS if changed % 1_000_000_000 else _COARSE_TICK_NS
    if 0 <= (age := time.time_ns() - changed) < tick:
        time.sleep((tick - age) / 1e9)
    return stamp
