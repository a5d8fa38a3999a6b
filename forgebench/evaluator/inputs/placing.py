"""The files that a placement reads. Textures and photos take most of the time, so only those in use are decoded."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from forgebench.evaluator.inputs.reading import MeshReader
from forgebench.formats.image.photos import Photo, read_photo
from forgebench.formats.mesh.model import Mesh
from forgebench.formats.mesh.splats import Splats, is_splat_ply, read_splats
from forgebench.jobs import PlaceJob, Source
from forgebench.protocols.placements import FITS


@dataclass(frozen=True, eq=False)
class PlacingInputs:
    prediction: Mesh | Splats | None = None
    gt: Mesh | None = None
    photos: dict[str, Photo] = field(default_factory=dict)  # by tag


def read_for_placing(job: PlaceJob, decode: Callable[[Source, Callable[[str], Any]], Future]) -> PlacingInputs:
    """Wait for the job's files. `decode` starts to read one in the background, unless another job has asked for it."""
    fits = job.placement in FITS
    if job.gt is None or not (fits or job.placement == "align"):
        return PlacingInputs()
    shots = {view.tag: view.photo for view in job.views if view.photo and view.camera}
    by_colour = fits or (bool(shots) and job.protocol.align_tiebreak == "colour")
    reader = read_splats if is_splat_ply(job.mesh.path) else MeshReader(job.protocol.materials, by_colour)
    decoding = decode(job.mesh, reader)
    if fits and isinstance(mesh := decoding.result(), Mesh) and not any(part.has_colour for part in mesh.parts):
        by_colour, shots = False, {}
    gt = decode(job.gt, MeshReader(job.protocol.materials, by_colour and not shots))
    photos = {tag: decode(source, read_photo) for tag, source in shots.items()}
    return PlacingInputs(decoding.result(), gt.result(), {tag: photo.result() for tag, photo in photos.items()})
