"""Reading a mesh in any supported format, rightly or not at all."""

from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from forgebench.errors import InputError
from forgebench.formats.files import PathLike, naming, open_file, read_bytes
from forgebench.formats.hashing import bundle_sha256, sha256_bytes
from forgebench.formats.mesh.side_files import SideFiles

if TYPE_CHECKING:
    from forgebench.formats.mesh.model import Mesh

# Each module has `read_parts`. They load on demand, so that listing files needs no NumPy.
_READERS = {".glb": "gltf.read", ".gltf": "gltf.read", ".obj": "obj", ".ply": "ply.read", ".stl": "stl"}
MESH_SUFFIXES = tuple(_READERS)


def read_shape(path: PathLike) -> "Mesh":
    """A mesh that will not be drawn. Its textures, which take most of the time, are hashed and left blank."""
    return read_mesh(path, blank_textures=True)


def read_mesh(path: PathLike, blank_textures: bool = False) -> "Mesh":
    from forgebench.formats.mesh.parts import TextureImages, assemble

    path = Path(path)
    data = read_bytes(path)
    with naming(path):
        if path.suffix.lower() not in _READERS:
            raise InputError(f"not a mesh format that can be read; convert it to one of {', '.join(MESH_SUFFIXES)}")
        if not data:
            raise InputError("has no triangles: the file is empty; is it still being written or copied?")
        if data.startswith(b"version https://git-lfs"):
            raise InputError("not a mesh but a Git LFS pointer to one; run `git lfs pull`")
        side_files = SideFiles(path)
        contents = [data, *map(side_files.read, side_files.listed(BytesIO(data)))]
        reader = import_module(f"{__package__}.{_READERS[path.suffix.lower()]}")
        parts = reader.read_parts(data, side_files, TextureImages(blank_textures))
        return assemble(parts, bundle_sha256([sha256_bytes(item) for item in contents]))


def mesh_files(path: PathLike) -> list[Path]:
    """The file, then those of its side files that exist. A broken mesh has none."""
    path = Path(path)
    try:
        with open_file(path) as stream:
            return [path, *SideFiles(path).listed(stream)]
    except (InputError, OSError):
        return [path]
