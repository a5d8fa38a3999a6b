"""Find the transform that takes a raw mesh into the GT frame. The mesh itself is never changed."""

import torch

from forgebench.errors import InputError
from forgebench.evaluator.placement.align import align
from forgebench.evaluator.placement.cammap import camera_map
from forgebench.formats.image.photos import Photo
from forgebench.formats.mesh.model import Mesh
from forgebench.jobs import Placed, PlaceJob

__all__ = ["place"]

_IDENTITY = ((1.0, 0.0, 0.0, 0.0), (0.0, 1.0, 0.0, 0.0), (0.0, 0.0, 1.0, 0.0), (0.0, 0.0, 0.0, 1.0))


def place(job: PlaceJob, mesh: Mesh, gt: Mesh | None, photos: dict[str, Photo], device: str | torch.device) -> Placed:
    """`photos` holds the job's input views by tag. Only `align` reads them, the mesh or the GT."""
    if job.placement == "none":
        return Placed(_IDENTITY)
    if job.placement != "align":
        return camera_map(job)
    if gt is None:
        raise InputError("--place align needs a GT mesh; give one with `forge add dataset --gt`")
    views = [(view.camera, photos[view.tag]) for view in job.views if view.camera and view.tag in photos]
    return align(mesh, gt, views, device, by_colour=job.protocol.align_tiebreak == "colour")
