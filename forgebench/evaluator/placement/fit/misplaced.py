"""A quick test of whether a prediction that was given no placement needs one."""

import numpy as np
import torch

from forgebench.evaluator.placement.fit.frames import frame_cores, frame_gt
from forgebench.evaluator.placement.fit.search import CORE_POINTS, Fitter, shape_of
from forgebench.evaluator.placement.poses import Poses
from forgebench.evaluator.placement.samples import Samples

# Wide enough that an output in the right frame, but a few percent off in size or position, still overlaps its GT.
_REACH = 0.05
_QUERIES = 512
_FAR_BETTER = 1.4


@torch.no_grad()
def is_misplaced(prediction: Samples, gt: Samples) -> bool:
    """Tell whether a fitted pose overlaps the GT far more than the pose in which the prediction is stored.

    It runs on the CPU, by shape alone, and searches only if the stored pose leaves room for a far better one.
    """
    target = frame_gt(gt)
    gt_shape, fitters, stored = shape_of(torch.from_numpy(target.table)), [], 0.0
    for core in frame_cores(prediction, target):
        fitters.append(Fitter(shape_of(torch.from_numpy(core.table)), gt_shape, None))
        matrix = torch.from_numpy(np.linalg.solve(target.to_file, core.to_file)).float()
        stored = max(stored, _overlap(fitters[-1], Poses(torch.eye(3)[None], matrix[:1, 0], matrix[None, :3, 3])))
    needed = _FAR_BETTER * stored
    return needed < 1 and any(_overlap(fitter, fitter.rough().poses) > needed for fitter in fitters)


def _overlap(fitter: Fitter, poses: Poses) -> float:
    return float(fitter.rate(poses, _QUERIES, CORE_POINTS, _REACH).overlap.max())
