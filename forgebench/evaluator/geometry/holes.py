"""Triangles that close a mesh's holes, so that it encloses what it would without them.

The rim of the holes is pulled together in steps. At each, its vertices within one cell of a grid merge, and the
surface that its edges sweep is kept. Edges that come to coincide cancel. As the cells grow, a slit is zipped shut at
its own width and a round hole shrinks to a point. No step reads a face's winding, so flipped faces change nothing.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from forgebench.evaluator.geometry.health import MeshHealth, connected, health_of
from forgebench.formats.mesh.polygons import positions_in_runs
from forgebench.formats.mesh.topology import edge_ends, edge_keys, first_copies, position_keys

# These are shares of the mesh's largest extent.
_FIRST_CELL = 1 / 128
_CRACK = 1 / 500  # Pieces this near each other are one surface.
_FLAT = 1 / 5000
_WIDEST_SEAM = 1 / 30  # between flat pieces

_SHALLOW = 0.1  # A piece with less depth than this, for its width, is a patch and not a shell.
_GROWTH = 1.3
_MOST_RIM_EDGES = 200_000
# The grid moves by irrational steps, so that no cell wall keeps the two sides of a slit apart for long.
_GRID_STEP = np.array([0.8191725134, 0.6710436067, 0.5497004779])


class Holes:
    """The holes of a mesh on the host. They are found on first use, in whichever thread asks."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self._mesh = vertices, faces
        self._caps: NDArray[np.float32] | None = None
        self._health: MeshHealth | None = None

    def health(self) -> MeshHealth:
        if self._health is None:
            self._health = health_of(*self._mesh)
        return self._health

    def caps(self) -> NDArray[np.float32]:
        """Return (C, 3, 3) triangles that close them all, within the mesh's box. A closed mesh has none."""
        if self._caps is None:
            self._caps = np.concatenate([np.empty((0, 3, 3)), *_cap_pieces(*self._mesh)], dtype=np.float32)
        return self._caps


def _cap_pieces(vertices: np.ndarray, faces: np.ndarray) -> Iterator[np.ndarray]:
    keys = position_keys(vertices)
    a, b, c = (keys[corner] for corner in faces.T)
    counted = (a != b) & (b != c) & (c != a)
    if (first := first_copies(a + b + c)) is not None:
        counted &= first == np.arange(len(faces))
    # An edge that two faces share cancels out of this checksum, which settles most closed meshes with no sorting.
    if not np.bitwise_xor.reduce((a * b ^ b * c ^ c * a)[counted]):
        return
    _, examples, welded = np.unique(keys, return_index=True, return_inverse=True)
    points, faces = vertices[examples].astype(np.float64), welded[faces[counted]]
    edges, uses = np.unique(edge_keys(faces), return_counts=True)
    if not (uses == 1).any():
        return
    rim, extent = edge_ends(edges[uses % 2 == 1]), max(np.ptp(axis) for axis in points.T)
    pieces = _pieces(points, edge_ends(edges), rim, _CRACK * extent)
    spreads, open_pieces = _spreads(points, pieces), np.unique(pieces[rim])
    # All pieces are closed together, since a missing band may have cut one surface in two. Flat ones enclose nothing
    # by themselves, so if there are no others, only the seams between them are closed.
    is_curved = (spreads[open_pieces, 0] > _FLAT * extent).any()
    if is_curved or len(open_pieces) > 1:
        largest_cell = np.inf if is_curved else _WIDEST_SEAM * extent
        yield from _pull_together(points, rim, np.zeros_like(pieces), extent, largest_cell)
    # That takes a hole through two nested shells for a tunnel, so shells are also closed one by one.
    is_shell = spreads[:, 0] > _SHALLOW * spreads[:, 1]
    if np.count_nonzero(is_shell[open_pieces]) > 1:
        yield from _pull_together(points, rim[is_shell[pieces[rim[:, 0]]]], pieces, extent, np.inf)


def _pieces(points: np.ndarray, edges: np.ndarray, rim: np.ndarray, crack: float) -> np.ndarray:
    """Label each vertex with its connected piece of surface."""
    on_rim = np.unique(rim)
    near = KDTree(points[on_rim]).query(points[on_rim], k=[2, 3, 4], distance_upper_bound=crack)[1]
    rows, columns = np.nonzero(near < len(on_rim))
    links = np.concatenate([edges, on_rim[np.stack([rows, near[rows, columns]], axis=1)]])
    return connected(links, len(points))


def _spreads(points: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Measure each piece's standard deviation along its three principal axes, the smallest first."""
    offsets = points - _means(points, pieces)[pieces]
    covariances = _means((offsets[:, :, None] * offsets[:, None]).reshape(-1, 9), pieces).reshape(-1, 3, 3)
    return np.sqrt(np.linalg.eigvalsh(covariances).clip(min=0))


def _means(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.stack([np.bincount(labels, column) for column in values.T], axis=1) / np.bincount(labels)[:, None]


def _pull_together(
    points: np.ndarray, rim: np.ndarray, groups: np.ndarray, extent: float, largest_cell: float
) -> Iterator[np.ndarray]:
    """Yield the triangles that the (E, 2) edges sweep at each step. Only vertices of the same group merge."""
    lengths = np.linalg.norm(points[rim[:, 1]] - points[rim[:, 0]], axis=1)
    cell, shift = max(_FIRST_CELL * extent, lengths.sum() / _MOST_RIM_EDGES), np.zeros(3)
    points, rim, groups = _subdivided(points, rim, groups, np.ceil(lengths / cell).astype(np.intp).clip(min=1))
    while len(rim) and cell <= largest_cell:
        used, renumbered = np.unique(rim, return_inverse=True)
        points, groups, rim = points[used], groups[used], renumbered.reshape(-1, 2)
        cells = ((points - points.min(axis=0)) / cell + shift).astype(np.int64)
        keys = groups.astype(np.int64) << 24 | cells @ (1 << 16, 1 << 8, 1)
        _, examples, clusters = np.unique(keys, return_index=True, return_inverse=True)
        merged, moved = _means(points, clusters), np.bincount(clusters)[clusters] > 1
        start, end = rim.T
        yield np.stack([points[start], points[end], merged[clusters[end]]], axis=1)[moved[end]]
        second_half = moved[start] & (clusters[start] != clusters[end])
        yield np.stack([points[start], merged[clusters[end]], merged[clusters[start]]], axis=1)[second_half]
        edges, uses = np.unique(edge_keys(clusters[rim])[:, 0], return_counts=True)
        rim = edge_ends(edges[uses % 2 == 1])
        points, groups, rim = merged, groups[examples], rim[rim[:, 0] != rim[:, 1]]
        cell, shift = cell * _GROWTH, (shift + _GRID_STEP) % 1


def _subdivided(
    points: np.ndarray, edges: np.ndarray, groups: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut each edge into its count of equal lengths. The new points follow the old."""
    (start, end), step, count = edges.repeat(counts, axis=0).T, positions_in_runs(counts), counts.repeat(counts)
    along = points[start] + (points[end] - points[start]) * (step / count)[:, None]
    numbers = len(points) + np.arange(len(step))
    pieces = np.stack([np.where(step == 0, start, numbers), np.where(step == count - 1, end, numbers + 1)], axis=1)
    return np.concatenate([points, along]), pieces, np.concatenate([groups, groups[start]])
