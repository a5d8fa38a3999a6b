"""Where ICP starts: the rotations with the best voxel F1, and those that match the principal axes."""

from functools import cache

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from forgebench.evaluator.placement.shapes import Poses, Shape

_RANDOM_ROTATIONS = 2000
_GRID = 64
_GRID_SIDE = 1.1  # of the largest extent, which leaves the outermost voxels empty
_F1_PROBES = 1024
_F1_CHUNK = 512


@cache
def _rotations(device: torch.device) -> Tensor:
    """The cube's 24 rotations, then the random ones. NumPy never changes `RandomState`'s stream."""
    random = Rotation.from_quat(np.random.RandomState(0).normal(size=(_RANDOM_ROTATIONS, 4)))
    matrices = np.concatenate([Rotation.create_group("O").as_matrix(), random.as_matrix()])
    return torch.from_numpy(matrices).float().to(device)


def best_by_voxels(mesh: Shape, gt: Shape, count: int) -> Poses:
    poses = Poses.boxed(_rotations(mesh.points.device), mesh.rim)
    return poses.take(voxel_f1(poses, mesh, gt).argsort(descending=True, stable=True)[:count])


def voxel_f1(poses: Poses, mesh: Shape, gt: Shape) -> Tensor:
    """(K,) F1 of the shares of each surface that fall in the other's voxels.

    Each grid is filled once and the points are moved, which spares filling a grid for every rotation.
    """
    mesh_grid, gt_grid = _occupancy(mesh), _occupancy(gt)
    scores = []
    for start in range(0, len(poses.scale), _F1_CHUNK):
        chunk = poses.take(slice(start, start + _F1_CHUNK))
        precision = gt_grid[_voxel_of(chunk.apply(mesh.probes[:_F1_PROBES]))].mean(1)
        recall = mesh_grid[_voxel_of(chunk.undo(gt.probes[:_F1_PROBES]))].mean(1)
        scores.append(2 * precision * recall / (precision + recall).clamp(min=1e-12))
    return torch.cat(scores)


def _voxel_of(points: Tensor) -> Tensor:
    x, y, z = (points * (_GRID / _GRID_SIDE) + _GRID / 2).clamp(0, _GRID - 1).int().unbind(-1)
    return (x * _GRID + y) * _GRID + z


def _occupancy(shape: Shape) -> Tensor:
    return shape.points.new_zeros(_GRID**3).index_fill_(0, _voxel_of(shape.points).long(), 1.0)


def by_principal_axes(mesh: Shape, gt: Shape) -> Poses:
    """The 24 ways to lay one set of axes on the other. Random rotations, 12° apart, can miss a thin shape."""
    cube = _rotations(mesh.points.device)[:24]
    mesh_centre, gt_centre = mesh.points.mean(0), gt.points.mean(0)
    rotation = axes_of(gt.points - gt_centre) @ cube @ axes_of(mesh.points - mesh_centre).T
    scale = Poses.boxed(rotation, mesh.rim).scale
    return Poses(rotation, scale, gt_centre - scale[:, None] * (rotation @ mesh_centre))


def axes_of(vectors: Tensor) -> Tensor:
    """A rotation whose columns are the principal axes of (N, 3) vectors, the least spread first."""
    # On the host, so that every device gets the same signs.
    axes = torch.linalg.eigh((vectors.T @ vectors).cpu().double()).eigenvectors
    return (axes * axes.det().sign()).to(vectors)
