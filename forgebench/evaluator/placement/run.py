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
from forgebench.evaluator.placement.pending import PendingPlacement
from forgebench.evaluator.placement.samples import Samples
from forgebench.formats.files import naming
from forgebench.formats.mesh.model import Mesh
from forgebench.jobs import Failed, Placed, PlaceJob, as_matrix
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
    if job.placement == "align":
        assert isinstance(shape, Mesh) and isinstance(gt, Mesh)
        return align(job, shape, gt, views, device)
    ours, theirs = (Samples.of_mesh(each) if isinstance(each, Mesh) else each for each in (shape, gt))
    with naming(job.mesh.path):
        return fit(job, ours, theirs, views, device)


def place(job: PlaceJob, inputs: PlacingInputs, device: str | torch.device) -> Placed:
    """Place one prediction, and wait for the result."""
    with torch.no_grad():
        placed = read_back([start_placing(job, inputs, torch.device(device))])[job]
    if isinstance(placed, Failed):
        raise InputError(placed.cause)
    assert isinstance(placed, Placed)
    return placed
