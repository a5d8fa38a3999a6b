"""Pixal3D, with the sampler and export values of its scripts. Writes `<obj>.cams.json` for placement."""

from __future__ import annotations

import importlib
import json
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any, Callable

import numpy as np
from PIL import Image

import driverkit
import pixal3d_views

REDRAW = {
    "multi_view": pixal3d_views.full_frame,
    "recentered": pixal3d_views.recentred,
    "single_view": pixal3d_views.close_up,
}
SAMPLERS = {
    f"{stage}_sampler_params": {"steps": 12, "guidance_strength": strength, "guidance_rescale": rescale, "rescale_t": t}
    for stage, strength, rescale, t in [
        ("sparse_structure", 7.5, 0.7, 5.0),
        ("shape_slat", 7.5, 0.5, 3.0),
        ("tex_slat", 1.0, 0.0, 3.0),
    ]
}
# (x, y, z) to (−x, −z, −y). The camera map holds only after this turn.
EXPORT_TURN = np.array([[-1.0, 0, 0, 0], [0, 0, -1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def load(options: Namespace) -> Callable:
    single = options.pipeline == "single_view"
    # The script sets environment variables as it is imported, and only its `init_pipeline` loads the image encoders.
    script = importlib.import_module("inference" if single else "inference_mv")
    pipeline = script.init_pipeline(options.checkpoints[0], low_vram=options.low_vram)
    cascade = "1024_cascade" if options.low_vram else "1536_cascade"
    sampling = {**SAMPLERS, "seed": options.seed, "return_latent": True, "pipeline_type": cascade}

    def sample_one(front: pixal3d_views.Redrawn) -> Any:
        on_black = Image.alpha_composite(Image.new("RGBA", front.image.size, "black"), front.image).convert("RGB")
        camera = {"camera_angle_x": front.fov, "distance": pixal3d_views.model_distance(front), "mesh_scale": 1.0}
        return pipeline.run(on_black, camera_params=camera, preprocess_image=False, **sampling)

    def sample_many(redrawn: list[pixal3d_views.Redrawn]) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            pixal3d_views.write_views(redrawn, Path(folder))
            return pipeline.run_mv(script.load_views(folder), **sampling)

    def generate(views: list[driverkit.InputView], target: Path) -> bytes:
        redrawn = [REDRAW[options.pipeline](view) for view in views]
        cams = pixal3d_views.camera_map(options.pipeline, redrawn[0])
        meshes, (_, _, resolution) = sample_one(redrawn[0]) if single else sample_many(redrawn)
        glb = _export(meshes[0], resolution, pipeline.pbr_attr_layout)
        target.with_suffix(".cams.json").write_text(json.dumps(cams, indent=1))
        return glb

    return generate


def _export(mesh: Any, resolution: int, layout: dict) -> bytes:
    import o_voxel

    surface = {"vertices": mesh.vertices, "faces": mesh.faces, "decimation_target": 1_000_000}
    voxels = {"coords": mesh.coords, "grid_size": resolution, "aabb": [[-0.5] * 3, [0.5] * 3]}
    texture = {"attr_volume": mesh.attrs, "attr_layout": layout, "texture_size": 4096}
    glb = o_voxel.postprocess.to_glb(**surface, **voxels, **texture, remesh=True, remesh_band=1, remesh_project=0)
    glb.apply_transform(EXPORT_TURN)
    return glb.export(file_type="glb", extension_webp=True)


if __name__ == "__main__":
    parser = driverkit.arguments(__doc__)
    parser.add_argument("--pipeline", choices=list(REDRAW), required=True)
    parser.add_argument("--low-vram", action="store_true", help="keep idle models on the CPU, and sample at 1024")
    driverkit.run(parser, load)
