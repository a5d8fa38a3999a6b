"""One object's GT and predictions, where they are scored, seen from any camera."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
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
from forgebench.evaluator.render.maps import Maps, view_maps
from forgebench.evaluator.render.mesh import render_atlas
from forgebench.evaluator.render.projection import Viewports
from forgebench.evaluator.render.splats.project import DeviceSplats
from forgebench.evaluator.render.splats.render import render_splats, upload_splats
from forgebench.formats.dataset.rig import rig_views
from forgebench.jobs import Camera, ScoreJob, View
from forgebench.protocols.rig import Rig


@dataclass(frozen=True, eq=False)
class Shape:
    """A mesh or splats, on the device and in the protocol's frame."""

    body: DeviceMesh | DeviceSplats
    has_colour: bool = True

    @property
    def mesh(self) -> DeviceMesh | None:
        return self.body if isinstance(self.body, DeviceMesh) else None

    def colour(self, camera: Camera) -> Tensor:
        """Draw the unlit colours that are scored, as (4, H, W) premultiplied RGBA."""
        size = window_size(camera)
        if isinstance(self.body, DeviceSplats):
            return render_splats(self.body, camera, size).permute(2, 0, 1).clamp(0, 1)
        device = self.body.vertices.device
        (atlas,) = pack([size], atlas_height(device))
        return atlas.tiles[0].of(render_atlas(self.body, Viewports.of(atlas, [camera], device), antialias=False))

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
    return replace(job, protocol=replace(job.protocol, metrics=("psnr",)), views=rig_views(Rig())[:1], geometry=False)


class ObjectViewer:
    """Give it the inputs of jobs that came from `for_viewing`. Asking for a bad file raises InputError."""

    def __init__(self, inputs: ObjectInputs, device: torch.device) -> None:
        self._inputs, self._device = inputs, device
        self._job = next(job for job in inputs.jobs if isinstance(job, ScoreJob))
        self.gt = self._shape(inputs.staged_gt(self._job).result()) if self._job.gt else None
        self.samples = cache(surface_samples)

    def prediction(self, job: ScoreJob) -> Shape | None:
        """Load a job's prediction. A folder of images and a declared failure have no shape."""
        job = for_viewing(job)
        if job.prediction.kind == "splats":
            splats = self._inputs.splats(job.prediction.source).result()
            transform = self._inputs.frame(job).after(job.prediction.transform)
            return Shape(upload_splats(splats, self._device, transform))
        if job.prediction.kind != "mesh":
            return None
        shape = self._shape(self._inputs.staged(job).result())
        realigns = job.protocol.points_frame == "mean_xy" or job.protocol.points_alignment != "none"
        if realigns and shape.mesh and self.gt and self.gt.mesh:
            return replace(shape, body=_as_measured(shape.mesh, self.gt.mesh, job))
        return shape

    def camera(self, view: View) -> Camera:
        """A photo's camera is in the GT's stored frame, and a rig's is already in the protocol's."""
        if view.camera is None:
            raise InputError(f"view {view.tag} has no camera")
        return self._inputs.frame(self._job).camera(view.camera) if view.photo else view.camera

    def _shape(self, staged: Staged) -> Shape:
        return Shape(staged.mesh.to(self._device), "no_colour" not in staged.flags and not staged.colour_error)


def surface_samples(mesh: DeviceMesh) -> Cloud:
    return Cloud(sample_surface(mesh.vertices, mesh.faces, SURFACE_POINTS)[0])


def pixel_distances(maps: Maps, camera: Camera, targets: Cloud) -> Tensor:
    """Measure from the surface under each pixel to the nearest target, as (H, W) with NaN on the background.

    Distances are taken at pixels, not vertices, so that a coarse mesh's error shows within its faces.
    """
    rows, columns = maps.mask.nonzero().T
    distances = torch.full_like(maps.depth, torch.nan)
    if len(rows):
        top, _, left, _ = camera.bbox
        x, y = (columns + left + 0.5 - camera.cx) / camera.fx, (rows + top + 0.5 - camera.cy) / camera.fy
        seen = torch.stack([x, y, torch.ones_like(x)], 1) * maps.depth[rows, columns, None]
        c2w = upload(np.array(camera.c2w[:3], np.float32), seen.device)
        distances[rows, columns] = Cloud(seen @ c2w[:, :3].T + c2w[:, 3]).nearest_in(targets)[0]
    return distances


def distance_views(shown: DeviceMesh, other: DeviceMesh, cameras: Sequence[Camera]) -> Tensor:
    """Stack `pixel_distances` from one mesh to another, for cameras of one size."""
    targets, views = surface_samples(other), zip(view_maps(shown, cameras), cameras, strict=True)
    return torch.stack([pixel_distances(maps, camera, targets) for maps, camera in views])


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
