"""Batches of similarity transforms between two shapes."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import normalize

from forgebench.evaluator.device import upload

# Poses further apart than this many degrees are different poses.
APART = 20.0
CUBE_ROTATIONS = 24


class Poses(NamedTuple):
    """K maps x ↦ scale · rotation x + shift, from the prediction's normalised frame to the GT's."""

    rotation: Tensor  # (K, 3, 3)
    scale: Tensor  # (K,)
    shift: Tensor  # (K, 3)

    @staticmethod
    def joined(*batches: "Poses") -> "Poses":
        return Poses(*map(torch.cat, zip(*batches, strict=True)))

    @staticmethod
    def unpacked(rows: Tensor) -> "Poses":
        return Poses(rows[:, :9].unflatten(1, (3, 3)), rows[:, 9], rows[:, 10:13])

    def take(self, which: Tensor | slice) -> "Poses":
        return Poses(self.rotation[which], self.scale[which], self.shift[which])

    def apply(self, points: Tensor) -> Tensor:
        """Move (3, N) or (K, 3, N) points of the prediction to (K, 3, N) in the GT's frame."""
        return _product(self.scale[:, None, None] * self.rotation, points).add_(self.shift[..., None])

    def undo(self, points: Tensor) -> Tensor:
        """Move (3, N) points of the GT to (K, 3, N) in the prediction's frame."""
        inverse = self.rotation.mT / self.scale[:, None, None]
        return _product(inverse, points).sub_(inverse @ self.shift[..., None])

    def turned(self, turn: Tensor, pivot: Tensor) -> "Poses":
        """Follow each pose by a (K, 3, 3) turn about a point in the GT's frame. One pose takes any number."""
        shift = (turn @ (self.shift - pivot)[..., None])[..., 0] + pivot
        return Poses(turn @ self.rotation, self.scale.expand(len(turn)), shift)

    def angles(self) -> Tensor:
        """Measure the (K, K) degrees between the rotations."""
        flat = self.rotation.flatten(1)
        return ((flat @ flat.T - 1) / 2).clamp(-1, 1).acos().rad2deg()

    def best_apart(self, cost: Tensor, count: int, repeats: Tensor | None = None) -> "Poses":
        """Keep the cheapest poses, passing over any that repeats a cheaper one while others are left.

        `repeats` (K, K) says which poses are one. By default they are those whose rotations are close.
        """
        order = cost.argsort(stable=True)
        repeats = self.angles() < APART / 2 if repeats is None else repeats
        repeated = repeats[order][:, order].tril(-1).any(1)
        return self.take(order[repeated.byte().argsort(stable=True)[:count]])

    def packed(self) -> Tensor:
        """Lay each pose out as a row of (K, 13), which `matrix_of` reads."""
        return torch.cat([self.rotation.flatten(1), self.scale[:, None], self.shift], 1)


def _product(matrices: Tensor, points: Tensor) -> Tensor:
    """Multiply by (K, 3, 3) matrices. Points that all of them share take one plain product, which is faster."""
    return matrices @ points if points.dim() == 3 else (matrices.flatten(0, 1) @ points).unflatten(0, (-1, 3))


def matrix_of(packed: NDArray) -> NDArray[np.float64]:
    """Make the 4×4 matrix of one packed pose, with rounding taken off its rotation."""
    left, _, right = np.linalg.svd(packed[:9].reshape(3, 3))
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = packed[9] * left @ right, packed[10:13]
    return matrix


def degrees_between(packed: NDArray, other: NDArray) -> NDArray:
    """Measure the angles from any number of packed poses to one other."""
    return np.degrees(np.arccos(((packed[..., :9] @ other[:9] - 1) / 2).clip(-1, 1)))


def frame_matrix(origin: NDArray[np.float64], unit: float) -> NDArray[np.float64]:
    """Make the 4×4 matrix from a normalised frame back to a file's."""
    matrix = np.diag([unit, unit, unit, 1.0])
    matrix[:3, 3] = origin
    return matrix


@cache
def spread_rotations(count: int, device: torch.device) -> Tensor:
    """List the cube's 24 rotations, then `count` random ones. NumPy never changes `RandomState`'s stream."""
    random = Rotation.from_quat(np.random.RandomState(0).normal(size=(count, 4)))
    matrices = np.concatenate([Rotation.create_group("O").as_matrix(), random.as_matrix()])
    return upload(matrices.astype(np.float32), device)


def cube_rotations(device: torch.device) -> Tensor:
    return spread_rotations(1, device)[:CUBE_ROTATIONS]


def rotation_about(vectors: Tensor) -> Tensor:
    """Turn (K, 3) axes, each as long as its angle, into (K, 3, 3). `matrix_exp` would wait for the GPU."""
    identity = torch.eye(3, device=vectors.device, dtype=vectors.dtype)
    cross = torch.linalg.cross(identity[None], vectors[:, None])
    # Not `sinc`, which CUDA compiles at run time.
    angles = vectors.norm(dim=1).clamp(min=1e-12)[:, None, None]
    return identity + angles.sin() / angles * cross + 2 * ((angles / 2).sin() / angles) ** 2 * cross @ cross


def spins(axes: Tensor, count: int) -> Tensor:
    """List (2 × count, 3, 3) turns about the first column of `axes`, either way up."""
    axis, across, _ = axes.T
    turns = rotation_about(torch.arange(count, device=axis.device)[:, None] * (2 * torch.pi / count) * axis)
    return torch.cat([turns, turns @ rotation_about(torch.pi * across[None])])


def axes_of(vectors: Tensor) -> Tensor:
    """Find rotations whose columns are the principal axes of (..., 3, N) vectors, the least spread first."""
    # `eigh` would wait for the GPU. A high power of a symmetric matrix keeps its leading eigenvector alone.
    moments = (vectors @ vectors.mT).double()
    identity = torch.eye(3, device=vectors.device, dtype=torch.float64)
    size = moments.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None] + 1e-30
    most = _leading(moments / size + 1e-9 * identity)
    flat = identity - most[..., None] * most[..., None, :]
    least = _leading(flat @ (identity - moments / size) @ flat)
    return torch.stack([least, torch.linalg.cross(most, least), most], -1).to(vectors.dtype)


def _leading(matrix: Tensor) -> Tensor:
    for _ in range(14):
        matrix = matrix @ matrix
        matrix = matrix / matrix.abs().amax((-2, -1), keepdim=True)
    column = matrix.diagonal(dim1=-2, dim2=-1).argmax(-1)
    return normalize(matrix.take_along_dim(column[..., None, None], -1)[..., 0], dim=-1)
