"""Which other files a mesh refers to. Nothing here decodes geometry, or imports NumPy."""

import os
import re
import struct
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO
from urllib.parse import unquote

from forgebench.errors import InputError
from forgebench.formats.files import canonical, parse_json, read_bytes
from forgebench.formats.mesh.obj.mtl import library_names, parse_mtl
from forgebench.formats.mesh.ply.header import read_header

# The first is where Google Scanned Objects and other Gazebo models keep the images that `meshes/model.mtl` names.
_TEXTURE_FOLDERS = ("../materials/textures", "textures", "../textures")
_MOST_LINKS = 40  # Linux follows no more.


class SideFiles:
    """The side files of one mesh, each read once, so that the bytes hashed are the bytes decoded."""

    def __init__(self, mesh: Path) -> None:
        self.mesh = mesh
        self._contents: dict[Path, bytes] = {}

    def read(self, path: Path) -> bytes:
        if path not in self._contents:
            self._contents[path] = read_bytes(path)
        return self._contents[path]

    def find(self, name: str, beside: Path | None = None) -> Path | None:
        """Look beside the file, and if it is a link, beside what it leads to."""
        return next(filter(None, (self._find_in(folder, name) for folder in _folders_of(beside or self.mesh))), None)

    @staticmethod
    def _find_in(folder: Path, name: str) -> Path | None:
        """Forgive what changes between machines: backslashes, case, Unicode form and an absolute path."""
        relative = name.replace("\\", "/")
        spellings = [name, relative, canonical(relative), unicodedata.normalize("NFD", relative)]
        if relative.startswith("/") or PureWindowsPath(name).drive:
            # A copied folder must use its own image, not the one left where it was exported.
            spellings.insert(0, relative := PureWindowsPath(name).name)
        exact = (folder / spelling for spelling in spellings if os.path.isfile(folder / spelling))  # noqa: PTH113
        return next(exact, None) or _ignoring_case(folder, relative)

    def find_uri(self, uri: str) -> Path | None:
        return None if uri.startswith("data:") else self.find(unquote(uri)) or self.find(uri)

    def find_libraries(self, line: str) -> list[Path] | None:
        """An mtllib line holds one name with spaces in it, or several names."""
        paths = [whole] if (whole := self.find(line)) else [self.find(name) for name in line.split()]
        return [path for path in paths if path] if all(paths) else None

    def find_image(self, name: str, library: Path | None = None) -> Path | None:
        """Look beside the material library, then beside the mesh, then in the usual folders for textures."""
        elsewhere = (self.find(f"{folder}/{PureWindowsPath(name).name}") for folder in _TEXTURE_FOLDERS)
        return (library and self.find(name, library)) or self.find(name) or next(filter(None, elsewhere), None)

    def listed(self, stream: BinaryIO) -> list[Path]:
        """Those that exist, each once, in the order in which the mesh names them."""
        suffix = self.mesh.suffix.lower()
        paths: list[Path | None] = []
        if suffix in (".glb", ".gltf"):
            paths = [self.find_uri(uri) for uri in _gltf_uris(read_gltf_json(stream))]
        elif suffix == ".ply":
            paths = [self.find_image(name) for name in read_header(stream).texture_files]
        elif suffix == ".obj":
            for line in library_names(stream.read()):
                for library in self.find_libraries(line) or []:
                    maps = [map for material in parse_mtl(self.read(library)).values() for map in material.maps]
                    paths += [library, *(self.find_image(map.name, library) for map in maps)]
        return list(dict.fromkeys(path for path in paths if path))


def _folders_of(path: Path) -> Iterator[Path]:
    """Give the folder of each link in a chain, since it may end in a cache of blobs, as Hugging Face's do."""
    for _ in range(_MOST_LINKS):
        yield path.parent
        if not path.is_symlink():
            return
        target = path.parent / path.readlink()
        path = target.parent.resolve() / target.name


def _ignoring_case(folder: Path, relative: str) -> Path | None:
    for part in re.split("/+", relative):
        try:
            names = [part] if part in (".", "..") else [entry.name for entry in folder.iterdir()]
        except OSError:
            return None
        matches = [name for name in names if canonical(name).casefold() == canonical(part).casefold()]
        if len(matches) != 1:
            return None
        folder /= matches[0]
    return folder if folder.is_file() else None


def read_gltf_json(stream: BinaryIO) -> dict[str, Any]:
    """The JSON of a .gltf or .glb, whichever the bytes are. Leaves a GLB's stream at its next chunk."""
    start = stream.read(20)
    if start.startswith(b"glTF"):
        size = stream.seek(0, os.SEEK_END)
        _, version, length, json_length, kind = struct.unpack("<4sIII4s", start.ljust(20, b"\xff"))
        if len(start) == 20 and (version != 2 or kind != b"JSON"):
            raise InputError(f"not a mesh in glTF 2.0 (its header says version {version}); export it as glTF 2.0")
        if max(length, 20 + json_length) > size:
            raise InputError(f"truncated: it ends after {size:,} bytes; is it still being written or copied?")
        stream.seek(20)
        text = stream.read(json_length).rstrip(b"\0")
    else:
        text = start + stream.read()
        if not re.match(rb"(\xef\xbb\xbf)?\s*\{", text):
            raise InputError("not a mesh: it starts like neither a GLB nor a glTF file; check its suffix")
    document = parse_json(text)
    if not isinstance(document, dict):
        raise InputError("not a mesh: its JSON is not a glTF document")
    return document


def _gltf_uris(document: dict[str, Any]) -> list[str]:
    tables = [table for key in ("buffers", "images") if isinstance(table := document.get(key), list)]
    return [
        item["uri"] for table in tables for item in table if isinstance(item, dict) and isinstance(item.get("uri"), str)
    ]
