"""Cupid. It has no multi-view call, so it is given the front view alone."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Callable

import driverkit


def load(options: Namespace) -> Callable:
    from cupid.pipelines import Cupid3DPipeline
    from cupid.utils import postprocessing_utils

    pipeline = Cupid3DPipeline.from_pretrained(options.checkpoints[0])
    pipeline.cuda()

    def generate(views: list[driverkit.InputView], target: Path) -> bytes:
        outputs = pipeline.run(driverkit.squared(views[0]), seed=options.seed, formats=["mesh", "gaussian"])
        return driverkit.textured_mesh(postprocessing_utils, outputs).export(file_type="glb")

    return generate


if __name__ == "__main__":
    driverkit.run(driverkit.arguments(__doc__), load)
