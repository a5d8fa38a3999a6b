"""Silhouette antialiasing, by the rule in docs/reference/rendering.md."""

import torch
from torch import Tensor

from forgebench.evaluator.render.projection import Projection, edge_lines
from forgebench.evaluator.render.raster import LAST_TRIANGLE, SUBPIXELS, triangle_of
from forgebench.evaluator.render.scanlines import piece_size

# Snapping can put a covered pixel's centre this far on the wrong side of the true edge.
SLACK = 1 / SUBPIXELS


def antialias(projection: Projection, hits: Tensor, image: Tensor) -> Tensor:
    """Blend the (4, H·W) premultiplied `image` across silhouette edges."""
    blended = image.clone()
    numbers = (hits & LAST_TRIANGLE).int()
    for axis, stride in enumerate((1, projection.atlas.width)):
        for first in (numbers[:-stride] != numbers[stride:]).nonzero()[:, 0].split(piece_size(hits.device)):
            first_hit, second_hit = hits.index_select(0, first), hits.index_select(0, first + stride)
            from_first = first_hit > second_hit
            triangles = triangle_of(torch.maximum(first_hit, second_hit))
            pixels, direction = torch.where(from_first, first, first + stride), from_first * 2.0 - 1
            pair, crossing = _silhouette_crossings(projection, triangles, pixels, axis, direction)
            first, share = first[pair], (0.5 - crossing) * direction[pair]
            change = image[:, first + stride] - image[:, first]
            # Neither call names a pixel twice, so the result does not depend on the order of additions.
            blended.index_add_(1, first, change * share.clamp(min=0))
            blended.index_add_(1, first + stride, change * share.clamp(max=0))
    return blended


def _silhouette_crossings(
    projection: Projection, triangles: Tensor, pixels: Tensor, axis: int, direction: Tensor
) -> tuple[Tensor, Tensor]:
    """Which steps of one pixel along `axis` leave their triangle through a steep silhouette edge, and how far along."""
    corners = projection.corners(triangles, pixels)
    points = corners.relative(corners.vertices())
    lines = edge_lines(points)
    lines *= (lines[2] * points[2]).sum(0).sign()  # positive inside
    below = points[1 - axis] < 0
    leaves = (below.roll(-1, 0) != below.roll(-2, 0)) & (lines[axis] * direction < 0)
    edge = (leaves[1].long() + 2 * leaves[2]).clamp_(max=2)
    line = lines.gather(1, edge.expand(3, 1, -1))[:, 0]
    opposite = projection.mesh.opposite.flatten().index_select(0, corners.face * 3 + edge)
    folds = (line * corners.relative(opposite)).sum(0) > 0
    crossing = line[2] / line[axis].abs()
    neighbour = corners.centre[axis] + direction
    drawn = (corners.window[axis] < neighbour) & (neighbour < corners.window[axis + 2])
    steep = line[axis].abs() >= line[1 - axis].abs()
    between = (crossing > -SLACK) & (crossing < 1 + SLACK)
    pair = ((leaves[0] | leaves[1] | leaves[2]) & folds & drawn & steep & between).nonzero()[:, 0]
    return pair, crossing[pair].clamp_(0, 1)
