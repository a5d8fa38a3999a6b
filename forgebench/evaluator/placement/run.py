"""One entry to every placement."""

from functools import partial

import numpy as np
import torch

from forgebench.errors import InputError
from forgebench.evaluator.inputs.placing import PlacingInputs
from forgebench.evaluator.pending_scores import read_back
from forgebench.evaluator.placement.align.run import align
from forgebench.evaluator.placement.cammap import camera_map
from forgebench.evaluator.placement.fit.run import fit
from forgebench.evaluator.placement.fit.samples import Samples
from forgebench.evaluator.placement.pending import PendingPlacement, as_matrix
from forgebench.formats.files import naming
from forgebench.formats.mesh.model import Mesh
from forgebench.jobs import Failed, Placed, PlaceJob
from forgebench.protocols.placements import FITS


def start_placing(job: PlaceJob, inputs: PlacingInputs, device: torch.device) -> PendingPlacement:
    """Queue the job's work on the device, without waiting for it."""
    if job.placement == "none":
        return PendingPlacement(job, (), partial(Placed, as_matrix(np.eye(4))))
    if job.placement not in ("align", *FITS):
        placed = camera_map(job)
        return PendingPlacement(job, (), lambda: placed)
    shape, gt, photos = inputs.prediction, inputs.gt, inputs.photos
    if gt is None or shape is None:
        raise InputError(f"--place {job.placement} needs a GT mesh; give one with `forge add dataset --gt`")
    views = [(view.camera, photos[view.tag]) for view in job.views if view.camera and view.tag in photos]
    with naming(job.mesh.path):
        if job.placement == "align":
            if not isinstance(shape, Mesh):
                raise InputError("holds splats, which have no box for align to scale by; use --place fit")
            return align(job, shape, gt, views, device)
        ours = Samples.of_mesh(shape) if isinstance(shape, Mesh) else Samples.of_splats(shape)
        return fit(job, ours, Samples.of_mesh(gt, coloured=ours.colours is not None and not views), views, device)


def place(job: PlaceJob, inputs: PlacingInputs, device: str | torch.device) -> Placed:
    """Place one prediction, and wait for the result."""
    with torch.no_grad():
        placed = read_back([start_placing(job, inputs, torch.device(device))])[job]
    if isinstance(placed, Failed):
        raise InputError(placed.cause)
    assert isinstance(placed, Placed)
    return placed
