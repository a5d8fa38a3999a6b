"""`composite.composite` as one Triton kernel, with a program for each tile."""

import triton
import triton.language as tl
from torch import Tensor

from forgebench.evaluator.render.splats.composite import MAX_ALPHA, STOP, TILE
from forgebench.evaluator.render.splats.project import MIN_ALPHA

CONSTANTS = {"TILE": TILE, "STEP": 32, "MIN_ALPHA": MIN_ALPHA, "MAX_ALPHA": MAX_ALPHA, "STOP": STOP}


def composite(table: Tensor, queue: Tensor, bounds: Tensor, columns: int, rgba: Tensor, transmittance: Tensor) -> None:
    blend_tile[(len(rgba),)](table, queue, bounds, rgba, transmittance, columns, **CONSTANTS)


@triton.jit(do_not_specialize=["columns"])
def blend_tile(  # type: ignore[no-untyped-def]
    table, queue, bounds, rgba, transmittance, columns,
    TILE: tl.constexpr, STEP: tl.constexpr, MIN_ALPHA: tl.constexpr, MAX_ALPHA: tl.constexpr, STOP: tl.constexpr,
):  # fmt: skip
    tile = tl.program_id(0)
    within = tl.arange(0, TILE * TILE)
    pixels = tile * TILE * TILE + within
    sample_x = ((tile % columns) * TILE + within % TILE).to(tl.float32) + 0.5
    sample_y = ((tile // columns) * TILE + within // TILE).to(tl.float32) + 0.5

    ahead = tl.load(transmittance + pixels)
    # A sum for each pixel and slot, so that the loop has no need to add across threads.
    red = tl.zeros((TILE * TILE, STEP), tl.float32)
    green = tl.zeros((TILE * TILE, STEP), tl.float32)
    blue = tl.zeros((TILE * TILE, STEP), tl.float32)
    cover = tl.zeros((TILE * TILE, STEP), tl.float32)

    head = tl.load(bounds + tile)
    end = tl.load(bounds + tile + 1)
    while (head < end) & (tl.max(ahead, 0) > 0):
        places = head + tl.arange(0, STEP)
        real = places < end
        row = table + 10 * tl.load(queue + places, mask=real, other=0)[None, :]
        dx = sample_x[:, None] - tl.load(row)
        dy = sample_y[:, None] - tl.load(row + 1)
        across = tl.load(row + 2) * dx + tl.load(row + 3) * dy
        down = tl.load(row + 4) * dy
        alpha = tl.minimum(tl.exp(tl.load(row + 5) - down * down - across * across), MAX_ALPHA)
        alpha = tl.where(real[None, :] & (alpha > MIN_ALPHA), alpha, 0.0)

        behind = tl.cumprod(1 - alpha, 1) * ahead[:, None]
        behind = tl.where(behind > STOP, behind, 0.0)
        weight = alpha / (1 - alpha) * behind
        red += weight * tl.load(row + 6)
        green += weight * tl.load(row + 7)
        blue += weight * tl.load(row + 8)
        cover += weight
        ahead = tl.min(behind, 1)
        head += STEP

    tl.store(transmittance + pixels, ahead)
    out = rgba + 4 * pixels
    tl.store(out, tl.load(out) + tl.sum(red, 1))
    tl.store(out + 1, tl.load(out + 1) + tl.sum(green, 1))
    tl.store(out + 2, tl.load(out + 2) + tl.sum(blue, 1))
    tl.store(out + 3, tl.load(out + 3) + tl.sum(cover, 1))
