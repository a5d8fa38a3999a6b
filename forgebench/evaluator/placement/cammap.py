"""Pixal3D's maps into the GT frame, from cameras alone: no ICP and no fitted scale."""

import numpy as np
from numpy.typing import NDArray

from forgebench.errors import InputError
from forgebench.evaluator.inputs.reading import checked
from forgebench.formats.dataset.cameras import rigid_matrix
from forgebench.formats.files import naming, parse_json, read_bytes
from forgebench.formats.hashing import sha256_bytes
from forgebench.jobs import Placed, PlaceJob, Source, as_matrix

_PLACEMENT_OF = {"multi_view": "cammap", "single_view": "cammap", "recentered": "cammap-recenter"}
_LAYOUT = '{"pipeline": "multi_view" | "recentered" | "single_view", "c2w_cv": 4×4, "distance": d, "scale": s}'


def camera_map(job: PlaceJob) -> Placed:
    """X = c2w (−s Gx, −s Gy, s Gz + d, 1): the generated cube lies d along the axis of the camera the model saw."""
    c2w, distance, scale = _recorded_camera(job.cams, job.placement) if job.cams else _front_camera(job)
    to_camera = np.diag([-scale, -scale, scale, 1.0])
    to_camera[2, 3] = distance
    return Placed(as_matrix(c2w @ to_camera), fit={"scale": scale, "distance": distance})


def _front_camera(job: PlaceJob) -> tuple[NDArray[np.float64], float, float]:
    if job.protocol.preset.photos.off_centre and len(job.views) == 1:
        raise InputError(
            f"{job.protocol.name} with one view uses Pixal3D's single-view pipeline, which has no published camera "
            f"map, and there is no {job.object_name}.cams.json beside the mesh; make both with `forge generate`, or "
            "register meshes that are already placed with `forge add meshes --placed-by NAME`"
        )
    if not job.views or job.views[0].camera is None:
        raise InputError(f"--place {job.placement} needs the front view's camera; without it, use --place align")
    c2w = np.array(job.views[0].camera.c2w, dtype=np.float64)
    distance = float(np.linalg.norm(c2w[:3, 3]))
    if job.placement == "cammap-recenter":
        # Turned as our driver turns it, with no roll added: a camera that faces the origin stays as it is.
        right = np.cross(c2w[:3, 1], -c2w[:3, 3])
        if not right.any():
            raise InputError("the front camera cannot be turned to face the origin; see `forge check`")
        right, forward = right / np.linalg.norm(right), -c2w[:3, 3] / distance
        c2w[:3, :3] = np.column_stack([right, np.cross(forward, right), forward])
    return c2w, distance, 1.0


def _recorded_camera(cams: Source, placement: str) -> tuple[NDArray[np.float64], float, float]:
    data = checked(cams, read_bytes, sha256_bytes)
    with naming(cams.path):
        record = parse_json(data)
        try:
            fitting = _PLACEMENT_OF[record["pipeline"]]
            with naming("c2w_cv"):
                c2w = np.array(rigid_matrix(np.array(record["c2w_cv"], dtype=np.float64)))
            distance, scale = float(record["distance"]), float(record["scale"])
        except (ValueError, KeyError, TypeError, OverflowError):
            raise InputError(f"expected {_LAYOUT}, as `forge generate` writes it") from None
        if not (0 <= distance < np.inf and 0 < scale < np.inf):
            raise InputError(f"expected a distance of 0 or more and a scale above 0, not {distance} and {scale}")
        if fitting != placement:
            raise InputError(
                f"the mesh comes from Pixal3D's {record['pipeline']} pipeline, which --place {placement} "
                f"does not describe; repeat `forge add meshes` with --place {fitting}"
            )
    return c2w, distance, scale
