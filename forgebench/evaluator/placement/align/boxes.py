"""A mesh in the frame of its bounding box, and poses whose scale gives it the GT's largest extent."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from forgebench.evaluator.device import is_gpu, upload
from forgebench.evaluator.geometry.sampling import sample_surface
from forgebench.evaluator.placement.poses import Poses, frame_matrix
from forgebench.formats.mesh.model import Mesh

SURFACE_POINTS = 100_000
PROBES = 4096
_RIM_DIRECTIONS = 384
_RIM_CHUNK = 16_384


@dataclass(frozen=True, eq=False)
class BoxedMesh:
    """A mesh with its box centred and its largest extent 1."""

    to_file: NDArray[np.float64]  # (4, 4), back to the mesh's own coordinates
    vertices: Tensor  # (V, 3)
    table: Tensor  # (6, PROBES + SURFACE_POINTS), for `SampledShape.of`

    @staticmethod
    def of(mesh: Mesh, device: str | torch.device) -> "BoxedMesh":
        stored, faces = mesh.geometry()
        low, high = (corner.double().numpy() for corner in torch.from_numpy(stored).aminmax(dim=0))
        centre, extent = (low + high) / 2, (high - low).max()
        vertices = upload(((stored - centre) / extent).astype(np.float32), device)
        points, normals = sample_surface(vertices, upload(faces, device), PROBES + SURFACE_POINTS)
        return BoxedMesh(frame_matrix(centre, extent), vertices, torch.cat([points.T, normals.T]).contiguous())

    def rim(self) -> Tensor:
        """Find (3, N) outermost vertices, which give the box under any rotation: two for each of many directions."""
        steps = np.arange(_RIM_DIRECTIONS)
        height, azimuth = (steps + 0.5) / _RIM_DIRECTIONS, steps * (np.pi * (3 - 5**0.5))
        radius = np.sqrt(1 - height**2)
        half_sphere = np.column_stack([radius * np.cos(azimuth), radius * np.sin(azimuth), height])
        directions, rim = upload(half_sphere.astype(np.float32), self.vertices.device), self.vertices[:0]
        for chunk in self.vertices.split(_RIM_CHUNK * (8 if is_gpu(rim.device) else 1)):
            contenders = torch.cat([rim, chunk])
            reach = directions @ contenders.T
            rim = contenders[torch.cat([reach.argmin(1), reach.argmax(1)])]
        return rim.T.contiguous()


def boxed(rotation: Tensor, outline: Tensor) -> Poses:
    """Turn the (3, N) `outline`, and only then give its box the GT's centre and largest extent."""
    turned = rotation @ outline
    low, high = turned.amin(2), turned.amax(2)
    scale = 1 / (high - low).amax(1)
    return Poses(rotation, scale, -scale[:, None] * (low + high) / 2)


def rescaled(poses: Poses, outline: Tensor) -> Poses:
    """Restore the GT's extent, which turning has changed, about the centre of the turned box."""
    box = boxed(poses.rotation, outline)
    return Poses(poses.rotation, box.scale, poses.shift + box.shift * (1 - poses.scale / box.scale)[:, None])
