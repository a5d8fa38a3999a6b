"""How a mesh's faces hang together, once the vertices that its file repeats along seams are welded."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from forgebench.formats.mesh.topology import edge_ends, edge_keys, position_keys

# A seam's two sides may differ by rounding, as sin 0 and sin 2π do. This share of the mesh's extent allows for that.
_WELD = 1e-6


class MeshHealth(NamedTuple):
    is_closed: bool  # no edge belongs to one face alone
    pieces: int  # groups of faces that share vertices


def health_of(vertices: np.ndarray, faces: np.ndarray) -> MeshHealth:
    low = vertices.min(axis=0).astype(np.float64)
    cells = np.round((vertices - low) / (_WELD * (vertices.max(axis=0) - low).max()))
    _, examples, welded = np.unique(position_keys(cells), return_index=True, return_inverse=True)
    cells, faces = cells[examples], welded[faces]
    edges, rim = _edges(faces, cells)
    # Rounding may have put the two sides of a seam into neighbouring cells.
    on_rim = np.unique(rim)
    if len(near := on_rim[KDTree(cells[on_rim]).query_pairs(1, p=np.inf, output_type="ndarray")]):
        groups = connected(near, len(cells))
        edges, rim = _edges(np.unique(groups, return_index=True)[1][groups][faces], cells)
    pieces = np.count_nonzero(np.bincount(connected(edges, len(cells))) > 1)
    return MeshHealth(bool(pieces) and not len(rim), int(pieces))


def connected(links: np.ndarray, count: int) -> np.ndarray:
    """Label each of `count` vertices with its group, given (E, 2) links between them."""
    graph = coo_array((np.ones(len(links), bool), tuple(links.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _edges(faces: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List all (E, 2) edges, and those of one face alone. A face counts once, or a two-sided sheet would be closed."""
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    distinct = np.unique(position_keys(points)[faces].sum(axis=1), return_index=True)[1]
    edges, uses = np.unique(edge_keys(faces[distinct]), return_counts=True)
    return edge_ends(edges), edge_ends(edges[uses == 1])
