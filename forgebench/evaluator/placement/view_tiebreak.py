"""What the input views say about poses that geometry cannot tell apart.

Both tests work on surface points, so a pose costs the same whatever the mesh's size. Neither reads the GT's colours.
"""

from collections.abc import Sequence
from itertools import product
from math import isqrt
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize, pad

from forgebench.evaluator.device import upload
from forgebench.evaluator.placement.colours import PaintedPoints
from forgebench.evaluator.placement.poses import Poses
from forgebench.evaluator.placement.shapes import SampledShape
from forgebench.evaluator.render.cameras import window_intrinsics
from forgebench.evaluator.render.mesh import render_views
from forgebench.formats.dataset.rig import look_at
from forgebench.formats.image.photos import Photo
from forgebench.formats.mesh.model import Mesh
from forgebench.jobs import Camera, as_matrix

InputViews = Sequence[tuple[Camera, Photo]]

# Small enough that a shape's points leave no holes in a picture.
SILHOUETTE_SIDE = 128
_COLOUR_SIDE = 64
PAINTED_POINTS = 16_384
# How far behind a pixel's nearest point another may lie and still be seen, in extents.
_DEPTH_SLACK = 0.04


class SmallViews(NamedTuple):
    """V views shrunk to side × side, each with a border of empty pixels that takes whatever falls outside."""

    projection: Tensor  # (V, 3, 4), from a shape's normalised frame to (column × depth, row × depth, depth)
    eyes: Tensor  # (V, 3)
    rgba: Tensor  # (V, (side + 2)², 4), premultiplied

    @staticmethod
    def of(
        cameras: Sequence[Camera], images: Sequence[Tensor], to_world: NDArray[np.float64], side: int
    ) -> "SmallViews":
        projections, eyes = [], []
        for camera in cameras:
            to_camera = np.linalg.solve(camera.c2w, to_world)
            projections.append(window_intrinsics(camera, (side, side)) @ to_camera[:3] / to_world[0, 0])
            eyes.append(np.linalg.inv(to_camera)[:3, 3])
        small = torch.stack([adaptive_avg_pool2d(image.permute(2, 0, 1), side) for image in images])
        rgba = pad(small, (1, 1, 1, 1)).flatten(2).mT.contiguous()
        projection, eye = (upload(np.array(each, np.float32), rgba.device) for each in (projections, eyes))
        return SmallViews(projection, eye, rgba)

    @staticmethod
    def photographed(views: InputViews, to_world: NDArray[np.float64], side: int, device: torch.device) -> "SmallViews":
        images = [upload(photo.pixels, device) / 255 for _, photo in views]
        for image in images:
            image[..., :3].mul_(image[..., 3:])
        return SmallViews.of([camera for camera, _ in views], images, to_world, side)

    def locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Find the (..., V, N) pixel numbers and depths of (..., 3, N) points."""
        width = isqrt(self.rgba.shape[1])
        x, y, depth = (self.projection[..., :3] @ points.unsqueeze(-3)).add_(self.projection[..., 3:]).unbind(-2)
        ahead = depth.clamp(min=1e-9)
        column, row = ((value / ahead).add_(1).nan_to_num_().clamp_(0, width - 1).int() for value in (x, y))
        return column.add_(row, alpha=width).mul_(depth > 0).long(), depth

    def silhouettes(self, points: Tensor) -> Tensor:
        pixels = self.locate(points)[0]
        empty = torch.zeros(*pixels.shape[:-1], self.rgba.shape[1], dtype=torch.bool, device=points.device)
        return empty.scatter_(-1, pixels, True)

    def paint(self, shape: SampledShape) -> tuple[Tensor, Tensor]:
        """Give (3, N) colours of the shape's first points, and (N,) whether any view shows them."""
        pixels, depth = self.locate(shape.points)
        nearest = torch.full_like(self.rgba[..., 0], torch.inf).scatter_reduce_(1, pixels, depth, "amin")
        pixels, depth = pixels[:, :PAINTED_POINTS], depth[:, :PAINTED_POINTS]
        rgba = self.rgba.gather(1, pixels[..., None].expand(-1, -1, 4))
        rays = normalize(shape.points[:, :PAINTED_POINTS] - self.eyes[..., None], dim=1)
        facing = (rays * shape.normals[:, :PAINTED_POINTS]).sum(1).square()
        total = (rgba * (facing * (depth < nearest.gather(1, pixels) + _DEPTH_SLACK))[..., None]).sum(0).T
        return total[:3] / total[3].clamp(min=1e-6), total[3] > 0.1

    def silhouette_iou(self, poses: Poses, mesh: SampledShape, gt: SampledShape) -> Tensor:
        """Give the (K,) mean IoU with the photos' masks. What a mask lacks of the GT is hidden, and does not count."""
        mask = self.rgba[..., 3] > 0.25  # under a half, since a point claims its whole pixel
        counted = mask | ~self.silhouettes(gt.points)
        drawn = self.silhouettes(poses.apply(mesh.points)) & counted
        return ((drawn & mask).sum(2) / (drawn | mask).sum(2).clamp(min=1)).mean(1)


def painted_by_photos(gt: SampledShape, to_file: NDArray[np.float64], views: InputViews) -> PaintedPoints:
    colours, seen = SmallViews.photographed(views, to_file, _COLOUR_SIDE, gt.table.device).paint(gt)
    return PaintedPoints.of(gt.points[:, :PAINTED_POINTS], colours, seen)


def painted_by_renders(source: Mesh, mesh: SampledShape, to_file: NDArray[np.float64]) -> Tensor:
    """Make the table of the shape's first points, with the colours that they show from outside."""
    cameras, to_shape = _corner_cameras(), as_matrix(np.linalg.inv(to_file))
    renders = render_views(source, cameras, mesh.table.device, antialias=False, transform=to_shape)
    colours, seen = SmallViews.of(cameras, renders, np.eye(4), _COLOUR_SIDE).paint(mesh)
    return torch.cat([mesh.table[:, :PAINTED_POINTS], colours, seen[None]])


def _corner_cameras() -> list[Camera]:
    """Make eight views that between them show a normalised shape from every side."""
    side = 2 * _COLOUR_SIDE
    focal = 3.6 * side
    eyes = product((-3.0, 3.0), repeat=3)
    return [Camera(focal, focal, side / 2, side / 2, look_at(eye), (side, side), (0, side, 0, side)) for eye in eyes]
