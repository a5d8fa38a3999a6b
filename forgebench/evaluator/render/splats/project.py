"""From 3D Gaussians to coloured ellipses on the screen. The last axis of each tensor runs over splats."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from forgebench.evaluator.render.cameras import NEAR, window_intrinsics
from forgebench.jobs import Camera

MIN_ALPHA = 1 / 255
DC_WEIGHT = 0.2820947918  # the constant spherical harmonic
_DILATION, _MIP_DILATION = 0.3, 0.1  # px²
_JACOBIAN_MARGIN = 0.15  # of the frame, on each side
_SPLATS_AT_ONCE = {"cpu": 1 << 16, "cuda": 1 << 20}


@dataclass(frozen=True, eq=False)
class DeviceSplats:
    """Splats stay in their file's frame, and cameras are moved there, so no harmonic ever needs rotating."""

    centres: Tensor  # (3, N)
    axes: Tensor  # (3, 3, N): rotation × scale, so the covariance is axes · axesᵀ
    opacities: Tensor  # (N,)
    harmonics: Tensor  # (K, 3, N)
    mip: bool
    to_world: NDArray[np.float64]  # (4, 4)


@dataclass(frozen=True, eq=False)
class Ellipses:
    """The splats that may reach a pixel, nearest first.

    A row of `table` is (x, y, p, q, r, log opacity, red, green, blue, 1). At (dx, dy) from the centre (x, y), the log
    of alpha is log opacity − (p·dx + q·dy)² − (r·dy)². Unlike a conic, this keeps its precision along a long, thin
    splat.
    """

    table: Tensor  # (M, 10)
    boxes: Tensor  # (M, 4) int32: the first column and row where alpha can reach MIN_ALPHA, then the last


def project(splats: DeviceSplats, camera: Camera, size: tuple[int, int]) -> Ellipses:
    """The ellipses in `camera`'s window, in pixels of an image of `size` (height, width)."""
    device = splats.centres.device
    to_camera = np.linalg.inv(camera.c2w) @ splats.to_world
    view = torch.tensor(to_camera[:3], device=device)
    eye = torch.tensor(np.linalg.inv(to_camera)[:3, 3:], device=device)
    lens = torch.tensor(_lens(camera, size), dtype=torch.float64, device=device)[..., None]

    step = _SPLATS_AT_ONCE[device.type]
    pieces = [slice(start, start + step) for start in range(0, max(len(splats.opacities), 1), step)]
    projected = [_project_piece(splats, piece, view, eye, lens) for piece in pieces]
    depths, table, boxes = (torch.cat(parts) for parts in zip(*projected, strict=True))
    nearest_first = depths.sort(stable=True).indices[: int(depths.isfinite().sum())]
    return Ellipses(table.index_select(0, nearest_first), boxes.index_select(0, nearest_first))


def _lens(camera: Camera, size: tuple[int, int]) -> NDArray[np.float64]:
    """(5, 2), each along x then y: focal length, principal point, the Jacobian's two limits, the last pixel."""
    window = window_intrinsics(camera, size)
    focal, principal = np.array([camera.fx, camera.fy]), np.array([camera.cx, camera.cy])
    frame = np.array(camera.frame[::-1])
    # The limits belong to the whole frame, so that a window equals the same part of the full render.
    low, high = (-_JACOBIAN_MARGIN * frame - principal) / focal, ((1 + _JACOBIAN_MARGIN) * frame - principal) / focal
    return np.stack([window.diagonal()[:2], window[:2, 2], low, high, np.array(size[::-1]) - 1])


def _project_piece(
    splats: DeviceSplats, piece: slice, view: Tensor, eye: Tensor, lens: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Depths (infinite where unseen), table rows and boxes. In float64, where no splat's determinant overflows."""
    focal, principal, low, high, last_pixel = lens
    centres = splats.centres[:, piece].double()
    position = torch.addmm(view[:, 3:], view[:, :3], centres)
    depth = position[2]
    slope = position[:2] / depth
    centre = torch.addcmul(principal, focal, slope)

    axes = (view[:, :3] @ splats.axes[..., piece].double().flatten(1)).view(3, 3, len(depth))
    on_screen = (axes[:2] - slope.clamp(low, high)[:, None] * axes[2]) * (focal / depth)[:, None]  # (2, 3, N)
    variance, covariance = on_screen.square().sum(1), (on_screen[0] * on_screen[1]).sum(0)
    bare_determinant = (variance[0] * variance[1] - covariance.square()).clamp(min=0)
    dilation = _MIP_DILATION if splats.mip else _DILATION
    determinant = bare_determinant + dilation * (variance.sum(0) + dilation)
    variance = variance + dilation

    opacity = splats.opacities[piece].double()
    if splats.mip:
        opacity = opacity * (bare_determinant / determinant).sqrt()
    reach = (2 * (opacity / MIN_ALPHA).log() * variance).sqrt()  # NaN for a splat that is too faint everywhere
    first = (centre - reach - 0.5).ceil().clamp(min=0)
    last = (centre + reach - 0.5).floor().minimum(last_pixel)
    seen = (depth >= NEAR) & (first <= last).all(0)

    p = (variance[1] / (2 * determinant)).sqrt()
    shape = torch.stack([*centre, p, -p * covariance / variance[1], (2 * variance[1]).rsqrt(), opacity.log()]).float()
    colour = _colour(splats.harmonics[..., piece], (centres - eye).float())
    table = torch.cat([shape, colour, torch.ones_like(colour[:1])]).T
    return depth.float().where(seen, torch.inf), table, torch.cat([first, last]).where(seen, 0).int().T


def _colour(harmonics: Tensor, rays: Tensor) -> Tensor:
    """(3, N) RGB of (K, 3, N) coefficients, seen along (3, N) rays from the camera. It may exceed 1."""
    colour = 0.5 + DC_WEIGHT * harmonics[0]
    if len(harmonics) > 1:
        x, y, z = rays * rays.square().sum(0).rsqrt()
        xx, yy, zz, xy = x * x, y * y, z * z, x * y
        ring, band = xx - yy, 5 * zz - 1
        basis = [
            (-0.4886025119, y), (0.4886025119, z), (-0.4886025119, x),
            (1.0925484306, xy), (-1.0925484306, y * z), (0.3153915653, 3 * zz - 1), (-1.0925484306, x * z),
            (0.5462742153, ring),
            (-0.5900435899, y * (3 * xx - yy)), (2.8906114426, xy * z), (-0.4570457995, y * band),
            (0.3731763326, z * (band - 2)), (-0.4570457995, x * band), (1.4453057213, z * ring),
            (-0.5900435899, x * (xx - 3 * yy)),
        ]  # fmt: skip
        for coefficient, (weight, polynomial) in zip(harmonics[1:], basis, strict=False):
            colour.addcmul_(coefficient, polynomial, value=weight)
    return colour.clamp_(min=0)
