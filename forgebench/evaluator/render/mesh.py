"""Draw a mesh into the crop windows of an atlas."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

import torch
from torch import Tensor
from torch.profiler import record_function as stage

from forgebench.evaluator import kernels
from forgebench.evaluator.inputs.device_mesh import DeviceMesh, stage_mesh
from forgebench.evaluator.render.antialias import antialias as blend_silhouettes
from forgebench.evaluator.render.atlas import atlas_height, pack
from forgebench.evaluator.render.cameras import window_size
from forgebench.evaluator.render.projection import Projection, Viewports, project
from forgebench.evaluator.render.raster import rasterise
from forgebench.evaluator.render.shading import shade
from forgebench.formats.mesh.model import Mesh
from forgebench.jobs import Camera, Matrix

Draw: TypeAlias = Callable[[Projection, bool], Tensor]


def draw(projection: Projection, antialias: bool) -> Tensor:
    """(4, H·W) premultiplied RGBA."""
    if kernels.usable(projection.points.device):
        from forgebench.evaluator.kernels import render

        return render.draw(projection, antialias)
    hits = rasterise(projection)
    image = shade(projection, hits)
    return blend_silhouettes(projection, hits, image).clamp_(0, 1) if antialias else image.clamp_(0, 1)


def render_atlas(mesh: DeviceMesh, viewports: Viewports, antialias: bool, draw: Draw = draw) -> Tensor:
    """(4, H, W) premultiplied RGBA. What lies between the tiles is not part of any view."""
    with stage("forge: render"):
        image = reduce(Tensor.add_, (draw(projection, antialias) for projection in project(mesh, viewports)))
    return image.view(4, viewports.atlas.height, viewports.atlas.width)


def render_views(
    mesh: Mesh,
    cameras: Sequence[Camera],
    device: torch.device | str,
    antialias: bool = True,
    transform: Matrix | None = None,
) -> list[Tensor]:
    """Each camera's `bbox` window as (H, W, 4) premultiplied RGBA."""
    on_device = stage_mesh(mesh, device, transform).to(device)
    crops: dict[int, Tensor] = {}
    for atlas in pack([window_size(camera) for camera in cameras], atlas_height(device)):
        image = render_atlas(
            on_device, Viewports.of(atlas, [cameras[index] for index in atlas.members], device), antialias
        )
        crops |= {
            index: tile.of(image).permute(1, 2, 0) for index, tile in zip(atlas.members, atlas.tiles, strict=True)
        }
    return [crops[index] for index in range(len(cameras))]
