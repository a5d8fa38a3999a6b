"""The frame that a protocol scores in. Thresholds and the camera rig are in its units."""

from dataclasses import dataclass, replace

import numpy as np

from forgebench.formats.mesh.model import Mesh
from forgebench.jobs import Camera, Matrix, as_matrix


@dataclass(frozen=True)
class Frame:
    """It takes a point p of the GT's stored frame to (p − centre) × scale."""

    centre: tuple[float, ...] = (0.0, 0.0, 0.0)
    scale: float = 1.0

    def after(self, placement: Matrix | None) -> Matrix | None:
        """Join a placement and this move in one float64 matrix, so that vertices are rounded only at the end."""
        if self == STORED:
            return placement
        matrix = np.eye(4) if placement is None else np.array(placement, np.float64)
        matrix[:3, 3] -= self.centre
        matrix[:3] *= self.scale
        return as_matrix(matrix)

    def camera(self, camera: Camera) -> Camera:
        """Move a camera of the stored frame along with the meshes, so that it sees the same picture."""
        if self == STORED:
            return camera
        c2w = np.array(camera.c2w, np.float64)
        c2w[:3, 3] = (c2w[:3, 3] - self.centre) * self.scale
        return replace(camera, c2w=as_matrix(c2w))


STORED = Frame()


def frame_of(gt: Mesh, name: str) -> Frame:
    """Work out the GT's move under the frame that the `frame` option names."""
    return STORED if name == "stored" else unit_box(gt)


def unit_box(mesh: Mesh, placement: Matrix | None = None) -> Frame:
    """Find the frame in which the placed mesh's box is centred on the origin, with a longest side of 1."""
    axes = transformed(mesh.geometry()[0], placement).T
    low, high = np.array([(axis.min(), axis.max()) for axis in axes], np.float64).T
    # A placement that leaves no size is refused when the mesh is staged.
    return Frame(tuple(((low + high) / 2).tolist()), 1 / (float(np.max(high - low)) or 1))


def transformed(points: np.ndarray, transform: Matrix | None) -> np.ndarray:
    if transform is None:
        return points
    matrix = np.array(transform)
    return np.einsum("vj,ij->vi", points, matrix[:3, :3]) + matrix[:3, 3]
