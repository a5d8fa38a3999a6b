"""A GT mesh brought to a benchmark's size, since F-score thresholds and the orbit are in GT-frame units."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from forgebench.errors import InputError
from forgebench.formats.files import canonical, naming, parse_json, read_bytes, read_text
from forgebench.formats.mesh.gltf.write import encode_glb
from forgebench.formats.mesh.model import Mesh
from forgebench.formats.mesh.read import mesh_files, read_mesh

_CLOSE_ENOUGH = 1e-3
_TURN_UP = {"z": np.eye(3), "y": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])}


@dataclass(frozen=True)
class CanonicalGt:
    mesh: Mesh
    glb: bytes
    from_source: NDArray[np.float64]  # (4, 4)


def canonical_gt(path: Path, extent: float, up: str = "z", turn: float = 0.0) -> CanonicalGt:
    """Centre the mesh, make +Z up, scale it and turn it about Z. A .glb that needs none of that keeps its bytes."""
    mesh = read_mesh(path, "authored")
    vertices = mesh.geometry()[0].astype(np.float64)
    centre, scale = (vertices.min(0) + vertices.max(0)) / 2, extent / np.ptp(vertices, axis=0).max()
    transform = np.eye(4)
    if up != "z" or turn or max(abs(scale - 1), *np.abs(centre)) > _CLOSE_ENOUGH:
        linear = scale * Rotation.from_euler("z", turn, degrees=True).as_matrix() @ _TURN_UP[up]
        transform[:3] = np.column_stack([linear, -linear @ centre])
        parts = [
            replace(part, vertices=((part.vertices - centre) @ linear.T).astype(np.float32)) for part in mesh.parts
        ]
        mesh = replace(mesh, parts=tuple(parts))
    elif path.suffix.lower() == ".glb" and len(mesh_files(path)) == 1:
        return CanonicalGt(mesh, read_bytes(path), transform)
    return CanonicalGt(mesh, encode_glb(mesh), transform)


def read_turns(path: Path, names: Collection[str]) -> dict[str, float]:
    """Read each object's angle in degrees. A misspelt name is refused, since its object would be left unturned."""
    text = canonical(read_text(path))
    with naming(path):
        turns = parse_json(text)
        if not isinstance(turns, dict) or not all(map(_is_angle, turns.values())):
            raise InputError('expected an angle from -720 to 720 degrees for each object, as in {"sofa": 90}')
        if unknown := sorted(set(turns).difference(names)):
            raise InputError(f"{unknown[0]} is not one of the meshes; mend its name, or leave it out")
    return turns


def _is_angle(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= 720
