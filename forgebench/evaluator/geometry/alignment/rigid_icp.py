"""Point-to-point ICP with Open3D's steps and stopping rule.

A local search ends wherever its steps lead, so the two-way, point-to-plane ICP of the placements cannot stand in. It
runs on the host, since every step decides on the last one's result.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor

from forgebench.evaluator.device import upload

_SETTLED = 1e-6  # for the share of points that have a partner, and for their RMS distance
_LOOK_AHEAD = 1.25  # times the radius


def rigid_icp(moving: Tensor, fixed: Tensor, radius: float, steps: int) -> tuple[Tensor, Tensor]:
    """Find a (3, 3) rotation and a (3,) shift for the `moving` points, starting from where they are."""
    start, targets = (points.cpu().numpy().astype(np.float64) for points in (moving, fixed))
    partners, rotation, shift = _Partners(start, targets, radius), np.eye(3), np.zeros(3)
    last = np.full(2, np.inf)
    for _ in range(steps):
        paired, found, squared = partners.of(start @ rotation.T + shift)
        if not len(paired):
            break
        quality = np.array([len(paired) / len(start), np.sqrt(squared.mean())])
        if (np.abs(quality - last) < _SETTLED).all():
            break
        rotation, shift = _best_motion(start.take(paired, axis=0), found)
        last = quality
    return upload(rotation.astype(np.float32), moving.device), upload(shift.astype(np.float32), moving.device)


class _Partners:
    """Each point's nearest target within a radius. A point is looked up again only if its answer may have changed."""

    def __init__(self, points: NDArray, targets: NDArray, radius: float) -> None:
        self._tree, self._radius = KDTree(targets, balanced_tree=False), radius
        self._asked_at, self._nearest = np.zeros_like(points), np.zeros_like(points)
        self._leeway = np.zeros(len(points))

    def of(self, points: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Give the indices of the points that have a partner, those partners, and the squared distances."""
        stale = np.flatnonzero(_squared_lengths(points - self._asked_at) >= self._leeway**2)
        reach, asked = self._radius * _LOOK_AHEAD, points.take(stale, axis=0)
        distances, index = self._tree.query(asked, k=2, distance_upper_bound=reach)
        first, second = np.minimum(distances, reach).T
        # Within its leeway, a point keeps its nearest target, or stays beyond the radius of all.
        self._leeway[stale] = np.maximum((second - first) / 2, first - self._radius)
        self._asked_at[stale], self._nearest[stale] = asked, self._tree.data.take(index[:, 0], axis=0, mode="clip")
        squared = _squared_lengths(points - self._nearest)
        paired = np.flatnonzero(squared < self._radius**2)
        return paired, self._nearest.take(paired, axis=0), squared[paired]


def _squared_lengths(vectors: NDArray) -> NDArray:
    return np.einsum("ij,ij->i", vectors, vectors)


def _best_motion(points: NDArray, partners: NDArray) -> tuple[NDArray, NDArray]:
    """Solve for the rotation and shift of least squared error (Kabsch, 1976)."""
    weights = np.full(len(points), 1 / len(points))
    centre, goal = weights @ points, weights @ partners
    left, _, right = np.linalg.svd((partners - goal).T @ (points - centre))
    rotation = left * (1, 1, np.sign(np.linalg.det(left @ right))) @ right
    return rotation, goal - rotation @ centre
