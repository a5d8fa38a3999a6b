"""The points that stand for one mesh: samples, its vertices, or what cameras see of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from forgebench.errors import InputError
from forgebench.evaluator.engines import Engine
from forgebench.evaluator.geometry.clouds import thinned
from forgebench.evaluator.geometry.depth_points import depth_points
from forgebench.evaluator.geometry.neighbours import Cloud
from forgebench.evaluator.geometry.sampling import STREAMS
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.protocols.options import Options

SURFACE_POINTS = Options.samples


class NoNormals(InputError):
    """The surface is a point cloud whose file has none."""


@dataclass(frozen=True, eq=False)
class Surface:
    cloud: Cloud
    find_normals: Callable[[], Tensor]  # Only samples come with normals, and few metrics ask for the others'.
    extent: float | Tensor  # the longest side of the mesh's box; a tensor once the points have set the scale

    @staticmethod
    def of(mesh: DeviceMesh, engine: Engine, options: Options, is_gt: bool = False) -> "Surface":
        """Take the points that the `points` option names."""
        stream = STREAMS[options.sample_draws][is_gt]
        if mesh.is_cloud:
            return Surface._of_cloud(mesh, options, stream)
        if options.points == "samples":
            points, normals = engine.sample(mesh.vertices, mesh.faces, options.samples, stream)
            return Surface(Cloud(points), lambda: normals, mesh.extent)
        if options.points == "depth":
            cloud = Cloud(depth_points(mesh, options))
        else:
            cloud = Cloud(mesh.vertices if mesh.trimesh_vertices is None else mesh.trimesh_vertices)

        def nearest_samples_normals() -> Tensor:
            samples, normals = engine.sample(mesh.vertices, mesh.faces, SURFACE_POINTS, stream)
            return normals[engine.nearest(cloud, Cloud(samples))[1]]

        return Surface(cloud, nearest_samples_normals, mesh.extent)

    @staticmethod
    def _of_cloud(shape: DeviceMesh, options: Options, stream: int | None) -> "Surface":
        """Thin a point cloud as the protocol would a mesh's points. None are made up."""
        count = options.samples if options.points == "samples" else len(shape.vertices)

        def stored_normals() -> Tensor:
            if shape.normals is None:
                raise NoNormals("a point cloud has no normals")
            return thinned(shape.normals, count, stream)

        return Surface(Cloud(thinned(shape.vertices, count, stream)), stored_normals, shape.extent)

    @property
    def points(self) -> Tensor:
        return self.cloud.points

    @cached_property
    def normals(self) -> Tensor:
        """Give (N, 3) normals of unit length."""
        return self.find_normals()

    def scaled(self, factor: float | Tensor, about: float | Tensor = 0.0) -> "Surface":
        """Move the point `about` to the origin, and scale."""
        return Surface(Cloud((self.points - about) * factor), lambda: self.normals, self.extent * factor)

    def turned(self, rotation: Tensor, shift: Tensor) -> "Surface":
        return Surface(Cloud(self.points @ rotation.T + shift), lambda: self.normals @ rotation.T, self.extent)
