"""What `align` works on: sampled surfaces in a normalised frame, and batches of poses between two of them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from forgebench.evaluator.device import is_gpu, upload
from forgebench.evaluator.geometry.neighbours import Cloud
from forgebench.evaluator.geometry.sampling import sample_surface
from forgebench.formats.mesh.model import Mesh

SURFACE_POINTS = 100_000
_PROBES = 4096
_RIM_DIRECTIONS = 384
_RIM_CHUNK = 16_384
# Ripples on a flat face can only lengthen a box, so a trimmed extent leaves out this share of the surface at each end.
_TRIMMED_SHARE = 0.05
# Trimming is for ripples. A stray fragment or a lost antenna still counts, as it does in the plain box.
_TRIM_LIMIT = 1.02


@dataclass(frozen=True)
class Shape:
    """A mesh with its box centred and its largest extent 1, so that no tolerance depends on a file's units."""

    to_file: NDArray[np.float64]  # (4, 4), back to the mesh's own coordinates
    vertices: Tensor  # (V, 3)
    rim: Tensor  # (2 × _RIM_DIRECTIONS, 3) outermost vertices, which give the box under any rotation
    points: Tensor  # (SURFACE_POINTS, 3), in random order
    normals: Tensor
    probes: Tensor  # (_PROBES, 3) further points, so that a mesh gains nothing by sharing the GT's triangles
    _clouds: dict[int, Cloud] = field(default_factory=dict)

    @staticmethod
    def of(mesh: Mesh, device: str | torch.device) -> "Shape":
        stored, faces = mesh.geometry()
        low, high = (corner.double().numpy() for corner in torch.from_numpy(stored).aminmax(dim=0))
        centre, extent = (low + high) / 2, (high - low).max()
        to_file = np.diag([extent, extent, extent, 1.0])
        to_file[:3, 3] = centre
        vertices = upload(((stored - centre) / extent).astype(np.float32), device)
        points, normals = sample_surface(vertices, upload(faces, device), SURFACE_POINTS + _PROBES)
        return Shape(to_file, vertices, _rim(vertices), points[_PROBES:], normals[_PROBES:], points[:_PROBES])

    def nearest(self, queries: Tensor, among: int) -> tuple[Tensor, Tensor]:
        """(K, N) distances and indices from (K, N, 3) queries to the first `among` points."""
        cloud = self._clouds.setdefault(among, Cloud(self.points[:among]))
        distances, indices = Cloud(queries.reshape(-1, 3)).nearest_in(cloud)
        return distances.view(queries.shape[:2]), indices.view(queries.shape[:2])


def _rim(vertices: Tensor) -> Tensor:
    """The farthest vertex either way along each direction of a Fibonacci half-sphere."""
    steps = torch.arange(_RIM_DIRECTIONS, device=vertices.device)
    height, azimuth = (steps + 0.5) / _RIM_DIRECTIONS, steps * (np.pi * (3 - 5**0.5))
    radius = (1 - height**2).sqrt()
    directions = torch.stack([radius * azimuth.cos(), radius * azimuth.sin(), height], 1)
    rim = vertices[:0]
    for chunk in vertices.split(_RIM_CHUNK * (8 if is_gpu(vertices.device) else 1)):
        contenders = torch.cat([rim, chunk])
        reach = directions @ contenders.T
        rim = contenders[torch.cat([reach.argmin(1), reach.argmax(1)])]
    return rim


class Poses(NamedTuple):
    """K maps x ↦ scale · rotation x + shift, from the mesh's normalised frame to the GT's."""

    rotation: Tensor  # (K, 3, 3)
    scale: Tensor  # (K,)
    shift: Tensor  # (K, 3)

    @staticmethod
    def boxed(rotation: Tensor, outline: Tensor) -> "Poses":
        """Turn the (N, 3) `outline`, and only then give its box the GT's centre and largest extent."""
        low, high = (rotation @ outline.T).aminmax(dim=2)
        scale = 1 / (high - low).amax(1)
        return Poses(rotation, scale, -scale[:, None] * (low + high) / 2)

    @staticmethod
    def joined(*batches: "Poses") -> "Poses":
        return Poses(*map(torch.cat, zip(*batches, strict=True)))

    def take(self, which: Tensor | slice) -> "Poses":
        return Poses(self.rotation[which], self.scale[which], self.shift[which])

    def apply(self, points: Tensor) -> Tensor:
        """(N, 3) or (K, N, 3) points of the mesh, as (K, N, 3) in the GT's frame."""
        return points @ (self.scale[:, None, None] * self.rotation).mT + self.shift[:, None]

    def undo(self, points: Tensor) -> Tensor:
        return (points - self.shift[:, None]) @ (self.rotation / self.scale[:, None, None])

    def turned(self, turn: Tensor, pivot: Tensor) -> "Poses":
        """Each pose followed by a (K, 3, 3) turn about a point in the GT's frame. One pose takes any number."""
        shift = (turn @ (self.shift - pivot)[..., None])[..., 0] + pivot
        return Poses(turn @ self.rotation, self.scale.expand(len(turn)), shift)

    def rescaled(self, outline: Tensor) -> "Poses":
        """Restore the GT's extent, which turning has changed, about the centre of the turned box."""
        boxed = Poses.boxed(self.rotation, outline)
        return self._resized(boxed.scale, boxed)

    def trimmed(self, mesh: Shape, gt: Shape) -> "Poses":
        """As `rescaled`, but with the outermost points of both surfaces left out of their extents."""
        boxed = Poses.boxed(self.rotation, mesh.rim)
        scale = _trimmed_extent(gt.points.T) / _trimmed_extent(self.rotation @ mesh.points.T)
        return self._resized(scale.clamp(boxed.scale / _TRIM_LIMIT, boxed.scale * _TRIM_LIMIT), boxed)

    def _resized(self, scale: Tensor, boxed: "Poses") -> "Poses":
        return Poses(self.rotation, scale, self.shift + boxed.shift * ((scale - self.scale) / boxed.scale)[:, None])

    def angles(self) -> Tensor:
        """(K, K) degrees between the rotations."""
        flat = self.rotation.flatten(1)
        return ((flat @ flat.T - 1) / 2).clamp(-1, 1).acos().rad2deg()


def _trimmed_extent(coordinates: Tensor) -> Tensor:
    """The largest of the three, for (..., 3, N) surface points."""
    count = round(_TRIMMED_SHARE * coordinates.shape[-1])
    high, low = (side.topk(count, sorted=False).values.amin(-1) for side in (coordinates, -coordinates))
    return (high + low).amax(-1)


def rotation_about(vectors: Tensor) -> Tensor:
    """(K, 3) axes, each as long as its angle, as (K, 3, 3). Rodrigues' formula: `matrix_exp` would wait for the GPU."""
    identity = torch.eye(3, device=vectors.device, dtype=vectors.dtype)
    cross = torch.linalg.cross(identity[None], vectors[:, None])
    # Not `sinc`, which CUDA compiles at run time.
    angles = vectors.norm(dim=1).clamp(min=1e-12)[:, None, None]
    return identity + angles.sin() / angles * cross + 2 * ((angles / 2).sin() / angles) ** 2 * cross @ cross
