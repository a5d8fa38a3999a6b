"""The scored images as bytes, for people to look at."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from forgebench.evaluator.appearance.pairs import prediction_image, reference_image
from forgebench.evaluator.render.drawing import ObjectScene
from forgebench.jobs import ScoreJob


class ScoredImages(NamedTuple):
    """One view as the metrics see it. Each image is (H, W, 3)."""

    prediction: NDArray[np.uint8]
    reference: NDArray[np.uint8]


Pictures: TypeAlias = dict[str, ScoredImages]  # by the view's tag


def object_pictures(scene: ObjectScene) -> dict[ScoreJob, Pictures]:
    found: dict[ScoreJob, Pictures] = {}
    for jobs in scene.rounds():
        found |= {job: {} for job in jobs}
        references = None
        for drawn in scene.draw(jobs):
            if drawn.references is not references:
                references = drawn.references
                ref = _as_bytes(reference_image(references.photo, references.gt_render, references.protocol))
            pred = _as_bytes(prediction_image(drawn.render, references.photo, references.protocol))
            for tag, number in drawn.tiles.items():
                tile = references.atlas.tiles[number]
                found[drawn.job][tag] = ScoredImages(*(tile.of(each).permute(1, 2, 0).numpy() for each in (pred, ref)))
    return found


def _as_bytes(image: Tensor) -> Tensor:
    return image.clamp(0, 1).mul_(255).round_().byte().cpu()
