"""Twins of `render.shading` and `render.antialias`, a thread for each pixel."""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

from forgebench.evaluator.inputs import device_mesh
from forgebench.evaluator.kernels.raster import LAST_TRIANGLE, SIZES, cross, load_point, load_three, rasterise
from forgebench.evaluator.render import antialias as plain_antialias
from forgebench.evaluator.render.projection import Projection

REPEAT = tl.constexpr(device_mesh.REPEAT)
MIRROR = tl.constexpr(device_mesh.MIRROR)
SLACK = tl.constexpr(plain_antialias.SLACK)
BLOCK = tl.constexpr(256)


@triton.jit
def _at_least(value: tensor, floor: tensor) -> tensor:
    """Keep a NaN, as torch's `clamp` does, so that the job fails. `tl.maximum` would turn it into a plausible pixel."""
    return tl.where(value < floor, floor, value)


@triton.jit
def _locate(
    hit: tensor, pixel: tensor, windows: tensor, face_count: tensor, width: tensor, live: tensor
) -> tuple[tensor, ...]:
    """The view and face of a hit, and the pixel's centre within that view."""
    triangle = (~hit & LAST_TRIANGLE).to(tl.int32)
    view = triangle // face_count
    x = pixel % width - tl.load(windows + view * 6 + 4, live, 0)
    y = pixel // width - tl.load(windows + view * 6 + 5, live, 0)
    return view, triangle % face_count, x + 0.5, y + 0.5


@triton.jit
def _relative(
    points: tensor, index: tensor, plane: tensor, centre_x: tensor, centre_y: tensor, live: tensor
) -> tuple[tensor, ...]:
    x, y, z = load_point(points, index, plane, live)
    return x - centre_x * z, y - centre_y * z, z


@triton.jit
def _mix(
    attribute: tensor, i: tensor, j: tensor, k: tensor, weight_j: tensor, weight_k: tensor, live: tensor
) -> tensor:
    base = tl.load(attribute + i * 6, live, 0.0)
    to_j, to_k = tl.load(attribute + j * 6, live, 0.0) - base, tl.load(attribute + k * 6, live, 0.0) - base
    return to_j * weight_j + to_k * weight_k + base


@triton.jit
def _taps(u: tensor, size: tensor, wrap: tensor) -> tuple[tensor, ...]:
    mirrored = tl.abs(u - 2 * tl.floor(u / 2 + 0.5))
    u = tl.where(wrap == REPEAT, u - tl.floor(u), tl.where(wrap == MIRROR, mirrored, u))
    position = tl.where(u > 1, 1.0, _at_least(u, 0.0)) * size - 0.5
    first = tl.where(position >= 0, tl.floor(position), -1.0).to(tl.int64)  # A NaN reaches the weight alone.
    second = tl.where(first + 1 >= size, tl.where(wrap == REPEAT, 0, size - 1), first + 1)
    return tl.where(first < 0, tl.where(wrap == REPEAT, size - 1, 0), first), second, position - tl.floor(position)


@triton.jit
def _between(first: tensor, second: tensor, shift: tensor, weight: tensor) -> tensor:
    start = (first >> shift & 255).to(tl.float32)
    return start + ((second >> shift & 255).to(tl.float32) - start) * weight


@triton.jit(do_not_specialize=[*SIZES, "size"])
def shade(
    image: tensor, hits: tensor, attributes: tensor, materials: tensor, texels: tensor, backs: tensor, points: tensor,
    faces: tensor, windows: tensor, views: tensor, face_count: tensor, vertex_count: tensor, width: tensor,
    size: tensor,
) -> None:  # fmt: skip
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    hit = tl.load(hits + pixel, pixel < size, 0)
    live = hit != 0
    view, face, x, y = _locate(hit, pixel, windows, face_count, width, live)
    i, j, k = load_three(faces, face, 3, live)
    ax, ay, _ = _relative(points, view * vertex_count + i, views * vertex_count, x, y, live)
    bx, by, _ = _relative(points, view * vertex_count + j, views * vertex_count, x, y, live)
    cx, cy, _ = _relative(points, view * vertex_count + k, views * vertex_count, x, y, live)
    a, b, c = bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx
    sign = tl.where(a + b + c > 0, 1.0, -1.0)
    a, b, c = _at_least(a * sign, 1e-30), _at_least(b * sign, 1e-30), _at_least(c * sign, 1e-30)
    b, c = b / (a + b + c), c / (a + b + c)
    from_behind = live & (sign > 0)
    back_i, back_j, back_k = load_three(backs, face, 3, from_behind)
    i, j, k = tl.where(from_behind, back_i, i), tl.where(from_behind, back_j, j), tl.where(from_behind, back_k, k)

    part = tl.load(attributes + i * 6 + 5, live, 0.0).to(tl.int32)
    first_texel, columns, rows = load_three(materials, part, 5, live)
    left, right, across = _taps(
        _mix(attributes, i, j, k, b, c, live), columns, tl.load(materials + part * 5 + 3, live, 0)
    )
    top, bottom, down = _taps(
        _mix(attributes + 1, i, j, k, b, c, live), rows, tl.load(materials + part * 5 + 4, live, 0)
    )
    upper_row, lower_row = texels + first_texel + top * columns, texels + first_texel + bottom * columns
    upper_left, upper_right = tl.load(upper_row + left, live, 0), tl.load(upper_row + right, live, 0)
    lower_left, lower_right = tl.load(lower_row + left, live, 0), tl.load(lower_row + right, live, 0)
    for channel in tl.static_range(3):
        upper = _between(upper_left, upper_right, 8 * channel, across)
        lower = _between(lower_left, lower_right, 8 * channel, across)
        colour = (upper + (lower - upper) * down) * _mix(attributes + 2 + channel, i, j, k, b, c, live) / 255
        tl.store(image + channel * size + pixel, colour, pixel < size)
    tl.store(image + 3 * size + pixel, live.to(tl.float32), pixel < size)


@triton.jit
def _leaves(along: tensor, start_across: tensor, end_across: tensor, direction: tensor) -> tensor:
    return ((start_across < 0) != (end_across < 0)) & (along * direction < 0)


@triton.jit
def _share(
    hits: tensor, opposite: tensor, points: tensor, faces: tensor, windows: tensor, views: tensor, face_count: tensor,
    vertex_count: tensor, width: tensor, size: tensor, pixel: tensor, hit: tensor, neighbour: tensor,
    AXIS: tl.constexpr,
) -> tensor:  # fmt: skip
    """How far `pixel` moves towards the colour of its `neighbour` along AXIS."""
    on_atlas = (pixel < size) & (neighbour >= 0) & (neighbour < size)
    other = tl.load(hits + neighbour, on_atlas, 0)
    live = on_atlas & ((hit & LAST_TRIANGLE) != (other & LAST_TRIANGLE))
    nearer = hit > other
    direction = tl.where(nearer == (neighbour > pixel), 1.0, -1.0)
    view, face, x, y = _locate(
        tl.maximum(hit, other), tl.where(nearer, pixel, neighbour), windows, face_count, width, live
    )
    i, j, k = load_three(faces, face, 3, live)
    first_point, plane = view * vertex_count, views * vertex_count
    # Swapping x and y lets one set of formulas serve both axes: u runs along the step, and v across it.
    ax, ay, az = _relative(points, first_point + i, plane, x, y, live)
    bx, by, bz = _relative(points, first_point + j, plane, x, y, live)
    cx, cy, cz = _relative(points, first_point + k, plane, x, y, live)
    if AXIS == 0:
        au, av, bu, bv, cu, cv, reached = ax, ay, bx, by, cx, cy, x + direction
    else:
        au, av, bu, bv, cu, cv, reached = ay, ax, by, bx, cy, cx, y + direction
    u0, v0, w0 = cross(bu, bv, bz, cu, cv, cz)
    u1, v1, w1 = cross(cu, cv, cz, au, av, az)
    u2, v2, w2 = cross(au, av, az, bu, bv, bz)
    sign = tl.where(w0 * az + w1 * bz + w2 * cz > 0, 1.0, -1.0)
    by_1, by_2 = _leaves(u1 * sign, cv, av, direction), _leaves(u2 * sign, av, bv, direction)
    live = live & (_leaves(u0 * sign, bv, cv, direction) | by_1 | by_2)
    u = tl.where(by_2, u2, tl.where(by_1, u1, u0)) * sign
    v = tl.where(by_2, v2, tl.where(by_1, v1, v0)) * sign
    w = tl.where(by_2, w2, tl.where(by_1, w1, w0)) * sign
    far = tl.load(opposite + face * 3 + tl.where(by_2, 2, by_1.to(tl.int32)), live, 0)
    fx, fy, fz = _relative(points, first_point + far, plane, x, y, live)
    folds = (u * fx + v * fy if AXIS == 0 else u * fy + v * fx) + w * fz > 0
    drawn = (tl.load(windows + view * 6 + AXIS, live, 0) < reached) & (
        reached < tl.load(windows + view * 6 + AXIS + 2, live, 0)
    )
    crossing = w / tl.abs(u)
    live = live & folds & drawn & (tl.abs(u) >= tl.abs(v)) & (crossing > -SLACK) & (crossing < 1 + SLACK)
    share = tl.where(nearer, 0.5 - crossing, crossing - 0.5)
    return tl.where(live, tl.minimum(tl.maximum(share, 0.0), 0.5), 0.0)


@triton.jit
def _pull(channel: tensor, neighbour: tensor, share: tensor, own: tensor) -> tensor:
    return share * (tl.load(channel + neighbour, share > 0, 0.0) - own)


@triton.jit(do_not_specialize=[*SIZES, "size"])
def blend(
    out: tensor, image: tensor, hits: tensor, opposite: tensor, points: tensor, faces: tensor, windows: tensor,
    views: tensor, face_count: tensor, vertex_count: tensor, width: tensor, size: tensor,
) -> None:  # fmt: skip
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    hit = tl.load(hits + pixel, pixel < size, 0)
    # fmt: off
    left = _share(hits, opposite, points, faces, windows, views, face_count, vertex_count, width, size,
                  pixel, hit, pixel - 1, 0)
    right = _share(hits, opposite, points, faces, windows, views, face_count, vertex_count, width, size,
                   pixel, hit, pixel + 1, 0)
    up = _share(hits, opposite, points, faces, windows, views, face_count, vertex_count, width, size,
                pixel, hit, pixel - width, 1)
    down = _share(hits, opposite, points, faces, windows, views, face_count, vertex_count, width, size,
                  pixel, hit, pixel + width, 1)
    # fmt: on
    for index in tl.static_range(4):
        channel = image + index * size
        own = tl.load(channel + pixel, pixel < size, 0.0)
        value = own + _pull(channel, pixel - 1, left, own) + _pull(channel, pixel + 1, right, own)
        value += _pull(channel, pixel - width, up, own) + _pull(channel, pixel + width, down, own)
        tl.store(out + index * size + pixel, tl.where(value > 1, 1.0, _at_least(value, 0.0)), pixel < size)


def colour(projection: Projection, hits: Tensor, antialias: bool) -> Tensor:
    mesh, (_, views, vertex_count) = projection.mesh, projection.points.shape
    scene = (
        projection.points,
        mesh.faces,
        projection.windows,
        views,
        len(mesh.faces),
        vertex_count,
        projection.atlas.width,
    )
    grid = (triton.cdiv(len(hits), BLOCK.value),)
    image = projection.points.new_empty(4, len(hits))
    backs = mesh.faces if mesh.backs is None else mesh.backs
    shade[grid](image, hits, mesh.attributes, mesh.materials, mesh.texels, backs, *scene, len(hits))
    if not antialias:
        return image.clamp_(0, 1)
    blended = image.new_empty(image.shape)
    blend[grid](blended, image, hits, mesh.opposite, *scene, len(hits))
    return blended


def draw(projection: Projection, antialias: bool) -> Tensor:
    return colour(projection, rasterise(projection), antialias)
