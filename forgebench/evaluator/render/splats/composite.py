"""Blend ellipses into square tiles of pixels, front to back. `kernel.py` does the same in Triton."""

import math

import torch
from torch import Tensor
from torch.nn.functional import threshold

from forgebench.evaluator.render.splats.project import MIN_ALPHA

TILE = 8
MAX_ALPHA = 0.999
STOP = 1e-4  # a splat that would bring a pixel's transmittance down to this is left out, with all behind it

_SPLATS_A_STEP = 32
_TILES_A_STEP = {"cpu": 128, "cuda": 8192}  # a CPU's share stays in its cache


def composite(table: Tensor, queue: Tensor, bounds: Tensor, columns: int, rgba: Tensor, transmittance: Tensor) -> None:
    """Blend rows `queue[bounds[t]:bounds[t + 1]]` of `table` into tile t, of a grid that is `columns` tiles wide.

    Updates `rgba` (tiles, TILE², 4) and `transmittance` (tiles, TILE²), which is 0 for a pixel that has stopped.
    """
    slots = torch.arange(_SPLATS_A_STEP, device=table.device)
    tiles = torch.arange(len(rgba), device=table.device)
    heads, ends = bounds[:-1], bounds[1:]
    while len(waiting := ((heads < ends) & (transmittance[tiles].amax(1) > 0)).nonzero()[:, 0]):
        tiles, heads, ends = tiles[waiting], heads[waiting], ends[waiting]
        for part in zip(*(each.split(_TILES_A_STEP[table.device.type]) for each in (tiles, heads, ends)), strict=True):
            tile, head, end = part
            places = head[:, None] + slots
            rows = table.index_select(0, queue[places.clamp(max=len(queue) - 1)].flatten()).view(*places.shape, -1)
            alpha = _alpha(rows, places < end[:, None], tile % columns, tile // columns)

            passing = 1 - alpha
            behind = threshold(passing.cumprod(2).mul_(transmittance[tile, :, None]), STOP, 0, inplace=True)
            transmittance[tile] = behind[..., -1]
            rgba[tile] += alpha.div_(passing).mul_(behind) @ rows[..., 6:].contiguous()
        heads = heads + _SPLATS_A_STEP


def _alpha(rows: Tensor, real: Tensor, column: Tensor, row: Tensor) -> Tensor:
    """(tiles, TILE², K) alpha of (tiles, K, 10) table rows, of which those not `real` are padding."""
    x, y, p, q, r, log_opacity = rows[..., :6].permute(2, 0, 1).contiguous()[:, :, None]
    samples = torch.arange(TILE, device=rows.device)[:, None] + 0.5
    dx, dy = TILE * column[:, None, None] + samples - x, TILE * row[:, None, None] + samples - y  # (tiles, TILE, K)
    peak = log_opacity.where(real[:, None], -torch.inf) - (r * dy).square()
    across = (p * dx)[:, None] + (q * dy)[:, :, None]
    exponent = torch.addcmul(peak[:, :, None], across, across, value=-1, out=across)
    # The floor changes no result. It keeps exp off its slow path for denormal numbers.
    alpha = exponent.clamp_(math.log(MIN_ALPHA) - 1, math.log(MAX_ALPHA)).exp_()
    return threshold(alpha, MIN_ALPHA, 0, inplace=True).flatten(1, 2)
