"""Twin of `render.raster`. A thread draws each small triangle, and a whole block each large one."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

from forgebench.evaluator.render import cameras, raster
from forgebench.evaluator.render.projection import Projection

NEAR = tl.constexpr(cameras.NEAR)
SUBPIXELS = tl.constexpr(raster.SUBPIXELS)
GUARD_BAND = tl.constexpr(raster.GUARD_BAND)
LAST_TRIANGLE = tl.constexpr(raster.LAST_TRIANGLE)
SMALL_BOX = tl.constexpr(192)  # pixels
BLOCK = tl.constexpr(128)

SIZES = ["views", "face_count", "vertex_count", "width"]


@triton.jit
def load_point(points: tensor, index: tensor, plane: tensor, live: tensor) -> tuple[tensor, ...]:
    x = tl.load(points + index, live, 0.0)
    return x, tl.load(points + plane + index, live, 0.0), tl.load(points + 2 * plane + index, live, 1.0)


@triton.jit
def load_three(table: tensor, row: tensor, row_length: tensor, live: tensor) -> tuple[tensor, ...]:
    at = table + row * row_length
    return tl.load(at, live, 0), tl.load(at + 1, live, 0), tl.load(at + 2, live, 0)


@triton.jit
def cross(x1: tensor, y1: tensor, z1: tensor, x2: tensor, y2: tensor, z2: tensor) -> tuple[tensor, ...]:
    return y1 * z2 - z1 * y2, z1 * x2 - x1 * z2, x1 * y2 - y1 * x2


@triton.jit
def _snap(
    points: tensor, index: tensor, plane: tensor, x0: tensor, y0: tensor, x1: tensor, y1: tensor, live: tensor
) -> tuple[tensor, ...]:
    """The vertex, its depth weight, whether it snapped, and the sides of the view that it lies beyond."""
    x, y, z = load_point(points, index, plane, live)
    beyond = (z < NEAR).to(tl.int32) + 2 * (x < x0 * z).to(tl.int32) + 4 * (y < y0 * z).to(tl.int32)
    beyond += 8 * (x > x1 * z).to(tl.int32) + 16 * (y > y1 * z).to(tl.int32)
    x, y, z = x.to(tl.float64), y.to(tl.float64), z.to(tl.float64)
    grid_x, grid_y = tl.floor(x / z * SUBPIXELS + 0.5) / SUBPIXELS, tl.floor(y / z * SUBPIXELS + 0.5) / SUBPIXELS
    on = (z >= NEAR) & (tl.abs(grid_x) < GUARD_BAND) & (tl.abs(grid_y) < GUARD_BAND)
    return tl.where(on, grid_x, x), tl.where(on, grid_y, y), tl.where(on, 1.0, z), tl.where(on, 1 / z, 1.0), on, beyond


@triton.jit
def _run(a: tensor, b: tensor, c: tensor, snapped: tensor, low: tensor, high: tensor) -> tuple[tensor, ...]:
    """The first pixel centre within three coordinates, and how many there are."""
    first = tl.where(snapped, tl.ceil(tl.minimum(a, tl.minimum(b, c)) - 0.5).to(tl.int32), low)
    stop = tl.where(snapped, tl.ceil(tl.maximum(a, tl.maximum(b, c)) - 0.5).to(tl.int32), high)
    first = tl.maximum(first, low)
    return first, tl.maximum(tl.minimum(stop, high) - first, 0)


@triton.jit
def _inside(a: tensor, b: tensor, c: tensor, x: tensor, y: tensor, area: tensor) -> tensor:
    value = (a * x + b * y + c) * area
    return (value > 0) | ((value == 0) & (a * area >= 0))


@triton.jit
def _draw(
    hits: tensor, points: tensor, faces: tensor, windows: tensor, views: tensor, face_count: tensor,
    vertex_count: tensor, width: tensor, triangle: tensor, live: tensor, start: tensor, step: tensor, limit: tensor,
) -> tensor:  # fmt: skip
    """Test pixels start, start + step, ... of each triangle's box. Returns which boxes were skipped as over `limit`."""
    view = triangle // face_count
    x0, y0, x1 = load_three(windows, view, 6, live)
    y1, left, top = load_three(windows + 3, view, 6, live)
    i, j, k = load_three(faces, triangle % face_count, 3, live)
    first_point, plane = view * vertex_count, views * vertex_count
    ax, ay, az, a_weight, a_on, a_beyond = _snap(points, first_point + i, plane, x0, y0, x1, y1, live)
    bx, by, bz, b_weight, b_on, b_beyond = _snap(points, first_point + j, plane, x0, y0, x1, y1, live)
    cx, cy, cz, c_weight, c_on, c_beyond = _snap(points, first_point + k, plane, x0, y0, x1, y1, live)
    a0, b0, c0 = cross(bx, by, bz, cx, cy, cz)
    a1, b1, c1 = cross(cx, cy, cz, ax, ay, az)
    a2, b2, c2 = cross(ax, ay, az, bx, by, bz)
    area = a0 * ax + b0 * ay + c0 * az
    depth_x = (a0 * a_weight + a1 * b_weight + a2 * c_weight) / area
    depth_y = (b0 * a_weight + b1 * b_weight + b2 * c_weight) / area
    depth = (c0 * a_weight + c1 * b_weight + c2 * c_weight) / area
    first_x, columns = _run(ax, bx, cx, a_on & b_on & c_on, x0, x1)
    first_y, rows = _run(ay, by, cy, a_on & b_on & c_on, y0, y1)
    box = tl.where(live & (area != 0) & ((a_beyond & b_beyond & c_beyond) == 0), columns * rows, 0)
    skipped = box > limit
    box = tl.where(skipped, 0, box)
    columns = tl.maximum(columns, 1)
    number = (triangle ^ LAST_TRIANGLE).to(tl.int64)
    largest, done = tl.max(box), 0
    while done < largest:
        at = start + done
        column, row = first_x + at % columns, first_y + at // columns
        x, y = column.to(tl.float64) + 0.5, row.to(tl.float64) + 0.5
        covered = _inside(a0, b0, c0, x, y, area) & _inside(a1, b1, c1, x, y, area) & _inside(a2, b2, c2, x, y, area)
        nearness = (depth_x * x + depth_y * y + depth).to(tl.float32)
        hit = (nearness.to(tl.int32, bitcast=True).to(tl.int64) << 32) | number
        shown = covered & (at < box) & (nearness <= 1 / NEAR)
        tl.atomic_max(hits + (top + row) * width + left + column, hit, shown, sem="relaxed")
        done += step
    return skipped


@triton.jit(do_not_specialize=SIZES)
def draw_small(
    hits: tensor, queued: tensor, queue: tensor, points: tensor, faces: tensor, windows: tensor, views: tensor,
    face_count: tensor, vertex_count: tensor, width: tensor,
) -> None:  # fmt: skip
    triangle = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live, zeros = triangle < views * face_count, tl.zeros([BLOCK], tl.int32)
    large = _draw(
        hits, points, faces, windows, views, face_count, vertex_count, width, triangle, live, zeros, 1, SMALL_BOX
    )
    tl.store(queue + tl.atomic_add(queued + zeros, 1, large, sem="relaxed"), triangle, large)


@triton.jit(do_not_specialize=SIZES)
def draw_large(
    hits: tensor, queued: tensor, queue: tensor, points: tensor, faces: tensor, windows: tensor, views: tensor,
    face_count: tensor, vertex_count: tensor, width: tensor,
) -> None:  # fmt: skip
    entry, entries = tl.program_id(0), tl.load(queued)
    start, step = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.num_programs(1) * BLOCK
    while entry < entries:
        triangle = tl.load(queue + entry + tl.zeros([BLOCK], tl.int32))
        live = triangle >= 0
        _draw(
            hits,
            points,
            faces,
            windows,
            views,
            face_count,
            vertex_count,
            width,
            triangle,
            live,
            start,
            step,
            LAST_TRIANGLE,
        )
        entry += tl.num_programs(0)


def rasterise(projection: Projection, large_grid: tuple[int, int] = (2048, 2)) -> Tensor:
    atlas, faces = projection.atlas, projection.mesh.faces
    _, views, vertex_count = projection.points.shape
    hits = faces.new_zeros(atlas.height * atlas.width, dtype=torch.int64)
    queued, queue = faces.new_zeros(1), faces.new_empty(views * len(faces))
    arguments = (
        hits,
        queued,
        queue,
        projection.points,
        faces,
        projection.windows,
        views,
        len(faces),
        vertex_count,
        atlas.width,
    )
    draw_small[(triton.cdiv(len(queue), BLOCK.value),)](*arguments)
    draw_large[large_grid](*arguments)
    return hits
