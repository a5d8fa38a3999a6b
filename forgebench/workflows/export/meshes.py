"""A prediction as a file that stands where its placement put it, beside the GT as that is stored."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from forgebench.evaluator.inputs.frames import transformed
from forgebench.evaluator.inputs.reading import MeshReader, checked
from forgebench.formats.files import read_bytes
from forgebench.formats.hashing import sha256_bytes
from forgebench.formats.mesh.gltf.write import encode_glb
from forgebench.formats.mesh.model import Mesh, Part
from forgebench.formats.mesh.read import mesh_files
from forgebench.jobs import ScoreJob

_FAR = 10  # Float32 vertices would blur a mesh that lies much further from the origin than this many of its sizes.
_SAME_PLACE = 1e-5  # as a share of the longest side
_NO_COLOURS = "written without colours, to keep the very vertices that the protocol measures between"
_OTHER_VERTICES = "has other vertices than the protocol measured between, so its geometry's scores would differ"
_UNREAD_COLOURS = "written without colours, which could not be read"


class PlacedFile(NamedTuple):
    suffix: str
    data: bytes
    caveat: str = ""  # how the file differs from what was scored


def placed_file(job: ScoreJob) -> PlacedFile | None:
    """Make the placed file. Images, a declared failure and splats that were moved have none."""
    prediction, path = job.prediction, Path(job.prediction.source.path)
    if prediction.kind not in ("mesh", "splats"):
        return None
    if prediction.transform is None and len(mesh_files(path)) == 1:
        return PlacedFile(path.suffix.lower(), checked(prediction.source, read_bytes, sha256_bytes))
    if prediction.kind == "splats":
        return None
    read = MeshReader(job.protocol.materials, True, job.protocol.points == "vertices" and job.geometry)
    mesh, caveat = _with_scored_vertices(checked(prediction.source, read), keep_colours=bool(job.views))
    linear = np.eye(3) if prediction.transform is None else np.array(prediction.transform)[:3, :3]
    moved = [transformed(part.vertices, prediction.transform) for part in mesh.parts]
    points = np.concatenate(moved)
    if not any(len(part.faces) for part in mesh.parts):
        return PlacedFile(".ply", _encode_points(mesh, points, linear))
    centre = points.mean(0, np.float64)
    is_far = np.abs(centre).max() > _FAR * np.ptp(points, axis=0).max()
    # A mirror image keeps its outside out only if its faces are wound the other way.
    order = -1 if np.linalg.det(linear) < 0 else 1
    parts = [
        replace(part, vertices=vertices - centre * is_far, faces=part.faces[:, ::order])
        for part, vertices in zip(mesh.parts, moved, strict=True)
    ]
    data = encode_glb(replace(mesh, parts=tuple(parts)), centre.tolist() if is_far else ())
    return PlacedFile(".glb", data, caveat or (_UNREAD_COLOURS if mesh.colour_error else ""))


def _with_scored_vertices(mesh: Mesh, keep_colours: bool) -> tuple[Mesh, str]:
    """Keep the very vertices that a protocol measures between, or the colours, and say which had to go."""
    if (scored := mesh.trimesh_vertices) is None:
        return mesh, ""
    vertices, faces = mesh.geometry()
    if scored.shape == vertices.shape and np.array_equal(scored.astype(vertices.dtype), vertices):
        return mesh, ""
    from scipy.spatial import KDTree

    gaps, nearest = KDTree(scored).query(vertices)
    # An alpha mask cuts new vertices, and its faces cannot be laid on the file's own.
    is_cut = gaps.max() > _SAME_PLACE * np.ptp(vertices, axis=0).max()
    has_colour = any(part.has_colour for part in mesh.parts)
    if is_cut or (keep_colours and has_colour):
        return mesh, _OTHER_VERTICES
    return replace(mesh, parts=(Part(scored, nearest[faces]),)), _NO_COLOURS if has_colour else ""


def _encode_points(cloud: Mesh, points: np.ndarray, linear: np.ndarray) -> bytes:
    columns = {("double", "x y z"): points}
    if cloud.normals is not None:
        normals = cloud.normals @ np.linalg.pinv(linear)
        columns["float", "nx ny nz"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    if (colours := cloud.parts[0].colours) is not None:
        columns["uchar", "red green blue"] = (colours * 255).round()
    types = {"double": "<f8", "float": "<f4", "uchar": "u1"}
    rows = np.hstack([values.astype(types[kind], order="C").view(np.uint8) for (kind, _), values in columns.items()])
    properties = [f"property {kind} {name}" for kind, names in columns for name in names.split()]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}", *properties, "end_header\n"]
    return "\n".join(header).encode() + rows.tobytes()
