"""Telling what a 3D file holds. NumPy is loaded only for a file that may hold something other than a mesh."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from forgebench.errors import InputError
from forgebench.formats.files import PathLike
from forgebench.formats.mesh.read import MESH_SUFFIXES
from forgebench.metrics.applies import ORIENTED_POINTS, POINTS

if TYPE_CHECKING:
    from forgebench.formats.mesh.model import Mesh

CLOUD_SUFFIXES = (".npy", ".xyz")  # A .ply may hold a cloud too.
SHAPE_SUFFIXES = (*MESH_SUFFIXES, *CLOUD_SUFFIXES)


def read_if_cloud(path: PathLike) -> "Mesh | None":
    """Read a point cloud as a mesh with no faces. Any other file gives None."""
    from forgebench.formats.mesh.points import is_point_cloud, read_points

    return read_points(path).as_mesh() if is_point_cloud(path) else None


def kind_of(path: Path) -> str:
    """Give `mesh`, `splats` or a kind of point cloud. A damaged file gets a kind too, and fails when it is scored."""
    if path.suffix.lower() not in (".ply", *CLOUD_SUFFIXES):
        return "mesh"
    from forgebench.formats.mesh.points import is_point_cloud, read_points
    from forgebench.formats.mesh.splats import is_splat_ply

    if not is_point_cloud(path):
        return "splats" if is_splat_ply(path) else "mesh"
    with suppress(InputError):
        return POINTS if read_points(path).normals is None else ORIENTED_POINTS
    return POINTS
