"""Hunyuan3D-2mv for the shape, then Hunyuan3D-2's paint model. Checkpoints: shape, paint."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Callable

import driverkit

SLOTS = {"front": "front", "side": "right", "back": "back", "oside": "left"}


def load(options: Namespace) -> Callable:
    import torch
    from hy3dgen.shapegen import FaceReducer, Hunyuan3DDiTFlowMatchingPipeline
    from hy3dgen.texgen import Hunyuan3DPaintPipeline

    shape_weights, paint_weights = options.checkpoints
    shape = Hunyuan3DDiTFlowMatchingPipeline.from_pretrained(
        shape_weights, subfolder="hunyuan3d-dit-v2-mv", variant="fp16"
    )
    paint = Hunyuan3DPaintPipeline.from_pretrained(paint_weights)

    def generate(views: list[driverkit.InputView], target: Path) -> bytes:
        images = {SLOTS[view.tag]: driverkit.squared(view) for view in views}
        mesh = shape(
            image=images,
            num_inference_steps=50,
            octree_resolution=380,
            num_chunks=20000,
            generator=torch.manual_seed(options.seed),  # a `seed` keyword would be ignored
            output_type="trimesh",
        )[0]
        if mesh is None:
            raise RuntimeError("the model made an empty surface")
        mesh = FaceReducer()(mesh, max_facenum=40000)
        return paint(mesh, image=images["front"]).export(file_type="glb")

    return generate


if __name__ == "__main__":
    driverkit.run(driverkit.arguments(__doc__), load)
