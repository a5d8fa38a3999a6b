"""The scored images as bytes, for people to look at."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from forgebench.evaluator.appearance.pairs import prediction_image, reference_image
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.evaluator.render.drawing import ObjectScene
from forgebench.evaluator.render.maps import view_maps
from forgebench.evaluator.viewer import Shape
from forgebench.formats.dataset.rig import look_at
from forgebench.jobs import Camera, ScoreJob

ERROR_VIEW_SIZE = 256
_DIRECTIONS = np.array([(1, -1, 0.7), (-1, -1, -0.9)])


@dataclass(eq=False)
class Pictures:
    # By tag: the (H, W, 3) prediction and reference, as the metrics see them.
    pairs: dict[str, tuple[NDArray[np.uint8], NDArray[np.uint8]]] = field(default_factory=dict)
    # (2, S, S) each, from opposite sides: how far the visible surface is from the other mesh; NaN on the background.
    pred_to_gt: NDArray[np.float32] | None = None
    gt_to_pred: NDArray[np.float32] | None = None


def object_pictures(scene: ObjectScene) -> dict[ScoreJob, Pictures]:
    found: dict[ScoreJob, Pictures] = {}
    for jobs in scene.rounds():
        found |= {job: Pictures() for job in jobs}
        references = None
        for drawn in scene.draw(jobs):
            if drawn.references is not references:
                references = drawn.references
                ref = _as_bytes(reference_image(references.photo, references.gt_render, references.protocol))
            pred = _as_bytes(prediction_image(drawn.render, references.photo, references.protocol))
            for tag, number in drawn.tiles.items():
                tile = references.atlas.tiles[number]
                found[drawn.job].pairs[tag] = (
                    tile.of(pred).permute(1, 2, 0).numpy(),
                    tile.of(ref).permute(1, 2, 0).numpy(),
                )
        for job in jobs:
            if job.geometry and job.gt and job.prediction.kind == "mesh":
                mesh, gt = Shape(scene.mesh(job)), Shape(scene.gt(job))
                found[job].pred_to_gt = _distances(mesh, gt, scene.gt(job))
                found[job].gt_to_pred = _distances(gt, mesh, scene.gt(job))
    return found


def _as_bytes(image: Tensor) -> Tensor:
    return image.clamp(0, 1).mul_(255).round_().byte().cpu()


def _distances(shown: Shape, other: Shape, gt: DeviceMesh) -> NDArray[np.float32]:
    size = ERROR_VIEW_SIZE
    centre, radius = gt.bounds.mean(0), 2 * np.linalg.norm(gt.bounds[1] - gt.bounds[0])
    eyes = centre + radius * _DIRECTIONS / np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)
    cameras = [
        Camera(1.8 * size, 1.8 * size, size / 2, size / 2, look_at(eye, centre), (size, size), (0, size, 0, size))
        for eye in eyes
    ]
    assert shown.mesh
    views = zip(view_maps(shown.mesh, cameras), cameras, strict=True)
    return torch.stack([shown.distances(other, maps, camera) for maps, camera in views]).cpu().numpy()
