"""Where ICP starts: the rotations with the best voxel F1, and those that match the principal axes."""

import torch
from torch import Tensor

from forgebench.evaluator.placement.align.boxes import boxed
from forgebench.evaluator.placement.poses import Poses, axes_of, cube_rotations, spread_rotations
from forgebench.evaluator.placement.shapes import SampledShape, cell_of

_RANDOM_ROTATIONS = 2000
_GRID = 64
_GRID_SIDE = 1.1  # of the largest extent, which leaves the outermost voxels empty
_F1_PROBES = 1024
_F1_CHUNK = 256


def best_by_voxels(mesh: SampledShape, rim: Tensor, gt: SampledShape, count: int) -> Poses:
    poses = boxed(spread_rotations(_RANDOM_ROTATIONS, rim.device), rim)
    return poses.take(voxel_f1(poses, mesh, gt).argsort(descending=True, stable=True)[:count])


def voxel_f1(poses: Poses, mesh: SampledShape, gt: SampledShape) -> Tensor:
    """Give the (K,) F1 of the shares of each surface that fall in the other's voxels.

    Each grid is filled once and the points are moved, which spares filling a grid for every rotation.
    """
    mesh_grid, gt_grid = _occupancy(mesh), _occupancy(gt)
    scores = []
    for start in range(0, len(poses.scale), _F1_CHUNK):
        chunk = poses.take(slice(start, start + _F1_CHUNK))
        precision = _share_in(gt_grid, chunk.apply(mesh.probes[:3, :_F1_PROBES]))
        recall = _share_in(mesh_grid, chunk.undo(gt.probes[:3, :_F1_PROBES]))
        scores.append(2 * precision * recall / (precision + recall).clamp(min=1e-12))
    return torch.cat(scores)


def _occupancy(shape: SampledShape) -> Tensor:
    return shape.table.new_zeros(_GRID**3).index_fill_(0, cell_of(shape.points, _GRID, _GRID_SIDE).long(), 1.0)


def _share_in(grid: Tensor, points: Tensor) -> Tensor:
    return grid.index_select(0, cell_of(points, _GRID, _GRID_SIDE).flatten()).view(len(points), -1).mean(1)


def by_principal_axes(mesh: SampledShape, rim: Tensor, gt: SampledShape) -> Poses:
    """List the 24 ways to lay one set of axes on the other. Random rotations, 12° apart, can miss a thin shape."""
    mesh_centre, gt_centre = mesh.points.mean(1), gt.points.mean(1)
    theirs, ours = axes_of(gt.points - gt_centre[:, None]), axes_of(mesh.points - mesh_centre[:, None])
    rotation = theirs @ cube_rotations(rim.device) @ ours.T
    scale = boxed(rotation, rim).scale
    return Poses(rotation, scale, gt_centre - scale[:, None] * (rotation @ mesh_centre))
