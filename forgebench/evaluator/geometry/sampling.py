"""Area-weighted points on a mesh's surface, the same on every device."""

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from forgebench.evaluator.device import upload
from forgebench.evaluator.geometry.z_order import z_codes

_FACES_AT_ONCE = 1 << 21
# Regions this large remove most of the noise of which parts get points. Near neighbours stay as far apart as in a plain
# draw, to about 3 / (8 × this), so the value that published scripts give on average is kept.
_REGION_POINTS = 256
# For each value of `sample_draws`: the random streams of the prediction and of the GT.
STREAMS = {"shared": (None, None), "independent": (0, 1), "plain": (2, 3)}


def sample_surface(vertices: Tensor, faces: Tensor, count: int, stream: int | None = None) -> tuple[Tensor, Tensor]:
    """Draw (count, 3) points and their faces' unit normals. The random stream restarts for each mesh.

    The `independent` streams give each region of the surface its exact share of the points.
    """
    if stream in STREAMS["independent"]:
        faces = faces[z_codes(vertices)[faces[:, 0]].argsort(stable=True)]
    return points_on(vertices, *pick_faces(vertices, faces, count, stream))


def pick_faces(vertices: Tensor, faces: Tensor, count: int, stream: int | None = None) -> tuple[Tensor, Tensor]:
    """Draw (count, 3) faces by area, and (count, 3, 1) barycentric weights of a point on each."""
    picks, weights = _draws(count, stream, vertices.device)
    precise = vertices.double()
    areas = torch.cat([_normals(_corners(precise, piece)).norm(dim=1) for piece in faces.split(_FACES_AT_ONCE)])
    # A GPU adds a running total in no fixed order, which integers do not mind.
    table = (areas / areas.max() * (2**62 // len(faces))).long().cumsum(0)
    chosen = torch.searchsorted(table, (picks * table[-1]).long(), right=True).clamp_(max=len(faces) - 1)
    return faces.index_select(0, chosen), weights


def points_on(vertices: Tensor, faces: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Give the points and unit normals of what `pick_faces` drew."""
    corners = _corners(vertices, faces).double()
    a, b, c = (corners * weights).unbind(1)
    return (a + b + c).float(), F.normalize(_normals(corners), dim=1, eps=1e-100).float()


def _corners(vertices: Tensor, faces: Tensor) -> Tensor:
    """Give `vertices[faces]`, by a route that is several times faster on a CPU."""
    return vertices.index_select(0, faces.flatten()).view(-1, 3, 3)


def _normals(corners: Tensor) -> Tensor:
    """Twice the area vector of each of (N, 3, 3) triangles."""
    return torch.linalg.cross(*(corners[:, 1:] - corners[:, :1]).unbind(1))


@lru_cache(maxsize=8)
def _draws(count: int, stream: int | None, device: torch.device) -> tuple[Tensor, Tensor]:
    """(count,) positions in the area table, and (count, 3, 1) barycentric weights."""
    # NumPy promises that RandomState's stream never changes; it makes no such promise for Generator.
    picks, radius, turn = np.random.RandomState(stream or 0).random_sample((3, count))
    if stream in STREAMS["independent"]:
        edges = np.linspace(0, count, max(1, count // _REGION_POINTS) + 1).astype(int)
        sizes = np.diff(edges)
        picks = (edges[:-1].repeat(sizes) + picks * sizes.repeat(sizes)) / count
        # Points that come in order of place are quicker to draw, and to search.
        picks, radius, turn = np.stack([picks, radius, turn])[:, picks.argsort()]
    radius = np.sqrt(radius)
    weights = np.column_stack([1 - radius, radius * (1 - turn), radius * turn])
    return upload(picks, device), upload(weights[..., None], device)
