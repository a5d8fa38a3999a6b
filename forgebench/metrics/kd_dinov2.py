"""The kernel distance between the DINOv2 features of a cell's views and those of their references."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import Better, Input, Metric, SetDistance
from forgebench.metrics.dinov2 import NETWORK, OPTIONS, features

if TYPE_CHECKING:
    from numpy import ndarray

_ROWS = 512  # This many rows of the kernel's matrix are held at once.


def kernel_distance(first: "ndarray", second: "ndarray") -> float:
    """Give the unbiased squared MMD of two (N, D) sets under the kernel (x·y / D + 1)³, from every pair of samples."""
    across = sum(
        _kernel(first[start : start + _ROWS], second).sum(dtype=float) for start in range(0, len(first), _ROWS)
    )
    return float(_mean_within(first) + _mean_within(second) - 2 * across / (len(first) * len(second)))


def _mean_within(samples: "ndarray") -> float:
    """Average the kernel over the pairs of different samples. It is symmetric, so half of them are computed."""
    total = 0.0
    for start in range(0, len(samples), _ROWS):
        kernel = _kernel(samples[start : start + _ROWS], samples[start:])
        square = kernel[:, :_ROWS]
        total += 2 * kernel.sum(dtype=float) - square.sum(dtype=float) - square.trace(dtype=float)
    return total / (len(samples) * (len(samples) - 1))


def _kernel(rows: "ndarray", columns: "ndarray") -> "ndarray":
    base = rows @ columns.T / rows.shape[1] + 1
    return base * base * base


METRICS = [
    Metric(
        "kd_dinov2", "KD-DINOv2", Input.IMAGES, Better.LOWER, OPTIONS, features,
        network=NETWORK, over_set=SetDistance(kernel_distance, enough_views=1000),
    )
]  # fmt: skip
