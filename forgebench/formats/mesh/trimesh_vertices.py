"""A file's vertices as trimesh loads them, for protocols that measure between vertices.

Which vertices it merges, and which it keeps apart at seams of UVs or normals, depends on the format and changes those
protocols' values. So trimesh itself is asked.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forgebench.formats.mesh.model import Mesh

_SAME_BOX = 1e-4  # as a share of the longest side


def trimesh_vertices(path: str, mesh: Mesh) -> NDArray[np.float64] | None:
    """Load the (V, 3) vertices of a file that has been read as `mesh`.

    Give None where trimesh fails or reads another shape, as it does with a skinned or compressed glTF.
    """
    import trimesh

    try:
        loaded = trimesh.load_scene(Path(path), skip_materials=True)
        placed = [
            (matrix, loaded.geometry[name]) for matrix, name in map(loaded.graph.get, loaded.graph.nodes_geometry)
        ]
        parts = [(matrix, part) for matrix, part in placed if isinstance(part, trimesh.Trimesh)]
        vertices = np.concatenate([trimesh.transform_points(part.vertices, matrix) for matrix, part in parts])
        used = np.concatenate([part.referenced_vertices for _, part in parts])
    except Exception:  # Its readers raise errors of every kind.
        return None
    ours, theirs = _box(mesh.geometry()[0]), _box(vertices[used])
    is_same = np.abs(ours - theirs).max() <= _SAME_BOX * np.ptp(ours, axis=0).max()
    return vertices if is_same and np.isfinite(vertices).all() else None


def _box(points: np.ndarray) -> NDArray[np.float64]:
    return np.array([(axis.min(), axis.max()) for axis in points.T], np.float64).T
