"""Telling what a 3D file holds. NumPy is loaded only for a file that may hold something other than a mesh."""

from contextlib import suppress
from pathlib import Path

from forgebench.errors import InputError
from forgebench.metrics.applies import ORIENTED_POINTS, POINTS

CLOUD_SUFFIXES = (".npy", ".xyz")  # A .ply may hold a cloud too.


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
