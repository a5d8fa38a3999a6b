"""Search the rotations, refine the best by rigid ICP, and let the input views break ties.

Every tensor has a fixed shape and nothing is read back, so a GPU can replay the search whole.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from forgebench.evaluator.placement.align.boxes import PROBES, SURFACE_POINTS, rescaled
from forgebench.evaluator.placement.align.starts import best_by_voxels, by_principal_axes, voxel_f1
from forgebench.evaluator.placement.colours import PaintedPoints
from forgebench.evaluator.placement.icp import Matches, chamfer, improve, match
from forgebench.evaluator.placement.poses import Poses, axes_of, spins
from forgebench.evaluator.placement.shapes import SampledShape
from forgebench.evaluator.placement.view_tiebreak import PAINTED_POINTS, SmallViews

Correlation: TypeAlias = Callable[[Poses], Tensor]

_STARTS = 72
_FINALISTS = 8
_SPINS = 48
# A pose ties if its Chamfer distance is within this factor of the best.
TIE = 1.05
# Colour may overrule this much more, in extents: a misshapen can's extent, and so its fit, varies as it spins.
_COLOUR_SLACK = 0.006
# Residuals beyond this weigh less, so that ICP lowers the unsquared distance, as the score does.
_SOFTNESS = 0.005


class Aligned(NamedTuple):
    poses: Tensor  # (K, 13), packed
    winner: Tensor  # (1,)
    distances: Tensor  # (K,), in GT extents
    voxel_f1: Tensor
    silhouette_iou: Tensor  # 0 without masks
    correlation: Tensor  # 0 without colours
    freed: Tensor  # (2,): the winner's growth and Chamfer distance, had ICP been free to scale it


def search(
    mesh_table: Tensor, rim: Tensor, gt_table: Tensor, coloured: Tensor | None, painted: Tensor | None, *masks: Tensor
) -> Aligned:
    """Align two `BoxedMesh` tables. `masks` are the fields of the input views' `SmallViews`, if there are any."""
    mesh, gt = SampledShape.of(mesh_table, PROBES), SampledShape.of(gt_table, PROBES)
    colour = None
    if coloured is not None and painted is not None:
        colour = partial(PaintedPoints(painted).correlation, mesh=SampledShape.of(coloured, 0), targets=PAINTED_POINTS)
    poses = _refined(_finalists(mesh, rim, gt, colour), mesh, rim, gt, steps=12, queries=1024, targets=16_384)
    distances = chamfer(poses, mesh, gt, PROBES, SURFACE_POINTS)
    ious = SmallViews(*masks).silhouette_iou(poses, mesh, gt) if masks else torch.zeros_like(distances)
    correlations = colour(poses) if colour else torch.zeros_like(distances)
    # Of poses that the views rate alike, the closest fit wins. Correlations are noisier than IoUs.
    merit = ious + correlations - (0.1 if colour else 0.01) * distances / distances.min()
    tied = distances <= distances.min() * TIE + (_COLOUR_SLACK if colour else 0)
    winner = torch.where(tied, merit, -torch.inf).argmax(0, keepdim=True)

    freed = chosen = poses.take(winner)
    for _ in range(6):
        freed = improve(freed, match(freed, mesh, gt, 512, 16_384), _pull, scaled=True)
    growth = torch.cat([freed.scale / chosen.scale, chamfer(freed, mesh, gt, 1024, SURFACE_POINTS)])
    return Aligned(poses.packed(), winner, distances, voxel_f1(poses, mesh, gt), ious, correlations, growth)


def _finalists(mesh: SampledShape, rim: Tensor, gt: SampledShape, colour: Correlation | None) -> Poses:
    """Find the best different poses. A few cheap ICP steps come first, as starts are too rough to rank fairly."""
    rough_chamfer = partial(chamfer, mesh=mesh, gt=gt, queries=512, targets=SURFACE_POINTS)
    settled = partial(_refined, mesh=mesh, rim=rim, gt=gt, steps=8, queries=192, targets=2048)
    poses = settled(Poses.joined(best_by_voxels(mesh, rim, gt, _STARTS), by_principal_axes(mesh, rim, gt)))
    distances = rough_chamfer(poses)
    # A can fits at every angle, so the best pose is spun about the axis on which the GT turns most freely.
    centre = gt.points.mean(1)
    turns = spins(axes_of(torch.linalg.cross(gt.points - centre[:, None], gt.normals, dim=0)), _SPINS)
    spun = rescaled(poses.take(distances.argmin(0, keepdim=True)).turned(turns, centre), rim)
    spun = settled(spun.best_apart(-colour(spun) if colour else rough_chamfer(spun), _FINALISTS))
    poses, distances = Poses.joined(poses, spun), torch.cat([distances, rough_chamfer(spun)])
    if colour is None:
        return poses.best_apart(distances, _FINALISTS)
    tied = distances <= distances.min() * TIE + _COLOUR_SLACK
    cost = torch.where(tied, -colour(poses), 1 + distances)
    # The closest fit stays, as the measure of what ties.
    return poses.best_apart(cost.index_fill(0, distances.argmin(0, keepdim=True), -2), _FINALISTS)


def _refined(
    poses: Poses, mesh: SampledShape, rim: Tensor, gt: SampledShape, steps: int, queries: int, targets: int
) -> Poses:
    """Run rigid ICP. The scale follows the extent, never the fit."""
    for _ in range(steps):
        poses = rescaled(improve(poses, match(poses, mesh, gt, queries, targets), _pull, scaled=False), rim)
    return poses


def _pull(matches: Matches) -> Tensor:
    return (matches.squared_error + _SOFTNESS**2).rsqrt()
