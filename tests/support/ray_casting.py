"""Normal and depth maps by casting a ray at every triangle, which shares nothing with the rasteriser."""

import numpy as np


def cast_maps(vertices, faces, camera):
    """Return (H, W, 3) normals and (H, W) depths, both zero where a ray meets nothing."""
    y0, y1, x0, x1 = camera.bbox
    rows, columns = np.mgrid[y0:y1, x0:x1] + 0.5
    rays = np.stack([(columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy, np.ones_like(rows)], -1)
    c2w = np.array(camera.c2w)
    normals, depth = np.zeros(rays.shape), np.full(rows.shape, np.inf)
    for a, b, c in ((np.asarray(vertices, float) - c2w[:3, 3]) @ c2w[:3, :3])[faces]:
        sides = rays @ np.array([np.cross(a, b), np.cross(b, c), np.cross(c, a)]).T
        normal = np.cross(b - a, c - a)
        with np.errstate(divide="ignore", invalid="ignore"):
            along = (normal @ a) / (rays @ normal)
        nearer = ((sides >= 0).all(-1) | (sides <= 0).all(-1)) & (along > 0) & (along < depth)
        depth[nearer] = along[nearer]
        normals[nearer] = -np.sign(normal @ a) * normal / np.linalg.norm(normal) * (1, -1, -1)
    return normals, np.where(np.isfinite(depth), depth, 0)
