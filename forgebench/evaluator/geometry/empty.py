"""What stands for the surface of a prediction that was never made."""

import numpy as np
import torch

from forgebench.evaluator.device import upload
from forgebench.evaluator.engines import Engine
from forgebench.evaluator.geometry.alignment.run import moved_as_gt
from forgebench.evaluator.geometry.neighbours import Cloud
from forgebench.evaluator.geometry.surface import Surface
from forgebench.evaluator.geometry.surfaces import SurfacePair
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.protocols.protocol import Protocol


def empty_pair(gt_mesh: DeviceMesh, gt: Surface, protocol: Protocol, engine: Engine) -> SurfacePair:
    """Pair the GT with one point at the centre of its box. The point has a zero normal, and is never aligned."""
    centre = upload(gt_mesh.bounds.mean(0, keepdims=True).astype(np.float32), gt.points.device)
    point = Surface(Cloud(centre), lambda: torch.zeros_like(centre), 0.0)
    return SurfacePair(moved_as_gt(point, gt, protocol), moved_as_gt(gt, gt, protocol), protocol, engine)
