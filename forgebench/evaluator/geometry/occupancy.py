"""Which of a fixed set of points lie inside a mesh, by the parity of the triangles that cross a line through each."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from forgebench.evaluator.device import upload
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.evaluator.render.scanlines import expand, piece_size
from forgebench.protocols.options import Options

_NODES = 64
_RANDOM_POINTS, _RANDOM_REACH = 100_000, 0.55
_COLUMNS = 1024
_EDGES = ((1, 2), (2, 0), (0, 1))  # Edge k faces corner k.
# The two axes across the lines, and then the one along them.
_AXES = {"before_x": (1, 2, 0), "both_z": (0, 1, 2)}


@dataclass(frozen=True, eq=False)
class _Lines:
    """Parallel lines with evenly spaced points on each. They are sorted into a table of cells, row by row."""

    places: Tensor  # (3, L) float64: across, across, and along to the first point
    count: int  # of points on a line
    spacing: float
    reach: float  # The table covers ± this.
    rows: int
    cell_starts: Tensor  # (rows · _COLUMNS + 1,) float64: each cell's first line


def inside(mesh: DeviceMesh, options: Options) -> Tensor:
    """Test each point of `iou_points` by `inside_test`. Holes stay open, so one upsets the lines that pass through."""
    axes = _AXES[options.inside_test]
    lines = _lines(options.iou_points, mesh.vertices.device)
    vertices = torch.stack([mesh.vertices[:, axis] for axis in axes]).double()
    # Column k counts the crossings just before point k, and the last column those past every point.
    counts = mesh.faces.new_zeros(lines.places.shape[1], lines.count + 1)
    for faces in mesh.faces.split(piece_size(vertices.device)):
        for line, offset, crosses in _crossings(vertices, faces.T.long(), lines):
            column = (offset / lines.spacing).nan_to_num_().ceil_().clamp_(0, lines.count).long()
            counts.view(-1).index_add_(0, line * (lines.count + 1) + column, crosses.int())
    is_odd = (counts.cumsum(1) & 1).bool()
    return is_odd[:, :-1] & ~is_odd[:, -1:] if options.inside_test == "both_z" else is_odd[:, :-1]


def _crossings(vertices: Tensor, faces: Tensor, lines: _Lines) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For lines near (3, F) faces, yield the line, how far past its first point the face lies, and if they meet."""
    corners = _columns(vertices, faces.flatten()).view(3, 3, -1)  # axis, corner, face
    ties = _tie_sides(corners[0], corners[1])
    (left, right), rows = (
        (
            _cell(axis.amin(0), lines.reach, cells).clamp_(0, cells),
            _cell(axis.amax(0), lines.reach, cells).add_(1).clamp_(0, cells),
        )
        for axis, cells in ((corners[0], _COLUMNS), (corners[1], lines.rows))
    )
    for face, row in expand(*rows):
        ends = (side.index_select(0, face).add_(row, alpha=_COLUMNS).long() for side in (left, right))
        runs = (lines.cell_starts.index_select(0, cell) for cell in ends)
        for run, number in expand(*runs):
            line, owner = number.long(), face.index_select(0, run)
            u, v = (_columns(corners[axis], owner).sub_(lines.places[axis].index_select(0, line)) for axis in (0, 1))
            # Twice the signed area between the line and each edge. It is exactly opposite for the edge's other face.
            areas = torch.stack([(v[start] * u[end]).sub_(u[start] * v[end]) for start, end in _EDGES])
            near = (areas.amin(0) * areas.amax(0) >= 0).nonzero()[:, 0]
            line, owner, areas = line.index_select(0, near), owner.index_select(0, near), _columns(areas, near)
            sides = (areas > 0) | (areas == 0) & _columns(ties, owner)
            total = areas.sum(0)
            along = (areas * _columns(corners[2], owner)).sum(0) / total - lines.places[2].index_select(0, line)
            yield line, along, (sides[0] == sides[1]) & (sides[0] == sides[2]) & (total != 0)


def _tie_sides(u: Tensor, v: Tensor) -> Tensor:
    """For (3, F) corners, give the side of each edge that a line through it counts as being on.

    The line is moved a little along u, and far less along v, so that it meets just one of the faces around it.
    """
    return torch.stack([(v[end] > v[start]) | (v[end] == v[start]) & (u[start] > u[end]) for start, end in _EDGES])


def _columns(table: Tensor, index: Tensor) -> Tensor:
    """Give `table[:, index]`, by a route that is several times faster on a CPU."""
    return table.gather(1, index.expand(len(table), -1))


def _cell(coordinate: Tensor, reach: float, cells: int) -> Tensor:
    return ((coordinate + reach) * (cells / (2 * reach))).floor_()


@lru_cache(maxsize=4)
def _lines(kind: str, device: torch.device) -> _Lines:
    if kind == "grid":
        across = np.indices((_NODES, _NODES)).reshape(2, -1) * (2 / _NODES) - 1
        places, count, reach, rows = np.vstack([across, np.full(_NODES**2, -1)]), _NODES, 1.0, 2 * _NODES
    else:
        places = np.random.RandomState(0).uniform(-_RANDOM_REACH, _RANDOM_REACH, (3, _RANDOM_POINTS))
        count, reach, rows = 1, _RANDOM_REACH, 256
    u, v, _ = torch.from_numpy(places)
    cells = (_cell(v, reach, rows) * _COLUMNS + _cell(u, reach, _COLUMNS)).long().numpy()
    starts = np.bincount(cells + 1, minlength=rows * _COLUMNS + 1).cumsum(dtype=np.float64)
    in_order = places[:, cells.argsort(kind="stable")]
    return _Lines(upload(in_order, device), count, 2 * reach / count, reach, rows, upload(starts, device))
