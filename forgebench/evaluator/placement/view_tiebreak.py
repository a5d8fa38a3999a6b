"""What the input views say about poses that geometry cannot tell apart.

Both tests work on surface points, so a pose costs the same whatever the mesh's size. Neither reads the GT's colours.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize, pad

from forgebench.evaluator.device import upload
from forgebench.evaluator.placement.shapes import Poses, Shape
from forgebench.evaluator.render.cameras import look_at, window_intrinsics
from forgebench.evaluator.render.mesh import render_views
from forgebench.formats.image.photos import Photo
from forgebench.formats.mesh.model import Mesh
from forgebench.jobs import Camera

InputViews = Sequence[tuple[Camera, Photo]]

# Small enough that a shape's points leave no holes in a picture.
_SILHOUETTE_SIDE = 128
_COLOUR_SIDE = 64
_PAINTED_POINTS = 16_384
_COMPARED_POINTS = 1024
# How far behind a pixel's nearest point another may lie and still be seen, in extents.
_DEPTH_SLACK = 0.04


@dataclass(frozen=True)
class _Pictures:
    """V views shrunk to side × side, each with a border of empty pixels that takes whatever falls outside."""

    side: int
    projection: Tensor  # (V, 3, 4), from a shape's normalised frame to (column × depth, row × depth, depth)
    eyes: Tensor  # (V, 3)
    rgba: Tensor  # (V, (side + 2)², 4), premultiplied

    @staticmethod
    def of(
        cameras: Sequence[Camera], images: Sequence[Tensor], to_world: NDArray[np.float64], side: int
    ) -> "_Pictures":
        projections, eyes = [], []
        for camera in cameras:
            to_camera = np.linalg.solve(camera.c2w, to_world)
            projections.append(window_intrinsics(camera, (side, side)) @ to_camera[:3] / to_world[0, 0])
            eyes.append(np.linalg.inv(to_camera)[:3, 3])
        small = torch.stack([adaptive_avg_pool2d(image.permute(2, 0, 1), side) for image in images])
        rgba = pad(small, (1, 1, 1, 1)).flatten(2).mT
        return _Pictures(
            side,
            upload(np.array(projections, np.float32), rgba.device),
            upload(np.array(eyes, np.float32), rgba.device),
            rgba,
        )

    @staticmethod
    def photographed(views: InputViews, gt: Shape, side: int) -> "_Pictures":
        images = [upload(photo.pixels, gt.points.device) / 255 for _, photo in views]
        for image in images:
            image[..., :3] *= image[..., 3:]
        return _Pictures.of([camera for camera, _ in views], images, gt.to_file, side)

    def locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The (..., V, N) pixel numbers and depths of (..., N, 3) points."""
        x, y, depth = (self.projection[..., :3] @ points.mT.unsqueeze(-3) + self.projection[..., 3:]).unbind(-2)
        column, row = ((value / depth.clamp(min=1e-9) + 1).clamp(0, self.side + 1).long() for value in (x, y))
        return (row * (self.side + 2) + column) * (depth > 0), depth

    def silhouettes(self, points: Tensor) -> Tensor:
        pixels = self.locate(points)[0]
        empty = torch.zeros(*pixels.shape[:-1], self.rgba.shape[1], dtype=torch.bool, device=points.device)
        return empty.scatter_(-1, pixels, True)

    def paint(self, shape: Shape) -> tuple[Tensor, Tensor]:
        """(N, 3) colours of the shape's first points, and (N,) whether any view shows them."""
        pixels, depth = self.locate(shape.points)
        nearest = torch.full_like(self.rgba[..., 0], torch.inf).scatter_reduce_(1, pixels, depth, "amin")
        pixels, depth = pixels[:, :_PAINTED_POINTS], depth[:, :_PAINTED_POINTS]
        rgba = self.rgba.gather(1, pixels[..., None].expand(-1, -1, 4))
        rays = normalize(shape.points[:_PAINTED_POINTS] - self.eyes[:, None], dim=2)
        facing = (rays * shape.normals[:_PAINTED_POINTS]).sum(2).square()
        total = (rgba * (facing * (depth < nearest.gather(1, pixels) + _DEPTH_SLACK))[..., None]).sum(0)
        return total[:, :3] / total[:, 3:].clamp(min=1e-6), total[:, 3] > 0.1


def silhouette_iou(poses: Poses, mesh: Shape, gt: Shape, views: InputViews) -> Tensor:
    """(K,) mean IoU with the photos' masks. What a mask lacks of the GT is hidden, and does not count."""
    pictures = _Pictures.photographed(views, gt, _SILHOUETTE_SIDE)
    mask = pictures.rgba[..., 3] > 0.25  # under a half, since a point claims its whole pixel
    counted = mask | ~pictures.silhouettes(gt.points)
    drawn = pictures.silhouettes(poses.apply(mesh.points)) & counted
    return ((drawn & mask).sum(2) / (drawn | mask).sum(2).clamp(min=1)).mean(1)


class ColourTiebreak:
    """Paints the GT's surface from the photos and the mesh's from its own renders, and compares them under any pose."""

    def __init__(self, source: Mesh, mesh: Shape, gt: Shape, views: InputViews) -> None:
        colours, seen = _Pictures.photographed(views, gt, _COLOUR_SIDE).paint(gt)
        chosen = seen.byte().argsort(descending=True, stable=True)[:_COMPARED_POINTS]
        self._gt_points, self._gt_colours, self._gt_seen = gt.points[chosen], colours[chosen], seen[chosen]
        cameras = _corner_cameras()
        to_shape = tuple(map(tuple, np.linalg.inv(mesh.to_file).tolist()))
        renders = render_views(source, cameras, mesh.points.device, antialias=False, transform=to_shape)
        self._mesh_colours, self._mesh_seen = _Pictures.of(cameras, renders, np.eye(4), _COLOUR_SIDE).paint(mesh)
        self._mesh = mesh

    def correlation(self, poses: Poses) -> Tensor:
        """(K,) from −1 to 1, whatever the exposure or tint; 0 where either side is plain."""
        matches = self._mesh.nearest(poses.undo(self._gt_points), _PAINTED_POINTS)[1]
        weights = (self._gt_seen & self._mesh_seen[matches])[..., None].float()
        weights /= weights.sum(1, keepdim=True).clamp(min=1)
        ours, theirs = (
            colours - (weights * colours).sum(1, keepdim=True)
            for colours in (self._mesh_colours[matches], self._gt_colours)
        )
        shared, our_spread, their_spread = (
            (weights * a * b).sum((1, 2)) for a, b in ((ours, theirs), (ours, ours), (theirs, theirs))
        )
        return shared / ((our_spread * their_spread).sqrt() + 1e-4)


def _corner_cameras() -> list[Camera]:
    """Eight views that between them show a normalised shape from every side."""
    side = 2 * _COLOUR_SIDE
    focal = 3.6 * side
    eyes = product((-3.0, 3.0), repeat=3)
    return [Camera(focal, focal, side / 2, side / 2, look_at(eye), (side, side), (0, side, 0, side)) for eye in eyes]
