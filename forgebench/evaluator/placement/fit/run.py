"""From two sets of samples to `fit`'s transform, fit scores and remarks."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from forgebench.evaluator.device import upload
from forgebench.evaluator.graphs import replayed
from forgebench.evaluator.placement.colours import COMPARED_POINTS
from forgebench.evaluator.placement.fit.frames import frame_cores, frame_gt
from forgebench.evaluator.placement.fit.search import COLOUR_WORTH, PROBES, search
from forgebench.evaluator.placement.pending import PendingPlacement
from forgebench.evaluator.placement.poses import APART, degrees_between, matrix_of
from forgebench.evaluator.placement.samples import Samples
from forgebench.evaluator.placement.shapes import SampledShape
from forgebench.evaluator.placement.view_tiebreak import InputViews, painted_by_photos
from forgebench.jobs import Placed, PlaceJob, as_matrix
from forgebench.protocols.placements import MIRRORED_FIT

# A pose is as good as the best if its merit is within this share of it.
_AMBIGUOUS = 0.02
_POOR_OVERLAP = 0.25
_FAR_BETTER_OVERLAP, _FAR_BETTER_CORRELATION = 0.1, 0.2


class _Row(NamedTuple):
    """One row of `Rated.packed`."""

    pose: NDArray
    overlap: float
    correlation: float

    @staticmethod
    def of(row: NDArray) -> "_Row":
        return _Row(row[:-2], float(row[-2]), float(row[-1]))

    @property
    def merit(self) -> float:
        return self.overlap + COLOUR_WORTH * self.correlation


def fit(job: PlaceJob, ours: Samples, theirs: Samples, views: InputViews, device: torch.device) -> PendingPlacement:
    """Find the similarity that lays `ours` on the GT's samples. Ties go by the photos' colours, else by the GT's."""
    mirror, gt = job.placement == MIRRORED_FIT, frame_gt(theirs)
    cores, gt_table = frame_cores(ours, gt, mirror), upload(gt.table[:6], device)
    painted = None
    if ours.colours is not None and views:
        painted = painted_by_photos(SampledShape.of(gt_table, PROBES), gt.to_file, views).table
    elif ours.colours is not None and theirs.colours is not None:
        painted = upload(np.delete(gt.table[:, :COMPARED_POINTS], slice(3, 6), 0), device)
    by_colour = painted is not None
    tables = upload(np.stack([core.table if by_colour else core.table[:6] for core in cores]), device)
    to_gt, to_files = gt.to_file, [core.to_file for core in cores]

    def finish(chosen: NDArray, winner: NDArray, finalists: NDArray, mirrored: NDArray) -> Placed:
        best, rivals = _Row.of(winner[0]), [_Row.of(row) for row in finalists]
        transform = to_gt @ matrix_of(best.pose) @ np.linalg.inv(to_files[chosen.argmax()])
        scores = {"overlap": best.overlap, "scale": float(np.cbrt(abs(np.linalg.det(transform))))}
        scores |= {"colour_correlation": best.correlation} if by_colour else {}
        flags = _mirror_remark(rivals[0], _Row.of(mirrored[0]), mirror) or _ambiguity(rivals, by_colour)
        if best.overlap < _POOR_OVERLAP:
            flags["poor_fit"] = f"no pose lays it on the GT: the best has an overlap of {best.overlap:.2f}"
        return Placed(as_matrix(transform), scores, flags)

    return PendingPlacement(job, replayed(search, tables, gt_table, painted), finish)


def _ambiguity(finalists: list[_Row], by_colour: bool) -> dict[str, str]:
    best = finalists[0]
    for rival in finalists[1:]:
        angle = float(degrees_between(rival.pose, best.pose))
        if angle > APART and rival.merit >= (1 - _AMBIGUOUS) * best.merit:
            return {"ambiguous_pose": f"a pose {angle:.0f}° away fits as well, in shape" + " and colour" * by_colour}
    return {}


def _mirror_remark(best: _Row, other: _Row, mirror: bool) -> dict[str, str]:
    if other.overlap > best.overlap + _FAR_BETTER_OVERLAP:
        evidence = f"an overlap of {other.overlap:.2f} against {best.overlap:.2f}"
    elif other.merit > best.merit and other.correlation > max(0, best.correlation) + _FAR_BETTER_CORRELATION:
        evidence = f"a colour correlation of {other.correlation:.2f} against {best.correlation:.2f}"
    else:
        return {}
    if mirror:
        return {"mirrored": f"fits far better as it was written, with {evidence}; leave out --mirror"}
    return {"mirrored": f"its mirror image fits far better, with {evidence}; add --mirror to score that"}
