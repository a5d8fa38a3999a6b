"""A GT mesh brought to a benchmark's size, since F-score thresholds and the orbit are in GT-frame units."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forgebench.formats.files import read_bytes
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


def canonical_gt(path: Path, extent: float, up: str = "z") -> CanonicalGt:
    """Centred, +Z up and with this largest extent. A .glb that is so already keeps its bytes."""
    mesh = read_mesh(path, "authored")
    vertices = mesh.geometry()[0].astype(np.float64)
    centre, scale = (vertices.min(0) + vertices.max(0)) / 2, extent / np.ptp(vertices, axis=0).max()
    transform = np.eye(4)
    if up != "z" or max(abs(scale - 1), *np.abs(centre)) > _CLOSE_ENOUGH:
        linear = scale * _TURN_UP[up]
        transform[:3] = np.column_stack([linear, -linear @ centre])
        parts = [
            replace(part, vertices=((part.vertices - centre) @ linear.T).astype(np.float32)) for part in mesh.parts
        ]
        mesh = replace(mesh, parts=tuple(parts))
    elif path.suffix.lower() == ".glb" and len(mesh_files(path)) == 1:
        return CanonicalGt(mesh, read_bytes(path), transform)
    return CanonicalGt(mesh, encode_glb(mesh), transform)
