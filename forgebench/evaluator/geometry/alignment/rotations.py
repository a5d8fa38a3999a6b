"""The rotation of a fixed grid that gives the lowest Chamfer distance, found by a race.

All rotations are measured on a few points, those still in the race on twice as many, and so on. The points come in
random order, so a mean so far estimates the final one with a known error. A rotation drops out only once it is many
standard errors behind one that has been measured in full, and those that never do are measured in full too.
"""

import math
from functools import cache, lru_cache
from itertools import product

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from forgebench.evaluator.device import upload
from forgebench.evaluator.geometry.neighbours import Cloud

_FIRST_POINTS = 16
_STANDARD_ERRORS = 4.5
_POINTS_AT_ONCE = 1 << 20
_SMALLEST_EXTENT = 1e-7


def xy_scale(points: Tensor) -> Tensor:
    """Give the factor that makes 1 of the larger of the X and Y extents of (..., 2 or 3, N) points."""
    xy = points[..., :2, :]
    return 1 / ((xy.amax(-1) - xy.amin(-1)).amax(-1) + _SMALLEST_EXTENT)


def best_rotation(prediction: Tensor, gt: Tensor, rescale: bool) -> Tensor:
    """Find the (3, 3) turn of `prediction` about the origin. With `rescale`, `xy_scale` follows each turn."""
    rotations = rotation_grid(gt.device)
    forward = rotations
    if rescale:
        pieces = rotations[:, :2].split(max(1, _POINTS_AT_ONCE // len(prediction)))
        forward = rotations * torch.cat([xy_scale(piece @ prediction.T) for piece in pieces])[:, None, None]
    race = _Race(prediction, gt)
    # For each rotation and each direction: the sum of the distances so far, and of their squares.
    sums = gt.new_zeros(len(rotations), 2, 2, dtype=torch.float64)
    best, done = gt.new_full((1,), math.inf, dtype=torch.float64), 0.0
    for share in _shares(min(len(prediction), len(gt))):
        sums += race.measure(forward, done, share)
        estimate, error = race.estimate(sums, done := share)
        leader = estimate.argmin()[None]
        if share == 1:
            break
        in_full = race.estimate(sums[leader] + race.measure(forward[leader], share, 1), 1)[0]
        best = torch.minimum(best, in_full)
        lowest = estimate - _STANDARD_ERRORS * error
        # The leader always stays, so that the race cannot end with nobody.
        staying = (lowest <= torch.maximum(best, lowest[leader])).nonzero()[:, 0]
        rotations, forward, sums = rotations[staying], forward[staying], sums[staying]
    return rotations[leader][0]


@cache
def rotation_grid(device: torch.device) -> Tensor:
    """List (3216, 3, 3) rotations: about Z in steps of 15°, then X in steps of 15°, then Z in steps of 30°."""
    angles = product(range(0, 360, 15), range(0, 181, 15), range(0, 360, 30))
    # With the Z axis left on its line, the two turns about it are one.
    distinct = [(first, tilt, last) for first, tilt, last in angles if last == 0 or 0 < tilt < 180]
    return upload(Rotation.from_euler("zxz", distinct, degrees=True).as_matrix().astype(np.float32), device)


def _shares(count: int) -> list[float]:
    """List the share of the points that has been measured after each round."""
    return [0.5**halvings for halvings in range(max(0, int(math.log2(count / _FIRST_POINTS))), -1, -1)]


class _Race:
    """Two fixed clouds. The GT's points are taken back by each turn, so that no search structure is built twice."""

    def __init__(self, prediction: Tensor, gt: Tensor) -> None:
        self._clouds = [Cloud(points[_shuffle(len(points), points.device)]) for points in (prediction, gt)]

    def measure(self, forward: Tensor, start: float, stop: float) -> Tensor:
        """Sum (K, 2 directions, 2 powers) distances under (K, 3, 3) scaled turns, over a share of the points."""
        (prediction, gt), scale = self._clouds, forward[:, 0].norm(dim=1)
        backward = forward.mT / scale.square()[:, None, None]
        sides = []
        for matrices, units, queries, targets in ((forward, 1, prediction, gt), (backward, scale, gt, prediction)):
            points = queries.points[int(start * len(queries.points)) : int(stop * len(queries.points))]
            pieces = matrices.split(max(1, _POINTS_AT_ONCE // len(points)))
            sums = torch.cat([_power_sums(points @ piece.mT, targets) for piece in pieces])
            sides.append(torch.stack([sums[:, 0] * units, sums[:, 1] * units**2], dim=1))
        return torch.stack(sides, dim=1)

    def estimate(self, sums: Tensor, share: float) -> tuple[Tensor, Tensor]:
        """Estimate (K,) Chamfer distances and their standard errors, which are 0 once every point is measured."""
        counts = upload(np.array([int(share * len(cloud.points)) for cloud in self._clouds]), sums.device)
        mean, mean_square = (sums / counts[:, None]).unbind(2)
        variance = (mean_square - mean.square()).clamp(min=0) / (counts - 1).clamp(min=1) * (1 - share)
        return mean.mean(1), variance.sum(1).sqrt() / 2


def _power_sums(queries: Tensor, targets: Cloud) -> Tensor:
    distances = Cloud(queries.reshape(-1, 3)).nearest_in(targets)[0].view(len(queries), -1).double()
    return torch.stack([distances.sum(1), distances.square().sum(1)], dim=1)


@lru_cache(maxsize=4)
def _shuffle(count: int, device: torch.device) -> Tensor:
    """Draw a random order, since vertices and voxels come sorted by place."""
    return upload(np.random.RandomState(0).permutation(count), device)
