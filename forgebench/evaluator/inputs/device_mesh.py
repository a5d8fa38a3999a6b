"""A mesh's parts in the few flat tensors that the renderer and the geometry metrics read."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from forgebench.errors import InputError
from forgebench.evaluator.device import staging
from forgebench.evaluator.geometry.holes import Holes
from forgebench.evaluator.inputs.frames import transformed
from forgebench.formats.mesh.model import Mesh, Part, Texture
from forgebench.formats.mesh.topology import pair_sides
from forgebench.jobs import Matrix
from forgebench.metrics.applies import ORIENTED_POINTS, POINTS

REPEAT, CLAMP, MIRROR = 0, 1, 2
_WRAPS = {"repeat": REPEAT, "clamp": CLAMP, "mirror": MIRROR}
_WHITE = Texture(np.full((1, 1, 4), 255, np.uint8))
_NO_COLOUR = 0.5
_TENSORS = ("vertices", "faces", "attributes", "materials", "texels", "backs", "trimesh_vertices", "normals")


@dataclass(frozen=True, eq=False)
class DeviceMesh:
    """Textures lie end to end in `texels`. Each part addresses its own, so tiling and wrap modes survive."""

    vertices: Tensor  # (V, 3) float32
    faces: Tensor  # (F, 3) int32
    attributes: Tensor  # (V, 6) float32: u, v, factor × vertex colour, part number
    materials: Tensor  # (parts, 5) int64: first texel, width, height, wrap along u, wrap along v
    texels: Tensor  # (T,) int32, a byte each of R, G and B
    bounds: NDArray[np.float64]  # (2, 3), on the host
    holes: Holes  # on the host
    backs: Tensor | None = None  # (F, 3) int32: the vertices that colour each face from behind, if any differ
    trimesh_vertices: Tensor | None = None  # (N, 3) float32, if the mesh was read with them
    normals: Tensor | None = None  # (V, 3) float32, of a point cloud that has them

    def to(self, device: torch.device | str) -> "DeviceMesh":
        moved: dict[str, Any] = {name: each.to(device, non_blocking=True) for name, each in self._tensors().items()}
        return replace(self, **moved)

    def _tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name in _TENSORS if (tensor := getattr(self, name)) is not None}

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self._tensors().values())

    @property
    def is_cloud(self) -> bool:
        return not len(self.faces)

    @property
    def kind(self) -> str:
        if not self.is_cloud:
            return "mesh"
        return POINTS if self.normals is None else ORIENTED_POINTS

    @property
    def extent(self) -> float:
        return float(np.max(self.bounds[1] - self.bounds[0]))

    @cached_property
    def opposite(self) -> Tensor:
        """(F, 3): the neighbour's far vertex across the edge that faces each corner; with no neighbour, that corner."""
        start, end = self.faces.roll(-1, 1).flatten(), self.faces.roll(-2, 1).flatten()
        edges = torch.minimum(start, end).long() * len(self.vertices) + torch.maximum(start, end)
        # A face that names one vertex twice has no side, so it is nobody's neighbour.
        collapsed = (start == end).view(-1, 3).any(1, keepdim=True)
        edges, order = edges.view(-1, 3).masked_fill_(collapsed, -1).flatten().sort(stable=True)
        corners = self.faces.flatten()[order]
        shared = edges[1:] == edges[:-1]
        across = corners.clone()
        across[:-1] = torch.where(shared, corners[1:], across[:-1])
        across[1:] = torch.where(shared, corners[:-1], across[1:])
        return torch.empty_like(across).scatter_(0, order, across).view(-1, 3)


def stage_mesh(mesh: Mesh, device: torch.device | str, transform: Matrix | None = None) -> DeviceMesh:
    """Lay `mesh` out on the host, ready for `.to(device)`. NumPy alone does the work, so any thread may call it."""
    points, triangles = mesh.geometry()
    matrix, backs = np.array(transform), None
    if mesh.materials == "authored":
        triangles, backs = pair_sides(points, triangles)
    # A mirror image keeps its outside out only if its faces are wound the other way.
    if transform is not None and np.linalg.det(matrix[:3, :3]) < 0:
        triangles, backs = triangles[:, ::-1], None if backs is None else backs[:, ::-1]
    vertices = _positions(points, transform, device)
    bounds = np.array([(axis.min(), axis.max()) for axis in vertices.numpy().T], np.float64).T
    if not (np.isfinite(bounds).all() and (bounds[1] > bounds[0]).any()):
        raise InputError(
            "its placement leaves the mesh with no finite size; check the cameras, or place it another way"
        )
    faces = _faces(triangles, device)
    return DeviceMesh(
        vertices,
        faces,
        _attributes(mesh.parts, device),
        *_materials(mesh.parts, device),
        bounds,
        Holes(vertices.numpy(), faces.numpy()),
        None if backs is None else _faces(backs, device),
        None if mesh.trimesh_vertices is None else _positions(mesh.trimesh_vertices, transform, device),
        None if mesh.normals is None else _positions(_turned(mesh.normals, transform), None, device),
    )


def _turned(normals: np.ndarray, transform: Matrix | None) -> np.ndarray:
    """Move unit normals by the inverse transpose, which keeps them upright on a stretched or mirrored surface."""
    if transform is None:
        return normals
    moved = normals @ np.linalg.pinv(np.array(transform)[:3, :3])
    return moved / np.linalg.norm(moved, axis=1, keepdims=True)


def _positions(points: np.ndarray, transform: Matrix | None, device: torch.device | str) -> Tensor:
    positions = staging(points.shape, np.float32, device)
    positions.numpy()[:] = transformed(points, transform)
    return positions


def _faces(triangles: np.ndarray, device: torch.device | str) -> Tensor:
    faces = staging(triangles.shape, np.int32, device)
    faces.numpy()[:] = triangles
    return faces


def _attributes(parts: tuple[Part, ...], device: torch.device | str) -> Tensor:
    ends = np.cumsum([len(part.vertices) for part in parts])
    attributes = staging((int(ends[-1]), 6), np.float32, device)
    for number, (part, rows) in enumerate(zip(parts, np.split(attributes.numpy(), ends[:-1]), strict=True)):
        rows[:] = (0, 0, *(part.factor or (1.0 if part.has_colour else _NO_COLOUR,) * 3), number)
        if part.texture is not None:
            rows[:, :2] = part.uv
        if part.colours is not None:
            rows[:, 2:5] *= part.colours
    return attributes


def _materials(parts: tuple[Part, ...], device: torch.device | str) -> tuple[Tensor, Tensor]:
    textures = [part.texture or _WHITE for part in parts]
    images = {id(texture.pixels): texture.pixels for texture in textures}
    starts = np.cumsum([0] + [image.size // 4 for image in images.values()])
    first_texel = dict(zip(images, starts, strict=False))
    materials, texels = staging((len(parts), 5), np.int64, device), staging((int(starts[-1]),), np.int32, device)
    materials.numpy()[:] = [
        (first_texel[id(texture.pixels)], *texture.pixels.shape[1::-1], *map(_WRAPS.__getitem__, texture.wrap))
        for texture in textures
    ]
    np.concatenate([image.reshape(-1) for image in images.values()], out=texels.numpy().view(np.uint8))
    return materials, texels
