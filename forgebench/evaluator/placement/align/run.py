"""From two meshes and the input views to `align`'s transform, fit scores and remarks."""

import numpy as np
import torch
from numpy.typing import NDArray

from forgebench.evaluator.graphs import replayed
from forgebench.evaluator.placement.align.boxes import PROBES, BoxedMesh, rescaled
from forgebench.evaluator.placement.align.search import TIE, Aligned, search
from forgebench.evaluator.placement.pending import PendingPlacement
from forgebench.evaluator.placement.poses import APART, Poses, degrees_between, matrix_of
from forgebench.evaluator.placement.samples import shows_colour
from forgebench.evaluator.placement.shapes import SampledShape
from forgebench.evaluator.placement.view_tiebreak import (
    SILHOUETTE_SIDE,
    InputViews,
    SmallViews,
    painted_by_photos,
    painted_by_renders,
)
from forgebench.formats.mesh.model import Mesh
from forgebench.jobs import Placed, PlaceJob, as_matrix

# The box has set a wrong scale if one this much larger or smaller leaves at most this share of the Chamfer distance.
_WRONG_SCALE, _FAR_CLOSER = 1.03, 0.7
# A mean distance in GT extents. Outputs that resemble their GT stay well under it.
_FAR = 0.04


def align(job: PlaceJob, source: Mesh, target: Mesh, views: InputViews, device: torch.device) -> PendingPlacement:
    """Find the rotation, scale and shift that lay `source` on `target`. With no views, geometry alone decides."""
    mesh, gt = BoxedMesh.of(source, device), BoxedMesh.of(target, device)
    coloured = painted = None
    if job.protocol.align_tiebreak == "colour" and views and shows_colour(source):
        coloured = painted_by_renders(source, SampledShape.of(mesh.table, PROBES), mesh.to_file)
        painted = painted_by_photos(SampledShape.of(gt.table, PROBES), gt.to_file, views).table
    masked = [(camera, photo) for camera, photo in views if photo.has_alpha]
    masks = SmallViews.photographed(masked, gt.to_file, SILHOUETTE_SIDE, device) if masked else ()
    found = Aligned(*replayed(search, mesh.table, mesh.rim(), gt.table, coloured, painted, *masks))
    # The rim may lack the very farthest vertex.
    exact = rescaled(Poses.unpacked(found.poses[found.winner]), mesh.vertices.T).packed()
    to_gt, from_mesh, by_colour = gt.to_file, np.linalg.inv(mesh.to_file), painted is not None

    def finish(
        exact: NDArray, poses: NDArray, chosen: NDArray, distances: NDArray, f1: NDArray, ious: NDArray,
        correlations: NDArray, freed: NDArray,
    ) -> Placed:  # fmt: skip
        winner, transform = int(chosen[0]), to_gt @ matrix_of(exact[0]) @ from_mesh
        fit = {"chamfer": distances[winner] * to_gt[0, 0], "voxel_f1": f1[winner]}
        fit |= {"silhouette_iou": ious[winner]} if masked else {}
        fit |= {"colour_correlation": correlations[winner]} if by_colour else {}
        fit["scale"] = np.cbrt(np.linalg.det(transform))
        judge = "colour" if by_colour else "silhouettes" if masked else "the closer fit"
        flags = _ambiguity(degrees_between(poses, poses[winner]), distances / distances[winner], judge)
        flags |= _poor_fit(distances[winner], *freed)
        return Placed(as_matrix(transform), {name: float(value) for name, value in fit.items()}, flags)

    return PendingPlacement(job, (exact, *found), finish)


def _ambiguity(angles: NDArray, ratios: NDArray, judge: str) -> dict[str, str]:
    rivals = [(ratio, angle) for angle, ratio in zip(angles, ratios, strict=True) if angle > APART and ratio <= TIE]
    if not rivals:
        return {}
    ratio, angle = min(rivals)
    return {"ambiguous_pose": f"a pose {angle:.0f}° away has {ratio:.2f} times the Chamfer distance; chosen by {judge}"}


def _poor_fit(distance: float, growth: float, freed_distance: float) -> dict[str, str]:
    if distance > _FAR:
        return {"poor_fit": f"once aligned, it lies {distance:.0%} of the GT's size from it on average"}
    if (ratio := freed_distance / distance) > _FAR_CLOSER or 1 / _WRONG_SCALE < growth < _WRONG_SCALE:
        return {}
    closer = f"at {growth:.2f} times the size that its box gives it, it has {ratio:.2f} times the Chamfer distance"
    return {"poor_fit": f"{closer}; a stray or missing part may have set its scale"}
