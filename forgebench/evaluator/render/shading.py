"""The unlit base colour of the triangle that each pixel shows."""

import torch
from torch import Tensor

from forgebench.evaluator.inputs.device_mesh import MIRROR, REPEAT, DeviceMesh
from forgebench.evaluator.render.projection import Projection
from forgebench.evaluator.render.raster import triangle_of
from forgebench.evaluator.render.scanlines import piece_size


def shade(projection: Projection, hits: Tensor) -> Tensor:
    """(4, H·W) RGBA, zero on the background."""
    image = projection.points.new_zeros(4, len(hits))
    for pixels in hits.nonzero()[:, 0].split(piece_size(hits.device)):
        corners = projection.corners(triangle_of(hits.index_select(0, pixels)), pixels)
        vertices = corners.vertices()
        x, y, _ = corners.relative(vertices)
        areas = x.roll(-1, 0) * y.roll(-2, 0) - y.roll(-1, 0) * x.roll(-2, 0)
        # Coverage was decided on snapped vertices, so the centre may lie just outside the true triangle.
        side = areas.sum(0).sign()
        weights = (areas * side).clamp_(min=1e-30)
        vertices = facing_vertices(projection.mesh, corners.face, vertices, side)
        image[:3].index_copy_(1, pixels, surface_colour(projection.mesh, vertices, weights / weights.sum(0)))
    image[3] = hits != 0
    return image


def facing_vertices(mesh: DeviceMesh, faces: Tensor, vertices: Tensor, side: Tensor) -> Tensor:
    """Swap the (3, P) vertices of `faces` for their backs' where `side`, their signed area on screen, is positive."""
    return vertices if mesh.backs is None else torch.where(side > 0, mesh.backs.index_select(0, faces).T, vertices)


def surface_colour(mesh: DeviceMesh, vertices: Tensor, weights: Tensor) -> Tensor:
    """(3, P) colours at the barycentric (3, P) `weights` of triangles with these (3, P) vertices."""
    a, b, c = (mesh.attributes.index_select(0, corner) for corner in vertices)
    # Written about one corner, so that a value common to all three comes out exactly.
    mixed = b.sub_(a).mul_(weights[1, :, None]).addcmul_(c.sub_(a), weights[2, :, None]).add_(a).T.contiguous()
    material = mesh.materials.T if len(mesh.materials) == 1 else mesh.materials.T.index_select(1, a[:, 5].long())
    first_texel, width, height, wrap_u, wrap_v = material
    left, right, across = _taps(mixed[0], width, wrap_u)
    top, bottom, down = _taps(mixed[1], height, wrap_v)

    def texel(row: Tensor, column: Tensor) -> Tensor:
        packed = mesh.texels.index_select(0, first_texel + row * width + column)
        return torch.stack([packed & 255, packed >> 8 & 255, packed >> 16 & 255]).float()

    upper, lower = (texel(row, left).lerp_(texel(row, right), across) for row in (top, bottom))
    return upper.lerp_(lower, down).mul_(mixed[2:5]).div_(255)


def _taps(u: Tensor, size: Tensor, wrap: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The two texels around `u` along one axis, and the weight of the second."""
    repeats = wrap == REPEAT
    mirrored = (u - 2 * (u / 2 + 0.5).floor_()).abs_()
    position = torch.where(repeats, u - u.floor(), torch.where(wrap == MIRROR, mirrored, u)).clamp_(0, 1) * size - 0.5
    before = position.floor()
    first = before.nan_to_num(-1).long()  # A NaN reaches the weight alone.
    second = first + 1
    first = torch.where(first < 0, (size - 1) * repeats, first)
    second = torch.where(second >= size, (size - 1) * ~repeats, second)
    return first, second, position - before
