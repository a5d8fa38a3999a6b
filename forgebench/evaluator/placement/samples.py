"""Points with optional colours: all that a fit reads of a mesh, of splats or of a point cloud."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from forgebench.errors import InputError
from forgebench.evaluator.geometry.sampling import pick_faces, points_on
from forgebench.evaluator.inputs.device_mesh import stage_mesh
from forgebench.evaluator.inputs.frames import Frame
from forgebench.evaluator.render.shading import surface_colour
from forgebench.evaluator.render.splats.project import DC_WEIGHT
from forgebench.formats.mesh.model import Mesh
from forgebench.formats.mesh.splats import Splats

SAMPLES = 40_960
_NEIGHBOURS = 12
_LARGEST_CLOUD = 16_384
_LARGEST_SPLAT = 8  # median areas
# A point whose neighbours are this many times further off than usual is haze, and not on a surface.
_ISOLATED = 6


@dataclass(frozen=True, eq=False)
class Samples:
    """Points in their file's frame and in random order, on the host. The last axis runs over points."""

    points: NDArray[np.float64]  # (3, SAMPLES)
    normals: NDArray[np.float32]  # (3, SAMPLES), of either sign
    colours: NDArray[np.float32] | None = None  # (3, SAMPLES)

    @staticmethod
    def of_mesh(mesh: Mesh, coloured: bool = True) -> "Samples":
        """Sample the surface evenly, with its colours if it has any and they are wanted."""
        if mesh.is_cloud:
            cloud, painted = mesh.parts[0].vertices, mesh.parts[0].colours
            return Samples.of_cloud(cloud.T, painted.T if coloured and painted is not None else None)
        # Staging rounds to float32, so a mesh that needs doubles is sampled near the origin and then moved back.
        first = mesh.parts[0].vertices[0]
        origin = first if first.dtype == np.float64 else np.zeros(3)
        staged = stage_mesh(mesh, "cpu", Frame(tuple(origin.tolist())).after(None))
        faces, weights = pick_faces(staged.vertices, staged.faces, SAMPLES)
        points, normals = points_on(staged.vertices, faces, weights)
        colours = None
        if coloured and shows_colour(mesh):
            colours = surface_colour(staged, faces.T, weights[..., 0].T.float()).numpy()
        return Samples(
            points.T.double().contiguous().numpy() + origin[:, None], normals.T.contiguous().numpy(), colours
        )

    @staticmethod
    def of_splats(splats: Splats) -> "Samples":
        """Sample the centres by how much each splat shows. A few huge ones, as in a backdrop, count as ordinary."""
        _, middle, longest = np.sort(splats.scales.astype(np.float64), axis=0)
        areas = middle * longest
        weights = splats.opacities * np.minimum(areas, _LARGEST_SPLAT * np.median(areas))
        return Samples.of_cloud(splats.centres, (0.5 + DC_WEIGHT * splats.harmonics[0]).clip(0, 1), weights)

    @staticmethod
    def of_cloud(points: NDArray, colours: NDArray | None = None, weights: NDArray | None = None) -> "Samples":
        """Sample (3, N) points, with (3, N) colours and (N,) weights. Each normal comes from the nearest few points."""
        table = np.cumsum(np.ones(points.shape[1]) if weights is None else weights, dtype=np.float64)
        draws = np.random.RandomState(0).random_sample(_LARGEST_CLOUD) * table[-1]
        distinct, drawn = np.unique(np.searchsorted(table[:-1], draws, side="right"), return_inverse=True)
        cloud = points[:, distinct].T.astype(np.float64)
        if len(cloud) < _NEIGHBOURS:
            raise InputError(f"shows {len(cloud)} points, and a fit needs at least {_NEIGHBOURS}; use --place none")
        distances, neighbours = KDTree(cloud).query(cloud, _NEIGHBOURS)
        patches = cloud[neighbours] - cloud[neighbours].mean(1, keepdims=True)
        normals = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches)[1][..., 0].astype(np.float32)
        on_surface = distances[:, -1] <= _ISOLATED * np.median(distances[:, -1])
        drawn = np.resize(drawn[on_surface[drawn]], SAMPLES)
        painted = None if colours is None else colours[:, distinct[drawn]].astype(np.float32)
        return Samples(cloud[drawn].T.copy(), normals[drawn].T.copy(), painted)


def shows_colour(mesh: Mesh) -> bool:
    return mesh.colour_error is None and any(part.has_colour for part in mesh.parts)
