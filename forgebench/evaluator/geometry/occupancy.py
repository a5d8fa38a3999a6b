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
    spans = []
    for coordinate, cells in ((vertices[0], _COLUMNS), (vertices[1], lines.rows)):
        a, b, c = _cell(coordinate, lines.reach, cells).take(faces)
        spans.append((a.minimum(b).minimum(c).clamp_(0, cells), a.maximum(b).maximum(c).add_(1).clamp_(0, cells)))
    (left, right), rows = spans
    for face, row in expand(*rows):
        runs = (lines.cell_starts.take(side.take(face).add_(row, alpha=_COLUMNS).long()) for side in (left, right))
        for run, number in expand(*runs):
            line, owner = number.long(), face.take(run)
            corners = torch.stack([corner.take(owner) for corner in faces])
            u, v, w = (axis.take(corners).sub_(at.take(line)) for axis, at in zip(vertices, lines.places, strict=True))
            (a, side_a), (b, side_b), (c, side_c) = (_edge(u, v, start, end) for start, end in ((1, 2), (2, 0), (0, 1)))
            total = a + b + c
            yield line, (a * w[0] + b * w[1] + c * w[2]) / total, (side_a == side_b) & (side_a == side_c) & (total != 0)


def _edge(u: Tensor, v: Tensor, start: int, end: int) -> tuple[Tensor, Tensor]:
    """Give twice the signed area between an edge and the line, and the side that the line is on.

    A line through the edge counts as moved a little along u, and far less along v, so that it meets just one face.
    """
    area = v[start] * u[end] - u[start] * v[end]
    tie = torch.where(v[end] == v[start], u[start] > u[end], v[end] > v[start])
    return area, (area > 0) | (area == 0) & tie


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
