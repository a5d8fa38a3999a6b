"""Blend ellipses into square tiles of pixels, front to back. `kernels/splats.py` does the same in Triton."""

import math

import torch
from torch import Tensor
from torch.nn.functional import threshold

from forgebench.evaluator.render.splats.project import MIN_ALPHA

TILE = 8
MAX_ALPHA = 0.999
STOP = 1e-4  # a splat that would bring a pixel's transmittance down to this is left out, with all behind it

_LOG2_E = math.log2(math.e)
_SPLATS_A_STEP = 32
_TILES_A_STEP = {"cpu": 256, "cuda": 8192}  # a CPU's share stays in its cache


def composite(table: Tensor, queue: Tensor, bounds: Tensor, columns: int, rgba: Tensor, transmittance: Tensor) -> None:
    """Blend rows `queue[bounds[t]:bounds[t + 1]]` of `table` into tile t, of a grid that is `columns` tiles wide.

    Updates `rgba` (tiles, TILE², 4) and `transmittance` (tiles, TILE²), which is 0 for a pixel that has stopped.
    """
    slots = torch.arange(_SPLATS_A_STEP, device=table.device)
    tiles = torch.arange(len(rgba), device=table.device)
    corners = TILE * torch.stack([tiles % columns, tiles // columns]).float()
    heads, ends = bounds[:-1], bounds[1:]
    while len(waiting := ((heads < ends) & (transmittance[tiles].amax(1) > 0)).nonzero()[:, 0]):
        tiles, heads, ends = tiles[waiting], heads[waiting], ends[waiting]
        for part in zip(*(each.split(_TILES_A_STEP[table.device.type]) for each in (tiles, heads, ends)), strict=True):
            tile, head, end = part
            places = head[:, None] + slots
            rows = table.index_select(0, queue[places.clamp(max=len(queue) - 1)].flatten()).view(*places.shape, -1)
            alpha = _alpha(rows, places < end[:, None], corners.index_select(1, tile))

            passing = 1 - alpha
            behind = passing.cumprod(2).mul_(transmittance.index_select(0, tile)[..., None])
            transmittance.index_copy_(0, tile, threshold(behind, STOP, 0, inplace=True)[..., -1])
            # With the four channels as rows, a CPU's product is four times faster.
            colour = rows[..., 6:].mT.contiguous() @ alpha.div_(passing).mul_(behind).mT
            rgba.index_copy_(0, tile, rgba.index_select(0, tile).add_(colour.mT))
        heads = heads + _SPLATS_A_STEP


def _alpha(rows: Tensor, real: Tensor, corners: Tensor) -> Tensor:
    """(tiles, TILE², K) alpha of (tiles, K, 10) table rows, of which those not `real` are padding."""
    x, y, p, q, r, log_opacity = rows[..., :6].permute(2, 0, 1).contiguous()[:, :, None]
    samples = torch.arange(TILE, device=rows.device)[:, None] + 0.5
    dx, dy = corners[0, :, None, None] + samples - x, corners[1, :, None, None] + samples - y  # (tiles, TILE, K)
    # The exponent is to base 2, which a CPU raises in half the time.
    peak = (log_opacity.where(real[:, None], -torch.inf) - (r * dy).square()).mul_(_LOG2_E)
    across = (p * dx)[:, None] + (q * dy)[:, :, None]
    exponent = torch.addcmul(peak[:, :, None], across, across, value=-_LOG2_E, out=across)
    # The floor changes no result. It keeps exp2 off its slow path for denormal numbers.
    alpha = exponent.clamp_(math.log2(MIN_ALPHA) - 1, math.log2(MAX_ALPHA)).exp2_()
    return threshold(alpha, MIN_ALPHA, 0, inplace=True).flatten(1, 2)
