"""The files that a placement reads. Textures and photos take most of the time, so only those in use are decoded."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from forgebench.errors import InputError
from forgebench.evaluator.inputs.reading import MeshReader
from forgebench.evaluator.placement.samples import Samples, shows_colour
from forgebench.formats.files import naming
from forgebench.formats.image.photos import Photo, read_photo
from forgebench.formats.mesh.model import Mesh
from forgebench.formats.mesh.splats import is_splat_ply, read_splats
from forgebench.jobs import PlaceJob, Source
from forgebench.protocols.placements import FITS

# Starts to read a file in the background, unless another job has asked for the same.
Decode: TypeAlias = Callable[[Source, Callable[[str], Any]], Future]


@dataclass(frozen=True, eq=False)
class PlacingInputs:
    """`align` takes meshes, and a fit takes their samples too. A camera map takes nothing."""

    prediction: Mesh | Samples | None = None
    gt: Mesh | Samples | None = None
    photos: dict[str, Photo] = field(default_factory=dict)  # by tag


def read_for_placing(job: PlaceJob, decode: Decode) -> PlacingInputs:
    """Wait for the job's files. A fit's are sampled here, so that the thread which drives the device need not."""
    holds_splats = is_splat_ply(job.mesh.path)
    if holds_splats and job.placement not in ("none", *FITS):
        raise InputError(f"{job.mesh.path}: holds splats, and --place {job.placement} is for meshes; use --place fit")
    if job.gt is None or job.placement not in ("align", *FITS):
        return PlacingInputs()
    materials, shots = (
        job.protocol.materials,
        {view.tag: view.photo for view in job.views if view.photo and view.camera},
    )
    if job.placement == "align":
        by_colour = bool(shots) and job.protocol.align_tiebreak == "colour"
        mesh, gt = decode(job.mesh, MeshReader(materials, by_colour)), decode(job.gt, MeshReader(materials, False))
        photos = _photos(shots, decode)
        for source, read in ((job.mesh, mesh), (job.gt, gt)):
            if read.result().is_cloud:
                raise InputError(
                    f"{source.path}: holds a point cloud, and --place align is for meshes; use --place fit"
                )
        return PlacingInputs(mesh.result(), gt.result(), photos)

    shape = decode(job.mesh, read_splats if holds_splats else MeshReader(materials, True)).result()
    by_colour = holds_splats or shows_colour(shape)
    by_gt_colour = by_colour and not shots
    gt = decode(job.gt, MeshReader(materials, by_gt_colour))
    photos = _photos(shots, decode) if by_colour else {}
    with naming(job.mesh.path):
        samples = Samples.of_splats(shape) if holds_splats else Samples.of_mesh(shape)
    truth = gt.result()
    with naming(job.gt.path):
        return PlacingInputs(samples, Samples.of_mesh(truth, by_gt_colour), photos)


def _photos(sources: dict[str, Source], decode: Decode) -> dict[str, Photo]:
    started = {tag: decode(source, read_photo) for tag, source in sources.items()}
    return {tag: photo.result() for tag, photo in started.items()}
