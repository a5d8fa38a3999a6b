"""Runs of integers inside convex shapes: what rasterising and voxelising have in common.

Solving for each row's run, rather than testing a bounding box, makes a long thin triangle cost what it covers.
"""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor

from forgebench.evaluator.device import is_gpu


def piece_size(device: torch.device) -> int:
    """Elements handled at once: enough to fill a GPU, or few enough to stay in a CPU's cache."""
    return 1 << 21 if is_gpu(device) else 1 << 18


def narrow(first: Tensor, stop: Tensor, slope: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    """Cut each run [first, stop) down to the x with slope·x + offset ≥ 0 in all (K, N) constraints.

    An x exactly on a falling constraint is left out, so that two shapes with a common edge never both hold it.
    """
    crossing = (-offset / slope).ceil_()
    first = torch.maximum(first, crossing.masked_fill(slope <= 0, -torch.inf).amax(0))
    stop = torch.minimum(stop, crossing.masked_fill_(slope >= 0, torch.inf).amin(0))
    return first, torch.where(((slope == 0) & (offset < 0)).any(0), first, stop)


def expand(first: Tensor, stop: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Every integer of the (N,) float64 runs [first, stop), with the index of its run, in pieces of bounded size."""
    if not len(first):
        return
    counts = (stop - first).clamp_(min=0).long()
    ends = counts.cumsum(0)
    shift = first - (ends - counts)
    marks = torch.arange(0, int(ends[-1]), piece_size(first.device), device=first.device)
    cuts = [*torch.searchsorted(ends, marks, right=True).tolist(), len(first)]
    for low, high in pairwise(cuts):
        if low < high:
            run = torch.repeat_interleave(counts[low:high]).add_(low)
            yield (
                run,
                torch.arange(len(run), device=run.device).add_(ends[low] - counts[low]) + shift.index_select(0, run),
            )
