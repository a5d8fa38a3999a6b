"""The points of a mesh that a ring of cameras sees, merged and thinned on a grid of voxels."""

from functools import lru_cache, reduce

import numpy as np
import torch
from torch import Tensor

from forgebench.errors import InputError
from forgebench.evaluator.device import upload
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.evaluator.render.atlas import atlas_height, pack
from forgebench.evaluator.render.projection import Viewports, project
from forgebench.evaluator.render.raster import nearness_of, rasterise
from forgebench.formats.dataset.rig import rig_views
from forgebench.jobs import Camera
from forgebench.protocols.options import Options
from forgebench.protocols.rig import Rig

# The outermost pixel sets where the voxels start. The renderer's usual 1/16 px can gain or lose it, which moves a small
# Chamfer distance by several percent.
_SUBPIXELS = 1 << 16
_AXIS_BITS = 21
_STEP_BITS = 24  # A point's place within its voxel is summed in integers, which a GPU may add in any order.


def depth_points(mesh: DeviceMesh, options: Options) -> Tensor:
    """Give (N, 3) points. On a GPU, the host waits to learn how many there are."""
    count, device = options.depth_views, mesh.vertices.device
    rig = Rig(
        distance=options.depth_distance,
        elevations=(options.depth_elevation,),
        azimuths=tuple(360 * number / count for number in range(count)),
        focal=options.depth_focal,
        size=options.depth_size,
    )
    cameras = [view.camera for view in rig_views(rig) if view.camera]
    nearness = _inverse_depths(mesh, cameras).flatten()
    seen = nearness.nonzero()[:, 0]
    if not len(seen):
        raise InputError("no camera of points=depth sees the mesh or its GT; place it, or use --set frame=own_box")
    eyes, rays = _rays(rig, device)
    points = rays.index_select(0, seen).div_(nearness.index_select(0, seen)[:, None])
    points += eyes.index_select(0, seen // options.depth_size**2)
    return voxel_means(points.T.contiguous().double(), options.depth_voxel).T.float().contiguous()


def voxel_means(points: Tensor, size: float) -> Tensor:
    """Average the (3, N) points of each voxel. As in Open3D, the grid starts half a voxel below the lowest ones."""
    origin = points.amin(1, keepdim=True) - size / 2
    fine = (points - origin).mul_(2**_STEP_BITS / size).long()
    x, y, z = (fine >> _STEP_BITS).clamp_(max=(1 << _AXIS_BITS) - 1)
    _, voxel, counts = (x << 2 * _AXIS_BITS | y << _AXIS_BITS | z).unique(return_inverse=True, return_counts=True)
    sums = fine.new_zeros(3, len(counts)).scatter_add_(1, voxel.expand(3, -1), fine)
    return sums.double() / counts * (size / 2**_STEP_BITS) + origin


def _inverse_depths(mesh: DeviceMesh, cameras: list[Camera]) -> Tensor:
    """Draw (views, H, W) values of 1/z at the pixels' centres, with 0 on the background."""
    device = mesh.vertices.device
    images: dict[int, Tensor] = {}
    for atlas in pack([camera.frame for camera in cameras], atlas_height(device)):
        viewports = Viewports.of(atlas, [cameras[index] for index in atlas.members], device)
        passes = (rasterise(projection, _SUBPIXELS) for projection in project(mesh, viewports))
        hits = reduce(torch.maximum, passes).view(atlas.height, atlas.width)
        images |= {index: tile.of(hits) for index, tile in zip(atlas.members, atlas.tiles, strict=True)}
    return nearness_of(torch.stack([images[index] for index in range(len(cameras))]))


@lru_cache(maxsize=2)
def _rays(rig: Rig, device: torch.device) -> tuple[Tensor, Tensor]:
    """Give (views, 3) eyes, and the (views · H · W, 3) step that each pixel takes for one unit of depth.

    The rays go through the pixels' corners, half a pixel from where the depth was taken, as in SyncDreamer's script.
    """
    cameras = [view.camera for view in rig_views(rig) if view.camera]
    first, poses = cameras[0], np.array([camera.c2w for camera in cameras], np.float32)
    rows, columns = np.indices(first.frame, np.float32).reshape(2, -1)
    own = np.column_stack([(columns - first.cx) / first.fx, (rows - first.cy) / first.fy, np.ones_like(rows)])
    return upload(poses[:, :3, 3], device), upload((own @ poses[:, :3, :3].swapaxes(1, 2)).reshape(-1, 3), device)
