"""Signs that an OBJ file, or its material, is not what its exporter wrote. The format has no length or checksum."""

import re
from collections.abc import Collection
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np

from forgebench.errors import InputError
from forgebench.formats.files import list_files, open_file
from forgebench.formats.mesh.side_files import SideFiles
from forgebench.formats.mesh.topology import edge_keys, position_keys

# A user vouches for a file with a comment in it. The mesh's hash covers that, so its failed jobs are tried again.
WHOLE, SHARED = "# forgebench: whole", "# forgebench: shared"
_FEW_UNUSED = 16
_WRITE_BUFFER_BYTES = _HEAD_BYTES = 4096
# Exporters give these names to the images of every mesh, whatever the mesh is called.
_FIXED_NAME = re.compile(r"(materials?|mesh|model|texture|albedo|baked_texture)([_.]?\d+|_kd|_map)?", re.IGNORECASE)
_VERTEX = re.compile(rb"^[ \t]*v[ \t]+(\S+)[ \t]+(\S+)[ \t]+(\S+)\s", re.MULTILINE)


def require_whole(data: bytes, vertices: np.ndarray, faces: np.ndarray, has_lines: bool) -> None:
    """Refuse a file whose last faces seem to be missing. `has_lines` says that lines or points use vertices too."""
    is_used = np.zeros(len(vertices), bool)
    is_used[faces] = True
    unused, trailing = np.count_nonzero(~is_used), int(is_used[::-1].argmax())
    if not data.endswith((b"\n", b"\r")):
        is_cut = len(data) % _WRITE_BUFFER_BYTES == 0 or unused > max(_FEW_UNUSED, len(vertices) / 100)
        if is_cut and WHOLE.encode() not in data:
            raise InputError(
                "truncated: it stops within a line; is it still being written or copied? If it is whole, end it "
                "with a line break"
            )
    if unused <= _FEW_UNUSED or has_lines or WHOLE.encode() in data:
        return
    # Removing faces on purpose leaves unused vertices throughout the list. A cut leaves them at its end, and a hole.
    if unused > len(vertices) / 2 or (trailing > max(_FEW_UNUSED, len(vertices) / 50) and _is_open(vertices, faces)):
        raise InputError(
            f"truncated: {unused:,} of its {len(vertices):,} vertices have no face; is it still being written or "
            f"copied? If it is whole, add the line `{WHOLE}` to it"
        )


def _is_open(vertices: np.ndarray, faces: np.ndarray) -> bool:
    welded = np.unique(position_keys(vertices), return_inverse=True)[1]
    return bool((np.unique(edge_keys(welded[faces]), return_counts=True)[1] == 1).any())


def overwritten_material(data: bytes, side_files: SideFiles, libraries: Collection[Path]) -> str | None:
    """Give the cause if another mesh in the folder uses the same library, or the same image of a fixed name."""
    mesh, head = side_files.mesh, data[:_HEAD_BYTES]
    suspects = [
        path
        for path in side_files.listed(BytesIO(head))
        if (path in libraries or _FIXED_NAME.fullmatch(path.stem))
        # A file that is named after a mesh was written for that mesh alone.
        and path.stem != mesh.name
        and not path.with_suffix(mesh.suffix).exists()
    ]
    if not suspects or any(SHARED.encode() in side_files.read(library) for library in libraries):
        return None
    own_vertices = _VERTEX.findall(head)
    for other in list_files(mesh.parent, (".obj",)):
        if _is_version_of(other.stem, mesh.stem):
            continue
        with suppress(InputError, OSError):
            with open_file(other) as stream:
                other_head = stream.read(_HEAD_BYTES)
            # The same mesh, saved another way, may share its material. Equal files may be one shape in two colours.
            pairs = zip(own_vertices, _VERTEX.findall(other_head), strict=False)
            if all(own == theirs for own, theirs in pairs) and other.stat().st_size != len(data):
                continue
            if shared := [path for path in SideFiles(other).listed(BytesIO(other_head)) if path in suspects]:
                return (
                    f"shares {shared[0].name} with {other.name}, so one export may have overwritten the other's "
                    f"colour; export them as .glb, or a folder each. If they are meant to share it, add the line "
                    f"`{SHARED}` to {next(iter(libraries)).name}"
                )
    return None


def _is_version_of(name: str, other: str) -> bool:
    """Recognise two files of one object, such as YCB's `textured.obj` and `textured_simple.obj`."""
    short, long = sorted((name, other), key=len)
    return bool(re.fullmatch(rf"{re.escape(short)}([-_. ]\D+)?", long))
