"""The Fréchet distance between Gaussians fitted to the DINOv2 features of a cell's views and of their references."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import Better, Input, Metric, SetDistance
from forgebench.metrics.dinov2 import NETWORK, OPTIONS, features

if TYPE_CHECKING:
    from numpy import ndarray


def frechet_distance(first: "ndarray", second: "ndarray") -> float:
    """Compare two (N, D) sets, by their means and sample covariances."""
    import numpy as np

    shift = first.mean(0, dtype=np.float64) - second.mean(0, dtype=np.float64)
    a, b = _covariance_factor(first), _covariance_factor(second)
    # With covariances AᵀA and BᵀB, the trace of their product's root is the sum of the singular values of ABᵀ.
    # Unlike a matrix root, that is exact where there are fewer samples than dimensions.
    shared = np.linalg.svd(a @ b.T, compute_uv=False).sum()
    return max(0.0, float(shift @ shift + np.square(a).sum() + np.square(b).sum() - 2 * shared))


def _covariance_factor(samples: "ndarray") -> "ndarray":
    """Find a matrix A of at most D rows for which AᵀA is the sample covariance."""
    import numpy as np

    centred = (samples - samples.mean(0, dtype=np.float64)) / np.sqrt(len(samples) - 1)
    if len(centred) <= centred.shape[1]:
        return centred
    variances, axes = np.linalg.eigh(centred.T @ centred)
    return (axes * np.sqrt(variances.clip(min=0))).T


METRICS = [
    Metric(
        "fd_dinov2", "FD-DINOv2", Input.IMAGES, Better.LOWER, OPTIONS, features,
        low=0, digits=2, network=NETWORK, over_set=SetDistance(frechet_distance, enough_views=2048),
    )
]  # fmt: skip
