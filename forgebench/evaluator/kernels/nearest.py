"""Twin of `neighbours.nearest_by_all_pairs` that skips blocks of points too far away to matter."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor

from forgebench.evaluator.geometry.z_order import z_codes

QUERIES = tl.constexpr(32)
TARGETS = tl.constexpr(128)
_FAR = 1e18  # Squared distances within this stay finite in float32.


class Blocks:
    """Points in Z-order, so that each run of them is compact, with the box of each run."""

    def __init__(self, points: Tensor) -> None:
        # A NaN would become an index out of range, here and in `search`, and that breaks the whole CUDA context.
        points = points.nan_to_num(_FAR).clamp_(-_FAR, _FAR)
        order = z_codes(points).argsort(stable=True)
        self.count = len(points)
        self.order = torch.cat([order, order[-1:].expand(-len(points) % TARGETS.value)])
        self.points = points[self.order].T.contiguous()
        self.low, self.high = torch.aminmax(self.points.view(3, -1, TARGETS.value), dim=2)

    def nearest_in(self, targets: "Blocks") -> Tensor:
        found, blocks = self.order.new_empty(self.count), targets.low.shape[1]
        search[(triton.cdiv(self.count, QUERIES.value),)](
            found, self.points, self.order, self.count, len(self.order),
            targets.points, targets.order, targets.low, targets.high, blocks,
            BOXES=max(1024, triton.next_power_of_2(blocks)),
        )  # fmt: skip
        return found


@triton.jit
def _gap(queries: tensor, low: tensor, high: tensor, live: tensor) -> tensor:
    """Squared distance along one axis from the queries' box to each block's."""
    gap = tl.maximum(tl.load(low, live, float("inf")) - tl.max(queries), tl.min(queries) - tl.load(high, live, 0.0))
    return tl.maximum(gap, 0.0) * tl.maximum(gap, 0.0)


@triton.jit(do_not_specialize=["count", "blocks"])
def search(
    found: tensor, queries: tensor, query_order: tensor, count: tensor, padded: tensor, targets: tensor,
    target_order: tensor, low: tensor, high: tensor, blocks: tensor, BOXES: tl.constexpr,
) -> None:  # fmt: skip
    query = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    x, y, z = tl.load(queries + query), tl.load(queries + padded + query), tl.load(queries + 2 * padded + query)
    box = tl.arange(0, BOXES)
    gaps = _gap(x, low + box, high + box, box < blocks) + _gap(y, low + blocks + box, high + blocks + box, box < blocks)
    gaps += _gap(z, low + 2 * blocks + box, high + 2 * blocks + box, box < blocks)
    best, best_target = tl.full([QUERIES], float("inf"), tl.float32), tl.zeros([QUERIES], tl.int32)
    gap, block = tl.min(gaps, 0, return_indices=True)
    while gap < tl.max(best):
        at = targets + block * TARGETS + tl.arange(0, TARGETS)[:, None]
        dx, dy = tl.load(at) - x[None, :], tl.load(at + blocks * TARGETS) - y[None, :]
        dz = tl.load(at + 2 * blocks * TARGETS) - z[None, :]
        squared, target = tl.min(dx * dx + dy * dy + dz * dz, 0, return_indices=True)
        best_target = tl.where(squared < best, block * TARGETS + target, best_target)
        best = tl.minimum(best, squared)
        gaps = tl.where(box == block, float("inf"), gaps)
        gap, block = tl.min(gaps, 0, return_indices=True)
    tl.store(found + tl.load(query_order + query), tl.load(target_order + best_target), query < count)
