"""`engine=reference`: nvdiffrast and pytorch3d, the stack that the protocol was defined on."""

from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from forgebench.errors import InputError
from forgebench.evaluator.geometry.neighbours import Cloud
from forgebench.evaluator.render.cameras import NEAR
from forgebench.evaluator.render.projection import Projection
from forgebench.evaluator.render.shading import facing_vertices, surface_colour


def require(module: str, repository: str) -> None:
    try:
        import_module(module)
    except ImportError as error:
        raise InputError(
            f"engine=reference needs {module.partition('.')[0]} ({error}). Build it from its makers' source, "
            f"with your torch's CUDA toolkit: pip install --no-build-isolation git+{repository}.git"
        ) from error


@cache
def _context(device: torch.device) -> Any:
    import nvdiffrast.torch as dr

    return dr.RasterizeCudaContext(device)


def draw(projection: Projection, antialias: bool) -> Tensor:
    import nvdiffrast.torch as dr

    mesh, atlas = projection.mesh, projection.atlas
    image = mesh.vertices.new_zeros(4, atlas.height, atlas.width)
    for (x, y, z), (x0, y0, x1, y1, left, top) in zip(
        projection.points.unbind(1), projection.windows.tolist(), strict=True
    ):
        height, width = y1 - y0, x1 - x0
        # The far plane is at infinity, so that a camera at any distance works.
        clip = torch.stack([2 * (x - x0 * z) / width - z, 2 * (y - y0 * z) / height - z, z - 2 * NEAR, z], dim=1)[None]
        raster, _ = dr.rasterize(_context(x.device), clip, mesh.faces, (height, width))
        u, v, _, number = raster.view(-1, 4).T
        faces = (number.long() - 1).clamp(min=0)
        vertices = mesh.faces[faces].T
        if mesh.backs is not None:
            a, b, c = torch.stack([x, y, z], dim=1).double()[vertices]
            vertices = facing_vertices(mesh, faces, vertices, (a * torch.linalg.cross(b, c)).sum(1))
        colour = surface_colour(mesh, vertices, torch.stack([u, v, 1 - u - v]))
        rgba = (torch.cat([colour, torch.ones_like(u)[None]]) * (number > 0)).T.contiguous().view(1, height, width, 4)
        if antialias:
            rgba = dr.antialias(rgba, raster, clip, mesh.faces)
        image[:, top + y0 : top + y1, left + x0 : left + x1] = rgba[0].permute(2, 0, 1)
    return image.clamp_(0, 1).flatten(1)


def sample(vertices: Tensor, faces: Tensor, count: int, stream: int | None = None) -> tuple[Tensor, Tensor]:
    from pytorch3d.ops import sample_points_from_meshes
    from pytorch3d.structures import Meshes

    # pytorch3d draws from the global stream, which belongs to the caller.
    with torch.random.fork_rng([vertices.device] if vertices.is_cuda else []):
        (torch.cuda.manual_seed if vertices.is_cuda else torch.default_generator.manual_seed)(stream or 0)
        points, normals = sample_points_from_meshes(Meshes([vertices], [faces]), count, return_normals=True)
    return points[0], normals[0]


def nearest(queries: Cloud, targets: Cloud) -> tuple[Tensor, Tensor]:
    from pytorch3d.ops import knn_points

    found = knn_points(queries.points[None], targets.points[None])
    return found.dists.sqrt().flatten(), found.idx.flatten()
