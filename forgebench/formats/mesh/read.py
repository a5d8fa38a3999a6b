"""Reading a mesh in any supported format, rightly or not at all."""

from dataclasses import replace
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
_READERS = {
    ".glb": "gltf.read",
    ".gltf": "gltf.read",
    ".obj": "obj.read",
    ".ply": "ply.read",
    ".stl": "stl",
    ".off": "off",
}
MESH_SUFFIXES = tuple(_READERS)


def read_shape(path: PathLike, materials: str = "stored") -> "Mesh":
    """Read a mesh that will not be drawn. Its textures, which take most of the time, are hashed and left blank."""
    return read_mesh(path, materials, blank_textures=True, require_colour=False)


def read_mesh(
    path: PathLike, materials: str = "stored", *, blank_textures: bool = False, require_colour: bool = True
) -> "Mesh":
    """Read a mesh under the protocol's `materials` option.

    Without `require_colour`, a mesh whose colour cannot be known is returned with the cause in `colour_error`.
    """
    from forgebench.formats.mesh.alpha import cut_hidden
    from forgebench.formats.mesh.colours import colour_once
    from forgebench.formats.mesh.context import ReadContext
    from forgebench.formats.mesh.parts import TextureImages, assemble

    path = Path(path)
    data, format_name = read_bytes(path), _READERS.get(path.suffix.lower())
    with naming(path):
        if format_name is None:
            raise InputError(f"not a mesh format that can be read; convert it to one of {', '.join(MESH_SUFFIXES)}")
        if not data:
            raise InputError("has no triangles: the file is empty; is it still being written or copied?")
        if data.startswith(b"version https://git-lfs"):
            raise InputError("not a mesh but a Git LFS pointer to one; run `git lfs pull`")
        side_files = SideFiles(path)
        contents = [data, *map(side_files.read, side_files.listed(BytesIO(data)))]
        context = ReadContext(side_files, TextureImages(blank_textures), materials == "authored")
        parts = import_module(f"{__package__}.{format_name}").read_parts(data, context)
        remarks: dict[str, str] = {}
        if context.authored:
            parts, remarks = cut_hidden([colour_once(part, may_tint=format_name == "gltf.read") for part in parts])
        mesh = assemble(parts, bundle_sha256([sha256_bytes(item) for item in contents]))
        if context.colour_error is None:
            return replace(mesh, flags=mesh.flags | remarks, materials=materials)
        if require_colour:
            raise InputError(context.colour_error)
    # The remarks on colour would be guesses, and `no_colour` would pass the fault off as a colourless method.
    return replace(mesh, flags=remarks, materials=materials, colour_error=f"{path}: {context.colour_error}")


def mesh_files(path: PathLike) -> list[Path]:
    """The file, then those of its side files that exist. A broken mesh has none."""
    path = Path(path)
    try:
        with open_file(path) as stream:
            return [path, *SideFiles(path).listed(stream)]
    except (InputError, OSError):
        return [path]
