"""The visual hull: what is left of a ball after carving away all that any input mask leaves out."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import trimesh
from scipy import ndimage

import driverkit
from driverkit import InputView, unit

GRID = 72
MASK_SIZE = 256  # finer than the grid can use


def generate(views: list[InputView], target: Path) -> bytes:
    centre, radius = bounding_ball(views)
    axis = np.linspace(-1.05, 1.05, GRID) * radius
    step = axis[1] - axis[0]
    offsets = np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), -1).reshape(-1, 3)
    silhouettes = [Silhouette(view) for view in views]
    depth = np.min([silhouette.depth_inside(centre + offsets) for silhouette in silhouettes], 0)
    in_ball = radius - np.linalg.norm(offsets, axis=1)
    # Masks cut by occluders may share no point. They are then widened until they do.
    depth += max(0, step - depth[in_ball > step].max())
    vertices, faces = surface(np.minimum(depth, in_ball).reshape(GRID, GRID, GRID))
    mesh = trimesh.Trimesh(centre + axis[0] + vertices * step, faces, process=False)
    mesh.visual = trimesh.visual.ColorVisuals(mesh, vertex_colors=colours(mesh, silhouettes))
    return trimesh.exchange.gltf.export_glb(trimesh.Scene(mesh))


def bounding_ball(views: list[InputView]) -> tuple[np.ndarray, float]:
    """Centred where the masks' middle rays pass closest; along a single ray, where it is nearest the origin."""
    eyes = np.array([view.c2w[:3, 3] for view in views])
    rays = [view.mask_rays() for view in views]
    middles = unit(np.array([(outline.min(0) + outline.max(0)) / 2 for outline in rays]))
    across = np.eye(3) - middles[:, :, None] * middles[:, None, :]
    centre = np.linalg.lstsq(across.reshape(-1, 3), (across @ eyes[..., None]).ravel(), rcond=0.1)[0]
    reach = max(np.linalg.norm(np.cross(centre - eye, outline), axis=1).max() for eye, outline in zip(eyes, rays))
    return centre, 1.1 * reach


class Silhouette:
    def __init__(self, view: InputView) -> None:
        left, top, right, _ = box = driverkit.square_box(view.image)
        pixels = np.asarray(view.image.crop(box).resize((MASK_SIZE, MASK_SIZE)))
        zoom = MASK_SIZE / (right - left)
        self.c2w = view.c2w
        # Into array indices, whose whole numbers are pixel centres.
        self.intrinsics = [[zoom, 0, -zoom * left - 0.5], [0, zoom, -zoom * top - 0.5], [0, 0, 1]] @ view.intrinsics
        mask = pixels[..., 3] > pixels[..., 3].max() // 2
        outside, nearest = ndimage.distance_transform_edt(~mask, return_indices=True)
        self.distance = np.where(mask, ndimage.distance_transform_edt(mask) - 0.5, 0.5 - outside)
        self.rgb = pixels[nearest[0], nearest[1], :3]  # the background takes the nearest masked colour

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(2, N) row and column, and (N,) distance along the camera's axis."""
        x, y, z = self.intrinsics @ self.c2w[:3, :3].T @ (points - self.c2w[:3, 3]).T
        z = np.maximum(z, 1e-6)
        return np.stack([y / z, x / z]), z

    def depth_inside(self, points: np.ndarray) -> np.ndarray:
        """How far each point is inside the mask's cone, in GT units; negative outside."""
        at, z = self.project(points)
        in_image = at.clip(0, MASK_SIZE - 1)
        pixels = ndimage.map_coordinates(self.distance, in_image, order=1) - np.hypot(*(at - in_image))
        return pixels * z / self.intrinsics[0, 0]

    def colour(self, points: np.ndarray) -> np.ndarray:
        rows, columns = self.project(points)[0].round().clip(0, MASK_SIZE - 1).astype(int)
        return self.rgb[rows, columns]


def colours(mesh: trimesh.Trimesh, silhouettes: list[Silhouette]) -> np.ndarray:
    """(V, 3) bytes: a blend of the photos, led by the one that faces each vertex best."""
    facing = [(mesh.vertex_normals * unit(view.c2w[:3, 3] - mesh.vertices)).sum(1) for view in silhouettes]
    weights = np.exp(8 * np.array(facing))[..., None]
    blend = (weights * [view.colour(mesh.vertices) for view in silhouettes]).sum(0) / weights.sum(0)
    return blend.round().astype(np.uint8)


def surface(field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outward-facing mesh around field > 0, in grid units, by surface nets. The grid's border must be outside.

    Each grid edge that crosses the surface gives a quad joining the four cells around it, and each cell's vertex is
    the mean of its crossings.
    """
    quads, crossings = [], []
    for axis in range(3):
        along, first, second = np.roll(np.eye(3, dtype=int), -axis, 0)
        starts = np.argwhere(np.diff(field > 0, axis=axis))
        here, there = field[tuple(starts.T)], field[tuple((starts + along).T)]
        crossings.append(starts + (here / (here - there))[:, None] * along)
        around = np.stack([starts - first - second, starts - second, starts, starts - first])
        cells = np.ravel_multi_index(tuple(around.T), field.shape)
        quads.append(np.where(here[:, None] > 0, cells, cells[:, ::-1]))
    corners = np.unique(np.concatenate(quads).ravel(), return_inverse=True)[1]
    sums = [np.bincount(corners, np.repeat(coordinate, 4)) for coordinate in np.concatenate(crossings).T]
    vertices = np.stack(sums, 1) / np.bincount(corners)[:, None]
    return vertices, corners.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


if __name__ == "__main__":
    driverkit.run(driverkit.arguments(__doc__), lambda options: generate)
