"""ReconViaGen v0.2, with the sampler values of its demo."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Callable

import driverkit

GUIDANCE = {"cfg_strength": 7.5, "cfg_interval": [0.6, 1.0]}
STRUCTURE = {**GUIDANCE, "steps": 30, "guidance_rescale": 0.7, "rescale_t": 5.0}
LATENT = {**GUIDANCE, "steps": 12, "guidance_rescale": 0.5, "rescale_t": 3.0}


def load(options: Namespace) -> Callable:
    from trellis.pipelines import TrellisVGGTTo3DPipeline
    from trellis.utils import postprocessing_utils

    pipeline = TrellisVGGTTo3DPipeline.from_pretrained(options.checkpoints[0])
    # `cuda` moves only `pipeline.models`.
    for part in (pipeline, pipeline.VGGT_model, pipeline.birefnet_model):
        part.cuda()

    def generate(views: list[driverkit.InputView], target: Path) -> bytes:
        # `run` ignores its own `preprocess_image` argument.
        images = [pipeline.preprocess_image(driverkit.squared(view)) for view in views]
        outputs, _, _ = pipeline.run(
            image=images,
            seed=options.seed,
            formats=["gaussian", "mesh"],
            sparse_structure_sampler_params=STRUCTURE,
            slat_sampler_params=LATENT,
        )
        return driverkit.textured_mesh(postprocessing_utils, outputs).export(file_type="glb")

    return generate


if __name__ == "__main__":
    driverkit.run(driverkit.arguments(__doc__), load)
