"""Which triangle each pixel shows.

A pixel's hit is one int64, so that the largest is the nearest: the bits of 1/z, then the triangle number counted
down, which gives a tie to the earlier face. Zero is the background.
"""

import torch
from torch import Tensor

from forgebench.evaluator.render.cameras import NEAR
from forgebench.evaluator.render.projection import Projection, edge_lines
from forgebench.evaluator.render.scanlines import expand, narrow, piece_size

LAST_TRIANGLE = 0x7FFFFFFF
SUBPIXELS = 16
# Within this many pixels, products of snapped coordinates are exact in float64.
GUARD_BAND = 1 << 20


def triangle_of(hits: Tensor) -> Tensor:
    return LAST_TRIANGLE - (hits & LAST_TRIANGLE)


def nearness_of(hits: Tensor) -> Tensor:
    """Give 1/z, which is 0 on the background."""
    return (hits >> 32).int().view(torch.float32)


def rasterise(projection: Projection, subpixels: int = SUBPIXELS) -> Tensor:
    """(H·W,) hits for the atlas, with vertices snapped to a grid of that many steps a pixel."""
    atlas, faces = projection.atlas, projection.mesh.faces
    hits = torch.zeros(atlas.height * atlas.width, dtype=torch.int64, device=faces.device)
    _, views, vertex_count = projection.points.shape
    points, snapped = _snap(projection.points, subpixels)
    # The first pixel centre at or past each vertex. An unsnapped one may put its triangle anywhere.
    cells = (points[:2] - 0.5).ceil_().float()
    lows, highs = cells.masked_fill(~snapped, -torch.inf), cells.masked_fill(~snapped, torch.inf)
    outside = _outside(projection)
    windows = projection.windows.T[..., None]
    step = max(1, piece_size(faces.device) // views)
    for first_face in range(0, len(faces), step):
        piece = faces[first_face : first_face + step].T.contiguous()
        first = torch.maximum(_at(lows, piece).amin(-2), windows[0:2])
        stop = torch.minimum(_at(highs, piece).amax(-2), windows[2:4])
        a, b, c = _at(outside, piece).unbind(-2)
        view, face = ((first[0] < stop[0]) & (first[1] < stop[1]) & (a & b & c == 0)).nonzero().T
        corners = _at(points.flatten(1), piece.index_select(1, face) + view * vertex_count)
        box = _at(torch.cat([first, stop]).flatten(1), view * piece.shape[1] + face).double()
        origins = (projection.windows[:, 5] * atlas.width + projection.windows[:, 4]).index_select(0, view)
        _fill(hits, corners, box, view * len(faces) + first_face + face, origins, atlas.width)
    return hits


def _at(values: Tensor, index: Tensor) -> Tensor:
    """`values[..., index]`, by a route that is several times faster on a CPU."""
    rows = values.reshape(-1, values.shape[-1])
    return rows.gather(1, index.flatten().long().expand(len(rows), -1)).view(*values.shape[:-1], *index.shape)


def _snap(points: Tensor, subpixels: int) -> tuple[Tensor, Tensor]:
    """(4, N, V) float64 (x, y, 1, 1/z) on the subpixel grid, and which vertices could be put there.

    One behind the near plane or far off screen stays homogeneous, as (x·z, y·z, z, 1), so no triangle needs cutting.
    """
    x, y, z = points.double()
    one = torch.ones_like(z)
    grid = (torch.stack([x, y]) / z * subpixels + 0.5).floor_() / subpixels
    snapped = (z >= NEAR) & (grid.abs().amax(0) < GUARD_BAND)
    return torch.where(snapped, torch.stack([*grid, one, 1 / z]), torch.stack([x, y, z, one])), snapped


def _outside(projection: Projection) -> Tensor:
    """(N, V) with a bit for each side of the view that a vertex lies beyond."""
    x, y, z = projection.points
    x0, y0, x1, y1 = projection.windows.T[:4, :, None]
    beyond = (z < NEAR, x < x0 * z, y < y0 * z, x > x1 * z, y > y1 * z)
    return torch.stack([side.byte() << bit for bit, side in enumerate(beyond)]).sum(0, dtype=torch.uint8)


def _fill(hits: Tensor, corners: Tensor, box: Tensor, triangles: Tensor, origins: Tensor, width: int) -> None:
    """Draw (4, 3, T) snapped corners within their (4, T) boxes x0, y0, x1, y1."""
    lines = edge_lines(corners[:3])
    area = (lines[:, 0] * corners[:3, 0]).sum(0)
    # From here on x and y count whole pixels.
    lines[2] += (lines[0] + lines[1]) / 2
    inverse_depth = (lines * corners[3]).sum(1) / area
    lines *= area.sign()
    for triangle, y in expand(box[1], torch.where(area == 0, box[1], box[3])):
        along_x, along_y, constant = _at(lines, triangle)
        first, stop = _at(box[::2], triangle)
        first, stop = narrow(first, stop, along_x, constant.addcmul_(along_y, y))
        depth_x, depth_y, depth = _at(inverse_depth, triangle)
        depth.addcmul_(depth_y, y)
        row_start = origins.index_select(0, triangle) + y * width
        number = LAST_TRIANGLE - triangles.index_select(0, triangle)
        for row, x in expand(first, stop):
            nearness = depth.index_select(0, row).addcmul_(depth_x.index_select(0, row), x).float()
            hit = nearness.view(torch.int32).long() << 32 | number.index_select(0, row)
            hit.masked_fill_(nearness > 1 / NEAR, 0)
            hits.scatter_reduce_(0, (row_start.index_select(0, row) + x).long(), hit, "amax")
