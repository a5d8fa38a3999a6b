"""`--place align`: search the rotations, refine the best by ICP, and let the input views break ties."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from forgebench.evaluator.placement.icp import chamfer, refine
from forgebench.evaluator.placement.search import axes_of, best_by_voxels, by_principal_axes, voxel_f1
from forgebench.evaluator.placement.shapes import SURFACE_POINTS, Poses, Shape, rotation_about
from forgebench.evaluator.placement.view_tiebreak import ColourTiebreak, InputViews, silhouette_iou
from forgebench.formats.mesh.model import Mesh
from forgebench.jobs import Placed

_STARTS = 72
_FINALISTS = 8
_SPINS = 48
# Poses further apart than this many degrees are different poses.
_APART = 20.0
# A pose ties if its Chamfer distance is within this factor of the best.
_TIE = 1.05
# Colour may overrule this much more, in extents: a misshapen can's extent, and so its fit, varies as it spins.
_COLOUR_SLACK = 0.006


@torch.no_grad()
def align(source: Mesh, target: Mesh, views: InputViews, device: str | torch.device, by_colour: bool = False) -> Placed:
    """The rotation, scale and shift that lay `source` on `target`. With no views, geometry alone decides."""
    mesh, gt = Shape.of(source, device), Shape.of(target, device)
    coloured = by_colour and views and any(part.has_colour for part in source.parts)
    colour = ColourTiebreak(source, mesh, gt, views) if coloured else None

    poses = refine(_finalists(mesh, gt, colour), mesh, gt, steps=12, queries=1024, targets=16_384)
    poses, distances, is_trimmed = _plain_or_trimmed(poses, mesh, gt)
    fits = {"chamfer": distances * gt.to_file[0, 0], "voxel_f1": voxel_f1(poses, mesh, gt)}
    # Of poses that the views rate alike, the closest fit wins. Correlations are noisier than IoUs.
    merit = -(0.1 if colour else 0.01) * distances / distances.min()
    if masked := [(camera, photo) for camera, photo in views if photo.has_alpha]:
        fits["silhouette_iou"] = silhouette_iou(poses, mesh, gt, masked)
        merit = merit + fits["silhouette_iou"]
    if colour:
        fits["colour_correlation"] = colour.correlation(poses)
        merit = merit + fits["colour_correlation"]
    tied = distances <= distances.min() * _TIE + (_COLOUR_SLACK if colour else 0)
    winner = int(torch.where(tied, merit, -torch.inf).argmax())

    pose = poses.take(slice(winner, winner + 1))
    exact = pose.rescaled(mesh.vertices)  # the rim may lack the very farthest vertex
    pose = pose if is_trimmed[winner] else exact
    transform = _transform(pose, mesh, gt)
    fit = dict(zip(fits, torch.stack(list(fits.values()))[:, winner].tolist(), strict=True))
    fit["scale"] = float(np.cbrt(np.linalg.det(transform)))
    fit["extent"] = float(pose.scale / exact.scale)
    judge = "colour" if colour else "silhouettes" if masked else "the closer fit"
    return Placed(tuple(map(tuple, transform.tolist())), fit, _ambiguity(poses, distances, winner, judge))


def _finalists(mesh: Shape, gt: Shape, colour: ColourTiebreak | None) -> Poses:
    """The best different poses. A few cheap ICP steps come first, as starts are too rough to rank fairly."""
    starts = Poses.joined(best_by_voxels(mesh, gt, _STARTS), by_principal_axes(mesh, gt))
    poses, distances = _settle(starts, mesh, gt)
    spun = _spins(poses.take(distances.argmin(0, keepdim=True)), gt).rescaled(mesh.rim)
    spun = _best_apart(spun, -colour.correlation(spun) if colour else _rough_chamfer(spun, mesh, gt))
    spun, spun_distances = _settle(spun, mesh, gt)
    poses, distances = Poses.joined(poses, spun), torch.cat([distances, spun_distances])
    if colour is None:
        return _best_apart(poses, distances)
    tied = distances <= distances.min() * _TIE + _COLOUR_SLACK
    cost = torch.where(tied, -colour.correlation(poses), 1 + distances)
    # The closest fit stays, as the measure of what ties.
    return _best_apart(poses, cost.index_fill(0, distances.argmin(0, keepdim=True), -2))


def _plain_or_trimmed(plain: Poses, mesh: Shape, gt: Shape) -> tuple[Poses, Tensor, Tensor]:
    """Each pose, its Chamfer distance, and whether it is at the trimmed extent. On a tie the plain extent stands."""
    trimmed = refine(plain.trimmed(mesh, gt), mesh, gt, steps=4, queries=1024, targets=16_384, rescale=False)
    both, count = Poses.joined(plain, trimmed), len(plain.scale)
    distances = chamfer(both, mesh, gt, queries=4096, targets=SURFACE_POINTS)
    is_trimmed = distances[:count] > distances[count:] * _TIE
    chosen = torch.arange(count, device=distances.device) + count * is_trimmed
    return both.take(chosen), distances[chosen], is_trimmed


def _settle(poses: Poses, mesh: Shape, gt: Shape) -> tuple[Poses, Tensor]:
    poses = refine(poses, mesh, gt, steps=8, queries=192, targets=2048)
    return poses, _rough_chamfer(poses, mesh, gt)


def _rough_chamfer(poses: Poses, mesh: Shape, gt: Shape) -> Tensor:
    return chamfer(poses, mesh, gt, queries=512, targets=SURFACE_POINTS)


def _best_apart(poses: Poses, cost: Tensor) -> Poses:
    """The cheapest poses, passing over any that is near a cheaper one while others are left."""
    poses = poses.take(cost.argsort(stable=True))
    repeats = (poses.angles() < _APART / 2).tril(-1).any(1)
    return poses.take(repeats.byte().argsort(stable=True)[:_FINALISTS])


def _spins(pose: Poses, gt: Shape) -> Poses:
    """One pose spun, either way up, about the axis on which the GT turns most freely: a can fits at every angle."""
    centre = gt.points.mean(0)
    axis, across, _ = axes_of(torch.linalg.cross(gt.points - centre, gt.normals)).T
    spins = rotation_about(torch.arange(_SPINS, device=axis.device)[:, None] * (2 * torch.pi / _SPINS) * axis)
    return pose.turned(torch.cat([spins, spins @ rotation_about(torch.pi * across[None])]), centre)


def _transform(pose: Poses, mesh: Shape, gt: Shape) -> np.ndarray:
    """From the mesh's file to the GT's, with rounding taken off the rotation."""
    rotation, scale, shift = (value[0].cpu().double().numpy() for value in pose)
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = scale * Rotation.from_matrix(rotation).as_matrix(), shift
    return gt.to_file @ matrix @ np.linalg.inv(mesh.to_file)


def _ambiguity(poses: Poses, distances: Tensor, winner: int, judge: str) -> dict[str, str]:
    angles, ratios = torch.stack([poses.angles()[winner], distances / distances[winner]]).tolist()
    rivals = [(ratio, angle) for angle, ratio in zip(angles, ratios, strict=True) if angle > _APART and ratio <= _TIE]
    if not rivals:
        return {}
    ratio, angle = min(rivals)
    return {"ambiguous_pose": f"a pose {angle:.0f}° away has {ratio:.2f} times the Chamfer distance; chosen by {judge}"}
