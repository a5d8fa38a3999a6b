"""Amodal3R, with the sampler values of its example."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Callable

import numpy as np
from PIL import Image

import driverkit

OCCLUDED, VISIBLE, BACKGROUND = 0, 188, 255
SIZE = (512, 512)


def image_and_mask(view: driverkit.InputView) -> tuple[Image.Image, Image.Image]:
    """A square RGB image and its three-valued mask. Only `EXP/occluders/<obj>_<tag>.png` can mark pixels occluded."""
    box = driverkit.square_box(view.image)
    image = view.image.crop(box).resize(SIZE, Image.Resampling.BICUBIC)
    mask = np.full(SIZE, BACKGROUND, np.uint8)
    occluders = view.path.parents[1] / "occluders" / view.path.name
    if occluders.exists():
        hidden = Image.open(occluders).convert("L").resize(view.image.size, Image.Resampling.NEAREST)
        mask[np.asarray(hidden.crop(box).resize(SIZE, Image.Resampling.BILINEAR)) > 127] = OCCLUDED
    mask[np.asarray(image)[..., 3] > 127] = VISIBLE
    return image.convert("RGB"), Image.fromarray(mask)


def load(options: Namespace) -> Callable:
    from amodal3r.pipelines import Amodal3RImageTo3DPipeline
    from amodal3r.utils import postprocessing_utils

    pipeline = Amodal3RImageTo3DPipeline.from_pretrained(options.checkpoints[0])
    pipeline.cuda()

    def generate(views: list[driverkit.InputView], target: Path) -> bytes:
        images, masks = zip(*map(image_and_mask, views))
        # For one view too: `run` takes no mask.
        outputs = pipeline.run_multi_image(
            list(images),
            list(masks),
            seed=options.seed,
            sparse_structure_sampler_params={"steps": 12, "cfg_strength": 7.5},
            slat_sampler_params={"steps": 12, "cfg_strength": 3},
        )
        return driverkit.textured_mesh(postprocessing_utils, outputs).export(file_type="glb")

    return generate


if __name__ == "__main__":
    driverkit.run(driverkit.arguments(__doc__), load)
