"""ICP on a batch of poses at once, with points matched both ways."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from forgebench.evaluator.placement.poses import Poses, rotation_about
from forgebench.evaluator.placement.shapes import SampledShape

# Distances to tangent planes converge fast, but alone they let a flat shape slide in its plane.
_POINT_WEIGHT = 0.1
_DAMPING = 1e-4
_LARGEST_GROWTH = 0.1  # the log of the scale, in one step


class Matches(NamedTuple):
    """For K poses, N points of the prediction and then N of the GT, each with its partner, in the GT's frame."""

    moving: Tensor  # (K, 3, 2N), the end that is on the prediction
    gap: Tensor  # (K, 3, 2N), from there to the GT
    normals: Tensor  # (K, 3, 2N), of the partner
    height: Tensor  # (K, 2N), the gap along that normal
    length: Tensor  # (K, 2N)
    agreement: Tensor  # (K, 2N), the unsigned cosine of the two normals, since files wind their faces either way

    @property
    def squared_error(self) -> Tensor:
        return self.height.square().addcmul_(self.length, self.length, value=_POINT_WEIGHT)


def match(
    poses: Poses, mesh: SampledShape, gt: SampledShape, queries: int, targets: int | None, probes: bool = False
) -> Matches:
    """Match `queries` points of each shape, or of its probes, to the nearest of `targets` of the other."""
    ours, theirs = ((shape.probes if probes else shape.table)[:6, :queries] for shape in (mesh, gt))
    moved = poses.apply(ours[:3])
    on_gt = gt.at(gt.nearest(moved, targets))
    on_mesh = mesh.at(mesh.nearest(poses.undo(theirs[:3]), targets))
    partners, turned = poses.apply(on_mesh[:, :3]), poses.rotation @ on_mesh[:, 3:]
    gap = torch.cat([on_gt[:, :3] - moved, theirs[:3] - partners], 2)
    normals = torch.cat([on_gt[:, 3:], turned], 2)
    agreement = torch.cat([_dot(poses.rotation @ ours[3:], on_gt[:, 3:]), _dot(turned, theirs[None, 3:])], 1).abs_()
    return Matches(torch.cat([moved, partners], 2), gap, normals, _dot(gap, normals), _dot(gap, gap).sqrt_(), agreement)


def improve(poses: Poses, matches: Matches, weigh: Callable[[Matches], Tensor], scaled: bool) -> Poses:
    """Take one Gauss-Newton step on the matches, with (K, 2N) weights. The scale stays unless `scaled`."""
    weights, reach = weigh(matches), _POINT_WEIGHT**0.5
    along_gap = matches.gap * (reach / matches.length.clamp(min=1e-9))[:, None]
    system = sum(
        _normal_equations(matches.moving, directions, residuals, weights, scaled)
        for directions, residuals in ((matches.normals, matches.height), (along_gap, reach * matches.length))
    )
    step = _solve(system / weights.sum(1).clamp(min=1e-20)[:, None, None])
    turn = rotation_about(step[:, :3])
    growth = step[:, 6].clamp(-_LARGEST_GROWTH, _LARGEST_GROWTH).exp() if scaled else torch.ones_like(poses.scale)
    shift = (turn @ poses.shift[..., None])[..., 0] * growth[:, None] + step[:, 3:6]
    return Poses(turn @ poses.rotation, poses.scale * growth, shift)


def chamfer(poses: Poses, mesh: SampledShape, gt: SampledShape, queries: int, targets: int) -> Tensor:
    """Estimate (K,) values of `cd_l1`, in GT extents."""
    ours, theirs = poses.apply(mesh.probes[:3, :queries]), poses.undo(gt.probes[:3, :queries])
    to_gt, to_mesh = (
        points - shape.at(shape.nearest(points, targets), slice(3)) for points, shape in ((ours, gt), (theirs, mesh))
    )
    return (_dot(to_gt, to_gt).sqrt().mean(1) + _dot(to_mesh, to_mesh).sqrt().mean(1) * poses.scale) / 2


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a[:, 0] * b[:, 0]).addcmul_(a[:, 1], b[:, 1]).addcmul_(a[:, 2], b[:, 2])


def _normal_equations(points: Tensor, directions: Tensor, residuals: Tensor, weights: Tensor, scaled: bool) -> Tensor:
    """Sum (K, U, U + 1) equations for a turn, a shift and perhaps a growth, with their right sides last."""
    (x, y, z), (u, v, w) = points.unbind(1), directions.unbind(1)
    turn = [(a * b).addcmul_(c, d, value=-1) for a, b, c, d in ((y, w, z, v), (z, u, x, w), (x, v, y, u))]
    rows = torch.stack([*turn, u, v, w, *([_dot(points, directions)] if scaled else []), residuals], 1)
    return ((rows * weights[:, None]) @ rows.mT)[:, :-1]


def _solve(system: Tensor) -> Tensor:
    """Solve damped (K, U, U + 1) equations by elimination. Torch's solvers may wait for the GPU, or refuse capture."""
    unknowns = system.shape[1]
    system = system + _DAMPING * torch.eye(unknowns, unknowns + 1, device=system.device)
    for index in range(unknowns):
        row = system[:, index : index + 1] / system[:, index : index + 1, index : index + 1]
        system = system.addcmul(system[:, :, index : index + 1], row, value=-1)
        system[:, index : index + 1] = row
    return system[:, :, -1]
