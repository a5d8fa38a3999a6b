"""Arrays that are slow to make and are needed again for every method, kept on disk between runs.

An entry is one file that appears whole and carries a checksum. So workers share the folder with no lock, and an entry
that is missing, damaged or cannot be written only costs time. Helper processes use this, so it must not load torch.
"""

import json
import math
import os
import re
import shutil
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import lz4.block
import numpy as np
from numpy.typing import NDArray

from forgebench.errors import InputError, WriteFailed
from forgebench.formats.hashing import sha256_bytes
from forgebench.formats.outputs import write_whole

_DEFAULT_GB = 4
# Each of these folders keeps within its own part of the limit, so that no write has to look at every entry.
_SHARDS = 256
_BLOCK_BYTES = 4096
_LEFT_FREE_BYTES = 1 << 30
_OUR_FILES = re.compile(r"[0-9a-f]{64}\.lz4|\.forge-[0-9a-f]+\.partial")


class CacheEntry(NamedTuple):
    array: NDArray
    facts: Sequence[bool] = ()


@dataclass(frozen=True)
class Cache:
    """A key is text that names everything an entry was made from, apart from the `version` of the code."""

    folder: Path
    limit: int  # in bytes
    version: str

    @staticmethod
    def named(name: str, share: float, version: str) -> "Cache":
        """Give a folder of the user's cache, which may take this share of its limit."""
        from platformdirs import user_cache_path

        root = Path(os.environ.get("FORGE_CACHE") or user_cache_path("forgebench", appauthor=False))
        return Cache(root.expanduser().absolute() / name, int(share * _limit_gb() * 2**30), version)

    def get(self, key: str) -> CacheEntry | None:
        if not self.limit:
            return None
        path = self._path(key)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        body = memoryview(content)[4:]
        if content[:4] != _checksum(path, body):
            return None
        with suppress(OSError):
            os.utime(path)  # The entries that have gone unused for longest are dropped first.
        end = content.index(b"\n", 4)
        dtype, shape, facts = json.loads(content[4:end])
        values = lz4.block.decompress(body[end - 3 :], return_bytearray=True)
        return CacheEntry(np.frombuffer(values, dtype).reshape(shape), facts)

    def put(self, key: str, entry: CacheEntry) -> None:
        if not self.limit:
            return
        path, array = self._path(key), np.ascontiguousarray(entry.array)
        header = json.dumps([array.dtype.str, array.shape, entry.facts]).encode() + b"\n"
        body = header + lz4.block.compress(array.data.cast("B"), mode="fast", acceleration=16)
        with suppress(OSError, WriteFailed):
            self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)  # The photos may be private.
            if self._make_room(path.parent, 4 + len(body)):
                write_whole(path, _checksum(path, body) + body)

    def _path(self, key: str) -> Path:
        name = sha256_bytes(f"{self.version}\n{key}".encode())
        return self.folder / name[:2] / f"{name}.lz4"

    def _make_room(self, shard: Path, size: int) -> bool:
        """Drop the shard's oldest entries until `size` more bytes fit, and say whether they do."""
        room = self.limit // _SHARDS - _on_disk(size)
        if room < 0 or shutil.disk_usage(self.folder.parent).free < _LEFT_FREE_BYTES:
            return False
        shard.mkdir(parents=True, exist_ok=True)
        with os.scandir(shard) as entries:
            files = [(entry.stat(), entry.path) for entry in entries if _OUR_FILES.fullmatch(entry.name)]
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            if (room := room - _on_disk(status.st_size)) < 0:
                Path(path).unlink(missing_ok=True)
        return True


def _limit_gb() -> float:
    text = os.environ.get("FORGE_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if 0 <= (limit := float(text)) < math.inf:
            return limit
    raise InputError(f"FORGE_CACHE_GB={text}: expected a number of gigabytes, or 0 for no cache")


def _checksum(path: Path, body: bytes | memoryview) -> bytes:
    """The name counts too, so that one entry's bytes are no use under another's name."""
    return zlib.crc32(body, zlib.crc32(path.name.encode())).to_bytes(4)


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK_BYTES
