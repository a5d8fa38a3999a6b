"""An export's folder, and the MANIFEST.sha256 that lists its files as `sha256sum` does."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from forgebench.formats.files import read_text
from forgebench.formats.hashing import sha256_bytes, sha256_file
from forgebench.formats.outputs import OutputFile, has_mark, write_together

MANIFEST = "MANIFEST.sha256"
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|%(?=[0-9A-Fa-f]{2})|^\.|[. ]$')


def file_name(name: str) -> str:
    """Escape, as a URL does, what some file system or `sha256sum` would not take as part of one name."""
    return _UNSAFE.sub(lambda match: quote(match[0], safe="").replace(".", "%2E"), name)


class ExportFolder:
    """A file that an earlier manifest lists, with the hash that it still has, may be replaced or deleted."""

    def __init__(self, root: Path, force: bool) -> None:
        self.root, self._force = root, force
        self._manifest = OutputFile(root / MANIFEST, force, _is_own_manifest)
        self._manifest.check()
        self._earlier = _read(self._manifest.path) if self._manifest.is_ours() else {}
        self.written: dict[Path, str] = {}

    def file(self, path: Path) -> OutputFile:
        return OutputFile(path, self._force, has_mark)

    def write(self, contents: Mapping[OutputFile, str | bytes]) -> None:
        """Write the files together. Several threads may call it."""
        encoded = {file: data.encode() if isinstance(data, str) else data for file, data in contents.items()}
        write_together({self._or_listed(file): data for file, data in encoded.items()})
        self.written |= {file.path: sha256_bytes(data) for file, data in encoded.items()}

    def is_unchanged(self, path: Path) -> bool:
        """Say whether this export wrote the same bytes as the last one."""
        return path in self.written and self.written[path] == self._earlier.get(path)

    def finish(self, is_outdated: Callable[[Path], bool]) -> list[Path]:
        """Write the manifest. An earlier file that was not written again is listed, or deleted and returned."""
        listed, deleted = dict(self.written), []
        for path in self._earlier.keys() - listed.keys():
            if is_outdated(path):
                existed = path.exists()
                OutputFile(path, recognise=self._is_listed).remove()
                if existed and not path.exists():
                    deleted.append(path)
                with suppress(OSError):  # It stops at the first folder that is not empty.
                    for folder in path.relative_to(self.root).parents[:-1]:
                        (self.root / folder).rmdir()
            elif path.is_file():
                listed[path] = self._earlier[path]
        lines = [f"{listed[path]}  {path.relative_to(self.root).as_posix()}\n" for path in sorted(listed)]
        self._manifest.write("".join(lines))
        return sorted(deleted)

    def _is_listed(self, path: Path) -> bool:
        return path in self._earlier and self._earlier[path] == sha256_file(path)

    def _or_listed(self, file: OutputFile) -> OutputFile:
        return replace(file, recognise=lambda path: self._is_listed(path) or file.recognise(path))


def _read(manifest: Path) -> dict[Path, str]:
    hashes = {}
    for line in read_text(manifest).rstrip("\n").split("\n"):
        match = re.fullmatch(r"([0-9a-f]{64})  ([^/].*)", line)
        if not match or ".." in PurePosixPath(match[2]).parts:
            raise ValueError(line)
        hashes[manifest.parent / match[2]] = match[1]
    return hashes


def _is_own_manifest(path: Path) -> bool:
    """Tell ours from one that a user made of the same folder, whose other files are not ours to delete."""
    listed = _read(path)
    ours = re.compile(
        r"[^/]+\.lock\.json|([^/]+/){0,4}((summary|results|placements)\.json|results\.csv|meshes/[^/]+|renders/.+\.png)"
    )
    if not all(ours.fullmatch(each.relative_to(path.parent).as_posix()) for each in listed):
        return False
    marked = (each for each in listed if each.name.endswith((".lock.json", "placements.json")) and each.is_file())
    return any(map(has_mark, marked))
