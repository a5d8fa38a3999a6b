"""Twin of `volume.solids`. Each column of 128 voxels along z is two 64-bit words."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

from forgebench.evaluator.geometry import volume
from forgebench.evaluator.kernels.raster import cross, load_three

GRID = tl.constexpr(volume.GRID)
NEEDLE = tl.constexpr(volume.NEEDLE)
BLOCK = tl.constexpr(128)


@triton.jit
def _narrow(first: tensor, stop: tensor, slope: tensor, offset: tensor) -> tuple[tensor, ...]:
    crossing = tl.ceil(-offset / slope)
    first = tl.where(slope > 0, tl.maximum(first, crossing), first)
    stop = tl.where(slope < 0, tl.minimum(stop, crossing), stop)
    return first, tl.where((slope == 0) & (offset < 0), 0.0, stop)


@triton.jit
def _edge(
    first: tensor, stop: tensor, u: tensor, turn: tensor, start_u: tensor, start_v: tensor, end_u: tensor,
    end_v: tensor,
) -> tuple[tensor, ...]:  # fmt: skip
    along_u, along_v = (start_v - end_v) * turn, (end_u - start_u) * turn
    reach = tl.maximum(along_u, 0.0) + tl.maximum(along_v, 0.0)
    return _narrow(first, stop, along_v, reach + along_u * (u - start_u) - along_v * start_v)


@triton.jit
def _shadow(
    first: tensor, stop: tensor, u: tensor, au: tensor, av: tensor, bu: tensor, bv: tensor, cu: tensor, cv: tensor
) -> tuple[tensor, ...]:
    """Narrow a run along v to the cells of row `u` that a flat triangle overlaps."""
    turn = tl.where((bu - au) * (cv - bv) >= (bv - av) * (cu - bu), 1.0, -1.0)
    first, stop = _edge(first, stop, u, turn, au, av, bu, bv)
    first, stop = _edge(first, stop, u, turn, bu, bv, cu, cv)
    return _edge(first, stop, u, turn, cu, cv, au, av)


@triton.jit
def _plane(
    first: tensor, stop: tensor, nx: tensor, ny: tensor, nz: tensor, dx: tensor, dy: tensor, z: tensor
) -> tuple[tensor, ...]:
    reach = tl.maximum(nx, 0.0) + tl.maximum(ny, 0.0) + tl.maximum(nz, 0.0)
    return _narrow(first, stop, nz, reach + nx * dx + ny * dy - nz * z)


@triton.jit
def _cells(a: tensor, b: tensor, c: tensor) -> tuple[tensor, ...]:
    """Find the run of cells that three coordinates span. It stays on the grid, so that no write can leave it."""
    first, stop = tl.floor(tl.minimum(a, tl.minimum(b, c))), tl.floor(tl.maximum(a, tl.maximum(b, c))) + 1
    return tl.where(first < 0, 0.0, first), tl.where(stop > GRID, 1.0 * GRID, stop)


@triton.jit
def _bits_below(count: tensor) -> tensor:
    whole = tl.minimum(tl.maximum(count, 0.0), 63.0).to(tl.int64)
    return tl.where(count >= 64, -1, (tl.full(whole.shape, 1, tl.int64) << whole) - 1)


@triton.jit(do_not_specialize=["face_count"])
def touch(shell: tensor, vertices: tensor, faces: tensor, face_count: tensor) -> None:
    face = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = face < face_count
    i, j, k = load_three(faces, face, 3, live)
    ax, ay, az = load_three(vertices, i, 3, live)
    bx, by, bz = load_three(vertices, j, 3, live)
    cx, cy, cz = load_three(vertices, k, 3, live)
    nx, ny, nz = cross(bx - ax, by - ay, bz - az, cx - ax, cy - ay, cz - az)
    flat = tl.abs(nx) + tl.abs(ny) + tl.abs(nz) > NEEDLE
    nx, ny, nz = tl.where(flat, nx, 0.0), tl.where(flat, ny, 0.0), tl.where(flat, nz, 0.0)
    x, x_stop = _cells(ax, bx, cx)
    y_low, y_high = _cells(ay, by, cy)
    z_low, z_high = _cells(az, bz, cz)
    x += tl.program_id(1)
    while tl.max((live & (x < x_stop)).to(tl.int32)) > 0:
        y, y_stop = _shadow(y_low, y_high, x, ax, ay, bx, by, cx, cy)
        z_first, z_stop = _shadow(z_low, z_high, x, ax, az, bx, bz, cx, cz)
        while tl.max((live & (x < x_stop) & (y < y_stop)).to(tl.int32)) > 0:
            first, stop = _shadow(z_first, z_stop, y, ay, az, by, bz, cy, cz)
            first, stop = _plane(first, stop, nx, ny, nz, x - ax, y - ay, az)
            first, stop = _plane(first, stop, -nx, -ny, -nz, x - ax, y - ay, az)
            for word in tl.static_range(2):
                bits = _bits_below(stop - 64 * word) & ~_bits_below(first - 64 * word)
                wanted = live & (x < x_stop) & (y < y_stop) & (bits != 0)
                tl.atomic_or(shell + (x * GRID + y).to(tl.int32) * 2 + word, bits, wanted, sem="relaxed")
            y += 1
        x += tl.num_programs(1)


@triton.jit
def _spread(reached: tensor, free: tensor) -> tensor:
    """Extend the set bits through the runs of `free` that hold them, doubling the reach at each step."""
    upward, downward = free, free
    for power in tl.static_range(6):
        reached |= (upward & (reached << (1 << power))) | (downward & (reached >> (1 << power)))
        upward &= upward << (1 << power)
        downward &= downward >> (1 << power)
    return reached


@triton.jit
def _words(column: tensor) -> tuple[tensor, ...]:
    return tl.load(column).to(tl.uint64, bitcast=True), tl.load(column + 1).to(tl.uint64, bitcast=True)


@triton.jit(do_not_specialize=["voxel_words"])
def flood(outside: tensor, shell: tensor, voxel_words: tensor) -> None:
    """Sweep the outside in along ±x and ±y, spreading along z at each step, until nothing changes."""
    lane = tl.arange(0, GRID)
    outside += tl.program_id(0) * voxel_words
    shell += tl.program_id(0) * voxel_words
    sweep, last_change = 0, 0
    # The outside is complete once all four directions have added nothing.
    while sweep < last_change + 4:
        low = tl.full([GRID], -1, tl.int64).to(tl.uint64, bitcast=True)
        high, changed = low, lane < 0
        for step in range(GRID):
            layer = tl.where(sweep % 4 < 2, step, GRID - 1 - step)
            column = 2 * tl.where(sweep % 2 == 0, layer * GRID + lane, lane * GRID + layer)
            shell_low, shell_high = _words(shell + column)
            old_low, old_high = _words(outside + column)
            ones = tl.full([GRID], -1, tl.int64).to(tl.uint64, bitcast=True)
            free_low, free_high = shell_low ^ ones, shell_high ^ ones
            low = _spread((low | old_low | (old_high << 63)) & free_low, free_low)
            high = _spread((high | old_high | (low >> 63)) & free_high, free_high)
            changed |= (low != old_low) | (high != old_high)
            tl.store(outside + column, low.to(tl.int64, bitcast=True))
            tl.store(outside + column + 1, high.to(tl.int64, bitcast=True))
        tl.debug_barrier()
        sweep += 1
        last_change = tl.where(tl.max(changed.to(tl.int32)) > 0, sweep, last_change)


def solids(meshes: list[tuple[Tensor, Tensor]]) -> Tensor:
    device, side = meshes[0][0].device, volume.GRID
    shells, outside = torch.zeros(2, len(meshes), side, side, 2, dtype=torch.int64, device=device)
    for shell, (vertices, faces) in zip(shells, meshes, strict=True):
        # Few faces are large ones, whose rows are worth sharing out.
        touch[(triton.cdiv(len(faces), BLOCK.value), 16 if len(faces) < 20_000 else 2)](
            shell, vertices, faces, len(faces)
        )
    flood[(len(meshes),)](outside, shells, side * side * 2)
    bits = outside.view(torch.uint8)[..., None] >> torch.arange(8, dtype=torch.uint8, device=device)
    return (bits & 1 == 0).flatten(-2)
