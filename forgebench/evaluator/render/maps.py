"""What a camera sees of a mesh's shape, whatever its colours: normals, depth and silhouette."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.profiler import record_function as stage

from forgebench.evaluator import kernels
from forgebench.evaluator.device import upload
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.evaluator.render import raster
from forgebench.evaluator.render.atlas import Atlas, Tile, atlas_height, pack
from forgebench.evaluator.render.cameras import window_size
from forgebench.evaluator.render.projection import Projection, Viewports, project
from forgebench.jobs import Camera

# Cameras look along +z with y down. Normal maps have y up and z towards the viewer.
_TO_MAP_AXES = np.diag([1.0, -1.0, -1.0, 1.0])
_LIGHT = (-0.36, 0.48, 0.8)  # a unit vector, from over the viewer's left shoulder
_AMBIENT, _DIFFUSE = 0.25, 0.6


@dataclass(frozen=True, eq=False)
class Maps:
    """The nearest face at each pixel's centre. Both maps are zero on the background, and are not antialiased."""

    normals: Tensor  # (3, H, W) unit vectors on the side that is seen: x right, y up, z towards the viewer
    depth: Tensor  # (H, W) distance along the camera's axis

    @property
    def mask(self) -> Tensor:
        return self.depth > 0

    def crop(self, tile: Tile) -> "Maps":
        return Maps(tile.of(self.normals), tile.of(self.depth))

    def normal_image(self) -> Tensor:
        """Colour each pixel (normal + 1) / 2, as (4, H, W) premultiplied RGBA."""
        return self._rgba((self.normals + 1) / 2)

    def clay_image(self) -> Tensor:
        """Shade the mesh in matt grey, by a light that moves with the camera, as (4, H, W) premultiplied RGBA."""
        x, y, z = self.normals
        lit = (x * _LIGHT[0] + y * _LIGHT[1] + z * _LIGHT[2]).clamp_(min=0)
        return self._rgba(_AMBIENT + _DIFFUSE * lit)

    def _rgba(self, colour: Tensor) -> Tensor:
        alpha = self.mask[None].float()
        return torch.cat([colour.clamp(0, 1).expand(3, -1, -1) * alpha, alpha])


def view_maps(mesh: DeviceMesh, cameras: Sequence[Camera]) -> list[Maps]:
    """Draw each camera's `bbox` window, on the device that holds `mesh`."""
    found: dict[int, Maps] = {}
    for atlas in pack([window_size(camera) for camera in cameras], atlas_height(mesh.vertices.device)):
        maps = atlas_maps(mesh, atlas, [cameras[index] for index in atlas.members])
        found |= {index: maps.crop(tile) for index, tile in zip(atlas.members, atlas.tiles, strict=True)}
    return [found[index] for index in range(len(cameras))]


def atlas_maps(mesh: DeviceMesh, atlas: Atlas, cameras: Sequence[Camera]) -> Maps:
    """Draw a camera's view in each tile. What lies between the tiles is not part of any view."""
    device = mesh.vertices.device
    with stage("forge: maps"):
        planes = _planes(mesh)
        # A plane goes into a camera's frame by the transpose of the matrix that brings points out of it.
        to_cameras = upload(_TO_MAP_AXES @ np.array([camera.c2w for camera in cameras]).transpose(0, 2, 1), device)
        total = mesh.vertices.new_zeros(4, atlas.height * atlas.width)
        for projection in project(mesh, Viewports.of(atlas, cameras, device)):
            views = len(projection.windows)
            total += _shade(_rasterise(projection), to_cameras[:views] @ planes)
            to_cameras = to_cameras[views:]
    total = total.view(4, atlas.height, atlas.width)
    return Maps(total[:3], total[3])


def _rasterise(projection: Projection) -> Tensor:
    if kernels.usable(projection.points.device):
        from forgebench.evaluator.kernels.raster import rasterise

        return rasterise(projection)
    return raster.rasterise(projection)


def _planes(mesh: DeviceMesh) -> Tensor:
    """Find each face's plane, as (4, F) float64 coefficients of x, y, z and 1."""
    a, b, c = (mesh.vertices.index_select(0, corner).double() for corner in mesh.faces.T)
    normals = F.normalize(torch.linalg.cross(b - a, c - a), dim=1, eps=1e-300)
    return torch.cat([normals, -(normals * a).sum(1, keepdim=True)], dim=1).T


def _shade(hits: Tensor, planes: Tensor) -> Tensor:
    """Give (4, H·W) normals and depths, from the faces' (views, 4, F) planes in each camera's frame."""
    covered = hits != 0
    seen = planes.float().transpose(0, 1).flatten(1).index_select(1, raster.triangle_of(hits) * covered)
    # The last coefficient is the plane's value at the camera, so its sign turns the normal that way.
    normals = seen[:3] * torch.where(seen[3] < 0, -1, 1)
    # Snapping can make a face with no area cover a pixel. It has no normal, and is taken to face the viewer.
    normals[2] += (normals == 0).all(0)
    normals /= normals.square().sum(0).sqrt_()
    depth = 1 / (hits >> 32).int().view(torch.float32)
    return torch.cat([normals, depth[None]]).where(covered, 0)
