"""A mesh's vertices as each view of an atlas sees them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from forgebench.evaluator.device import upload
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.evaluator.render.atlas import MARGIN, Atlas, Tile
from forgebench.evaluator.render.cameras import window_intrinsics
from forgebench.jobs import Camera

# Bounds the memory of one pass, and keeps triangle numbers within 31 bits.
_MOST_PROJECTED = 1 << 24


@dataclass(frozen=True, eq=False)
class Viewports:
    """A camera for each tile of an atlas. Pixels count from the tile's corner, so its position changes nothing."""

    atlas: Atlas
    matrices: Tensor  # (N, 3, 4) float64: world → (x·z, y·z, z)
    windows: Tensor  # (N, 6) int32: x0, y0, x1, y1 of what is drawn, then the tile's left and top

    @staticmethod
    def of(atlas: Atlas, cameras: Sequence[Camera], device: torch.device | str) -> "Viewports":
        """`cameras` has one for each tile."""
        pairs = list(zip(cameras, atlas.tiles, strict=True))
        intrinsics = np.stack([window_intrinsics(camera, tile[2:]) for camera, tile in pairs])
        matrices = intrinsics @ np.linalg.inv([camera.c2w for camera in cameras])[:, :3]
        windows = np.array([_window(camera, tile) for camera, tile in pairs], np.int32)
        return Viewports(atlas, upload(matrices, device), upload(windows, device))


def _window(camera: Camera, tile: Tile) -> tuple[int, ...]:
    """The crop and its margin. A full frame has no pixels past its edge to blend with, so there is no margin there."""
    y0, y1, x0, x1 = camera.bbox
    height, width = camera.frame
    left, top, right, bottom = (MARGIN * inside for inside in (x0 != 0, y0 != 0, x1 != width, y1 != height))
    return -left, -top, tile.width + right, tile.height + bottom, tile.left, tile.top


@dataclass(frozen=True, eq=False)
class Projection:
    """Face f in view n is triangle n·F + f."""

    mesh: DeviceMesh
    atlas: Atlas
    points: Tensor  # (3, N, V) float32: x·z, y·z, z
    windows: Tensor  # as in Viewports

    def corners(self, triangles: Tensor, pixels: Tensor) -> "Corners":
        """`triangles` as seen from the centres of the atlas's flat `pixels`, one for each."""
        # With a single view, as on a CPU, one entry broadcasts to every pixel.
        view = triangles // len(self.mesh.faces) if len(self.windows) > 1 else triangles.new_zeros(1)
        face = triangles - view * len(self.mesh.faces)
        window = self.windows.T.index_select(1, view)
        row = pixels // self.atlas.width
        centre = torch.stack([pixels - row * self.atlas.width, row]).int().sub_(window[4:]) + 0.5
        return Corners(self, face, view * len(self.mesh.vertices), centre, window)


@dataclass(frozen=True, eq=False)
class Corners:
    projection: Projection
    face: Tensor  # (P,)
    first_point: Tensor  # (P,) or (1,): where the view's points start
    centre: Tensor  # (2, P)
    window: Tensor  # (6, P) or (6, 1)

    def vertices(self) -> Tensor:
        """(3, P) vertex numbers."""
        return self.projection.mesh.faces.index_select(0, self.face).T.contiguous()

    def relative(self, vertices: Tensor) -> Tensor:
        """(3, ..., P) homogeneous positions of (..., P) vertices about the pixel centre, where float32 is sharpest."""
        index = (vertices + self.first_point).flatten()
        x, y, z = (axis.flatten().index_select(0, index).view(vertices.shape) for axis in self.projection.points)
        return torch.stack([x - self.centre[0] * z, y - self.centre[1] * z, z])


def edge_lines(corners: Tensor) -> Tensor:
    """(3 coefficients, 3 edges, P) lines through (3 coordinates, 3 corners, P) points; edge k faces corner k."""
    (x1, y1, z1), (x2, y2, z2) = corners.roll(-1, 1), corners.roll(-2, 1)
    return torch.stack([y1 * z2 - z1 * y2, z1 * x2 - x1 * z2, x1 * y2 - y1 * x2])


def project(mesh: DeviceMesh, viewports: Viewports) -> Iterator[Projection]:
    """All views at once, unless the mesh is so large that a few must go at a time."""
    views_at_once = max(1, _MOST_PROJECTED // max(len(mesh.faces), 2 * len(mesh.vertices)))
    homogeneous = F.pad(mesh.vertices.double(), (0, 1), value=1).T
    for matrices, windows in zip(
        viewports.matrices.split(views_at_once), viewports.windows.split(views_at_once), strict=True
    ):
        points = (matrices.transpose(0, 1).reshape(-1, 4) @ homogeneous).float()
        yield Projection(mesh, viewports.atlas, points.view(3, len(matrices), -1), windows)
