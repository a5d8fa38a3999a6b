"""A point cloud in a mesh's place: which of its points a protocol takes, and what that does to the numbers."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from forgebench.evaluator.device import upload
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.protocols.options import Options

# The gaps between points shrink with the root of their number, so at this share of them they are 5% wider.
_ENOUGH = 0.9


def thinned(values: Tensor, count: int, stream: int | None) -> Tensor:
    """Keep at most `count` rows, at random. More points than a mesh gets would lower the distances to them."""
    return values if len(values) <= count else values[_subset(len(values), count, stream, values.device)]


def cloud_flags(prediction: DeviceMesh, gt: DeviceMesh, options: Options) -> dict[str, str]:
    """Remark on a cloud that cannot give the points which the protocol would take from a mesh."""
    sides = (("the prediction", prediction), ("the GT", gt))
    counts = {name: len(shape.vertices) for name, shape in sides if shape.is_cloud}
    sparse = {name: count for name, count in counts.items() if count < _ENOUGH * options.samples}
    if not sparse or options.points != "samples":
        return {}
    sizes = " and ".join(f"{name} has {count:,}" for name, count in sparse.items())
    return {
        "sparse_cloud": f"{sizes} of the {options.samples:,} points that a mesh would get, so the gaps between them "
        f"add to the distances; to compare it with meshes, use --set samples={min(sparse.values())}"
    }


@lru_cache(maxsize=4)
def _subset(total: int, count: int, stream: int | None, device: torch.device) -> Tensor:
    return upload(np.random.RandomState(stream or 0).permutation(total)[:count].copy(), device)
