"""One object's GT and predictions, where they are scored, seen from any camera."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from forgebench.errors import InputError
from forgebench.evaluator.device import upload
from forgebench.evaluator.engines import engine_for
from forgebench.evaluator.geometry.alignment.run import aligned
from forgebench.evaluator.geometry.neighbours import Cloud
from forgebench.evaluator.geometry.sampling import sample_surface
from forgebench.evaluator.geometry.surface import SURFACE_POINTS, Surface
from forgebench.evaluator.inputs.device_mesh import DeviceMesh
from forgebench.evaluator.inputs.loading import ObjectInputs, Staged
from forgebench.evaluator.render.atlas import atlas_height, pack
from forgebench.evaluator.render.cameras import NEAR, window_size
from forgebench.evaluator.render.maps import Maps
from forgebench.evaluator.render.mesh import render_atlas
from forgebench.evaluator.render.projection import Viewports
from forgebench.evaluator.render.splats.project import DeviceSplats
from forgebench.evaluator.render.splats.render import render_splats, upload_splats
from forgebench.formats.dataset.rig import rig_views
from forgebench.jobs import Camera, ScoreJob, View
from forgebench.metrics.psnr import PSNR
from forgebench.protocols.rig import Rig

_MOST_BEADS = 50_000


@dataclass(frozen=True, eq=False)
class Shape:
    """A mesh, a point cloud or splats, on the device and in the protocol's frame."""

    body: DeviceMesh | DeviceSplats
    has_colour: bool = True

    @cached_property
    def mesh(self) -> DeviceMesh | None:
        """Give the triangles to draw: a mesh's own, or a bead at each of a cloud's points."""
        if isinstance(self.body, DeviceSplats):
            return None
        return _beads(self.body) if self.body.is_cloud else self.body

    def distances(self, other: "Shape", maps: Maps, camera: Camera) -> Tensor:
        """Measure from what each pixel of `maps` shows to the other shape, as (H, W) with NaN on the background.

        Distances are taken at pixels, not vertices, so that a coarse mesh's error shows within its faces. The search
        is slow, so each block of 2×2 pixels takes the distance of one of them.
        """
        covered, pixels = F.max_pool2d(maps.mask[None].float(), 2, ceil_mode=True, return_indices=True)
        height, width = maps.depth.shape
        distances, is_covered = torch.zeros_like(covered[0]), covered[0] > 0
        rows, columns = pixels[0][is_covered] // width, pixels[0][is_covered] % width
        if not len(rows):
            return torch.full_like(maps.depth, torch.nan)
        top, _, left, _ = camera.bbox
        x, y = (columns + left + 0.5 - camera.cx) / camera.fx, (rows + top + 0.5 - camera.cy) / camera.fy
        rays = torch.stack([x, y, torch.ones_like(x)], 1) * maps.depth[rows, columns, None]
        c2w = upload(np.array(camera.c2w[:3], np.float32), rays.device)
        seen = Cloud(rays @ c2w[:, :3].T + c2w[:, 3])
        if self.mesh is not self.body:  # A bead is measured from its point.
            seen = Cloud(self._points.points[seen.nearest_in(self._points)[1]])
        distances[is_covered] = seen.nearest_in(other._points)[0]
        return distances.repeat_interleave(2, 0).repeat_interleave(2, 1)[:height, :width].where(maps.mask, torch.nan)

    @cached_property
    def _points(self) -> Cloud:
        body = self.body
        assert isinstance(body, DeviceMesh)
        return Cloud(body.vertices if body.is_cloud else sample_surface(body.vertices, body.faces, SURFACE_POINTS)[0])

    def colour(self, camera: Camera) -> Tensor:
        """Draw the unlit colours that are scored, as (4, H, W) premultiplied RGBA."""
        size = window_size(camera)
        if isinstance(self.body, DeviceSplats):
            return render_splats(self.body, camera, size).permute(2, 0, 1).clamp(0, 1)
        assert self.mesh
        device = self.body.vertices.device
        (atlas,) = pack([size], atlas_height(device))
        return atlas.tiles[0].of(render_atlas(self.mesh, Viewports.of(atlas, [camera], device), antialias=False))

    def outline(self, camera: Camera) -> NDArray[np.float64] | None:
        """Find the box around the shape in the camera's frame, as (2, 2) pixels: the least x and y, then the most."""
        to_camera = np.linalg.inv(camera.c2w)
        if isinstance(self.body, DeviceSplats):
            points, to_camera = self.body.centres.T[self.body.opacities > 0.5], to_camera @ self.body.to_world
        else:
            points = self.body.vertices
        matrix = upload(to_camera[:3].astype(np.float32), points.device)
        seen = points @ matrix[:, :3].T + matrix[:, 3]
        if not len(seen := seen[seen[:, 2] > NEAR]):
            return None
        slopes = torch.stack((seen[:, :2] / seen[:, 2:]).aminmax(dim=0)).cpu().numpy()
        return slopes * (camera.fx, camera.fy) + np.array([camera.cx, camera.cy])


def for_viewing(job: ScoreJob) -> ScoreJob:
    """Ask for one view against the GT's render, which loads both meshes' textures and no photo."""
    return replace(
        job, protocol=replace(job.protocol, metrics=(PSNR.name,)), views=rig_views(Rig())[:1], geometry=False
    )


class ObjectViewer:
    """Files that were not prefetched by `for_viewing` jobs are read on demand. A bad one raises InputError."""

    def __init__(self, inputs: ObjectInputs, device: torch.device) -> None:
        self._inputs, self._device = inputs, device
        self._job = for_viewing(next(job for job in inputs.jobs if isinstance(job, ScoreJob)))
        self.gt = self._shape(inputs.staged_gt(self._job).result()) if self._job.gt else None

    def prediction(self, job: ScoreJob, as_measured: bool = True) -> Shape | None:
        """Load a job's prediction. A folder of images and a declared failure have no shape.

        `as_measured` adds any alignment that the protocol's geometry does. Views are scored without that.
        """
        job = for_viewing(job)
        if job.prediction.kind == "splats":
            splats = self._inputs.splats(job.prediction.source).result()
            transform = self._inputs.frame(job).after(job.prediction.transform)
            return Shape(upload_splats(splats, self._device, transform))
        if job.prediction.kind != "mesh":
            return None
        shape = self._shape(self._inputs.staged(job).result())
        realigns = as_measured and (job.protocol.points_frame == "mean_xy" or job.protocol.points_alignment != "none")
        if realigns and self.gt and isinstance(shape.body, DeviceMesh) and isinstance(self.gt.body, DeviceMesh):
            return replace(shape, body=_as_measured(shape.body, self.gt.body, job))
        return shape

    def image(self, job: ScoreJob, tag: str) -> NDArray[np.float32]:
        """Read one view from a folder of images, as (H, W, 4) premultiplied RGBA."""
        return self._inputs.images(job, [dict(job.prediction.images)[tag]])[0]

    def camera(self, view: View) -> Camera:
        """A photo's camera is in the GT's stored frame, and a rig's is already in the protocol's."""
        if view.camera is None:
            raise InputError(f"view {view.tag} has no camera")
        return self._inputs.frame(self._job).camera(view.camera) if view.photo else view.camera

    def _shape(self, staged: Staged) -> Shape:
        mesh = staged.mesh
        is_grey = mesh.texels.numel() == 1 and bool((mesh.attributes[:, 2:5] == 0.5).all())
        return Shape(mesh.to(self._device), not (is_grey or staged.colour_error))


def _beads(cloud: DeviceMesh) -> DeviceMesh:
    """Put a small octahedron at each point, or at evenly many of a large cloud. The box stays that of the points."""
    device, step = cloud.vertices.device, math.ceil(len(cloud.vertices) / _MOST_BEADS)
    points = cloud.vertices[::step]
    radius = cloud.extent * min(0.012, 0.9 / math.sqrt(len(points)))
    corners = upload(radius * np.concatenate([np.eye(3), -np.eye(3)]).astype(np.float32), device)
    sides = upload(np.array(list(product((0, 3), (1, 4), (2, 5))), np.int32), device)
    firsts = len(corners) * torch.arange(len(points), dtype=torch.int32, device=device)
    return replace(
        cloud,
        vertices=(points[:, None] + corners).flatten(0, 1),
        faces=(firsts[:, None, None] + sides).flatten(0, 1),
        attributes=cloud.attributes[::step].repeat_interleave(len(corners), 0),
        backs=None,
        normals=None,
    )


def _as_measured(mesh: DeviceMesh, gt: DeviceMesh, job: ScoreJob) -> DeviceMesh:
    """Move a mesh as a protocol's own alignment moves its points, while the GT stays where it is."""
    engine = engine_for(job.protocol, mesh.vertices.device)
    before = Surface.of(mesh, engine, job.protocol), Surface.of(gt, engine, job.protocol, is_gt=True)
    after = aligned(*before, job.protocol)
    start, gt_start, end, gt_end = (surface.points.double().cpu().numpy() for surface in (*before, *after))
    # The GT's points were only scaled and shifted. That is undone for both surfaces.
    scale = gt_start.std(0).sum() / gt_end.std(0).sum()
    end = (end - gt_end.mean(0)) * scale + gt_start.mean(0)
    move = np.linalg.lstsq(np.column_stack([start, np.ones(len(start))]), end, rcond=1e-6)[0]
    matrix = upload(move.astype(np.float32), mesh.vertices.device)
    vertices = mesh.vertices @ matrix[:3] + matrix[3]
    return replace(mesh, vertices=vertices, bounds=torch.stack(vertices.aminmax(dim=0)).double().cpu().numpy())
