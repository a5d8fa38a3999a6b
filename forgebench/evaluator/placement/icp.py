"""Rigid ICP on a batch of poses at once, and the Chamfer distance that ranks them."""

import torch
from torch import Tensor

from forgebench.evaluator.placement.shapes import Poses, Shape, rotation_about

# Distances to tangent planes converge fast, but alone they let a flat shape slide in its plane.
_POINT_WEIGHT = 0.1
# Residuals beyond this weigh less, so that ICP lowers the unsquared distance, as the score does.
_SOFTNESS = 0.005
_DAMPING = 1e-4


def refine(poses: Poses, mesh: Shape, gt: Shape, steps: int, queries: int, targets: int, rescale: bool = True) -> Poses:
    """Match `queries` points of each surface to `targets` of the other. The scale follows the extent, never the fit."""
    mesh_points, gt_points = mesh.points[:queries], gt.points[:queries]
    origin = gt_points.new_zeros(3)
    for _ in range(steps):
        moved = poses.apply(mesh_points)
        on_gt = gt.nearest(moved, targets)[1]
        on_mesh = mesh.nearest(poses.undo(gt_points), targets)[1]
        step = _gauss_newton_step(
            moving=torch.cat([moved, poses.apply(mesh.points[on_mesh])], 1),
            fixed=torch.cat([gt.points[on_gt], gt_points.expand_as(moved)], 1),
            normals=torch.cat([gt.normals[on_gt], mesh.normals[on_mesh] @ poses.rotation.mT], 1),
        )
        poses = poses.turned(rotation_about(step[:, :3]), origin)
        poses = poses._replace(shift=poses.shift + step[:, 3:])
        if rescale:
            poses = poses.rescaled(mesh.rim)
    return poses


def chamfer(poses: Poses, mesh: Shape, gt: Shape, queries: int, targets: int) -> Tensor:
    """(K,) estimates of `cd_l1`, in GT extents."""
    to_gt = gt.nearest(poses.apply(mesh.probes[:queries]), targets)[0]
    to_mesh = mesh.nearest(poses.undo(gt.probes[:queries]), targets)[0]
    return (to_gt.mean(1) + to_mesh.mean(1) * poses.scale) / 2


def _gauss_newton_step(moving: Tensor, fixed: Tensor, normals: Tensor) -> Tensor:
    """(K, 6) small turns and shifts that bring (K, N, 3) matched points together."""
    gap = fixed - moving
    distance = gap.norm(dim=2, keepdim=True)
    directions = torch.stack([normals, gap * (_POINT_WEIGHT**0.5 / distance.clamp(min=1e-9))], 2)  # (K, N, 2, 3)
    residuals = (directions * gap[:, :, None]).sum(3, keepdim=True)
    rows = torch.cat([torch.linalg.cross(moving[:, :, None], directions), directions, residuals], 3)
    weights = (residuals.square().sum(2, keepdim=True) + _SOFTNESS**2).rsqrt()
    system = (rows * weights).flatten(1, 2).mT @ rows.flatten(1, 2) / weights.sum(1)  # (K, 7, 7)
    damped = system[:, :6, :6] + _DAMPING * torch.eye(6, device=system.device)
    # `solve` would wait for the GPU to report errors, and a damped system has none.
    return torch.linalg.solve_ex(damped, system[:, :6, 6:]).result[..., 0]
