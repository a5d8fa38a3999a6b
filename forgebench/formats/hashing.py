"""Files are known by the sha256 of their bytes."""

import hashlib
from collections.abc import Sequence

from forgebench.formats.files import PathLike, naming, open_file


def sha256_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def sha256_file(path: PathLike) -> str:
    with naming(path), open_file(path) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]


def bundle_sha256(hashes: Sequence[str]) -> str:
    """One hash for a file and its side files, in order. A lone file keeps the hash that `sha256sum` prints."""
    return hashes[0] if len(hashes) == 1 else sha256_bytes("\n".join(hashes).encode())
