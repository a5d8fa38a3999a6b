"""Volume IoU: the voxels that triangles touch, and all that they enclose once their holes are closed."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from forgebench.evaluator import kernels
from forgebench.evaluator.device import upload
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.evaluator.render.scanlines import expand, narrow, piece_size

GRID, SPAN = 128, 125
# A face that lies exactly between two layers of voxels goes to the upper one, on every device.
_NUDGE = np.array([1e-7, 1.3e-7, 1.7e-7])
# A normal shorter than this is rounding noise; the shadows alone decide for such a triangle.
NEEDLE = 1e-6


def volume_iou(pred: DeviceMesh, gt: DeviceMesh) -> Tensor:
    low, high = np.minimum(pred.bounds[0], gt.bounds[0]), np.maximum(pred.bounds[1], gt.bounds[1])
    scale = SPAN / float(np.max(high - low))
    shift = upload(GRID / 2 + _NUDGE - scale * (low + high) / 2, gt.vertices.device)
    closed = map(_closed, (pred, gt))
    a, b = solids([(torch.add(shift, vertices.double(), alpha=scale), faces) for vertices, faces in closed])
    return (a & b).count_nonzero().double() / (a | b).count_nonzero()


def _closed(mesh: DeviceMesh) -> tuple[Tensor, Tensor]:
    """Join the caps of the mesh's holes to its vertices and faces."""
    corners, device = mesh.holes.caps().reshape(-1, 3), mesh.vertices.device
    if not len(corners):
        return mesh.vertices, mesh.faces
    numbers = torch.arange(len(mesh.vertices), len(mesh.vertices) + len(corners), dtype=torch.int32, device=device)
    return torch.cat([mesh.vertices, upload(corners, device)]), torch.cat([mesh.faces, numbers.view(-1, 3)])


def solids(meshes: list[tuple[Tensor, Tensor]]) -> Tensor:
    """(M, 128, 128, 128) booleans from float64 vertices in voxel units, clear of the outermost layer, and faces."""
    device = meshes[0][0].device
    if kernels.usable(device):
        from forgebench.evaluator.kernels import voxels

        return voxels.solids(meshes)
    regions = [ndimage.label(~touched(*mesh).cpu().numpy())[0] for mesh in meshes]
    return upload(np.stack([labels != labels[0, 0, 0] for labels in regions]), device)


def touched(vertices: Tensor, faces: Tensor) -> Tensor:
    """A triangle touches a voxel if its plane does, and their shadows along each of the three axes overlap."""
    shell = torch.zeros(GRID**3, dtype=torch.bool, device=vertices.device)

    def mark(x: Tensor, y: Tensor, z: Tensor) -> None:
        shell[((x * GRID + y) * GRID + z).long()] = True

    mark(*vertices.floor().T)
    for piece in faces.split(piece_size(faces.device)):
        corners = vertices[piece].permute(2, 1, 0).contiguous()  # (3 axes, 3 corners, T)
        first, stop = corners.amin(1).floor(), corners.amax(1).floor() + 1
        # A triangle within two voxels has a vertex in each.
        wide = ((stop - first).sum(0) > 4).nonzero()[:, 0]
        corners, first, stop = corners[..., wide], first[:, wide], stop[:, wide]
        normal = torch.linalg.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0], dim=0)
        normal *= normal.abs().sum(0) > NEEDLE
        plane = _reaching(torch.stack([normal, -normal], dim=1), corners[:, :1])
        xy, xz, yz = (_shadow(corners[axes]) for axes in ([0, 1], [0, 2], [1, 2]))
        for face, x in expand(first[0], stop[0]):
            y_run = _solve(xy[..., face], [x], first[1, face], stop[1, face])
            z_run = _solve(xz[..., face], [x], first[2, face], stop[2, face])
            for row, y in expand(*y_run):
                run = _solve(yz[..., face[row]], [y], z_run[0][row], z_run[1][row])
                for column, z in expand(*_solve(plane[..., face[row]], [x[row], y], *run)):
                    mark(x[row[column]], y[column], z)
    return shell.view(GRID, GRID, GRID)


def _shadow(corners: Tensor) -> Tensor:
    """The half-planes of the unit cells that overlap (2, 3, T) flat triangles."""
    du, dv = corners.roll(-1, 1) - corners
    turn = torch.where(du[0] * dv[1] >= dv[0] * du[1], 1.0, -1.0)
    return _reaching(torch.stack([-dv, du]) * turn, corners)


def _reaching(normals: Tensor, points: Tensor) -> Tensor:
    """(D + 1, K, T) forms, ≥ 0 at the low corner of any unit cell that reaches past `points` along `normals`."""
    return torch.cat([normals, (normals.clamp(min=0) - normals * points).sum(0, keepdim=True)])


def _solve(forms: Tensor, known: list[Tensor], first: Tensor, stop: Tensor) -> tuple[Tensor, Tensor]:
    """Narrow a run along the forms' last axis, given the coordinates along the others."""
    return narrow(first, stop, forms[-2], forms[-1] + (forms[:-2] * torch.stack(known)[:, None]).sum(0))
