"""3D Gaussian splats in the PLY layout that Inria's trainer, gsplat, nerfstudio and brush write."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forgebench.errors import InputError
from forgebench.formats.files import PathLike, naming, open_file, read_bytes
from forgebench.formats.hashing import sha256_bytes
from forgebench.formats.mesh.ply.elements import Columns, read_ply
from forgebench.formats.mesh.ply.header import Header, read_header

_FIXED = ("x", "y", "z", "rot_0", "rot_1", "rot_2", "rot_3", "scale_0", "scale_1", "scale_2", "opacity")
_FIELD_STARTS = (3, 7, 10, 11)  # where the rotations, scales, opacities and harmonics start
_REST_COUNTS = (0, 9, 24, 45)  # by degree
_ROWS_AT_ONCE = 2048  # a block of the file that stays in cache while its columns are copied


@dataclass(frozen=True, eq=False)
class Splats:
    """Finite values, ready to use. The last axis of each array runs over splats."""

    centres: NDArray[np.float32]  # (3, N)
    rotations: NDArray[np.float32]  # (4, N) unit quaternions: w, x, y, z
    scales: NDArray[np.float32]  # (3, N) standard deviations
    opacities: NDArray[np.float32]  # (N,) 0 to 1
    harmonics: NDArray[np.float32]  # ((degree + 1)², 3, N)
    mip: bool = False  # trained in brush's anti-aliased mode
    sha256: str = ""
    # Remarks by code, stored with the score: bad_splats.
    flags: dict[str, str] = field(default_factory=dict)


def is_splat_ply(path: PathLike) -> bool:
    """Whether the header describes splats, even of a kind that `read_splats` refuses. False if it cannot be read."""
    if Path(path).suffix.lower() != ".ply":
        return False
    try:
        with open_file(path) as stream:
            return describes_splats(read_header(stream))
    except (InputError, OSError):
        return False


def describes_splats(header: Header) -> bool:
    vertex, face = header.elements.get("vertex"), header.elements.get("face")
    marks = {"f_dc_0", "rot_0", "packed_position"}
    return vertex is not None and not marks.isdisjoint(vertex.properties) and not (face and face.count)


def read_splats(path: PathLike) -> Splats:
    data = read_bytes(path)
    with naming(path):
        header, elements = read_ply(data)
        names = _property_names(header)
        mip = _is_mip(header)
        values = _gather(elements["vertex"], names)
        _, rotations, scales, (opacities,), _ = np.split(values, _FIELD_STARTS)
        with np.errstate(all="ignore"):
            rotations /= np.linalg.norm(rotations, axis=0)
            np.exp(scales, out=scales)
            opacities[:] = 1 / (1 + np.exp(-opacities))
        values, flags = _finite_splats(values)
    centres, rotations, scales, (opacities,), harmonics = np.split(values, _FIELD_STARTS)
    harmonics = harmonics.reshape(-1, 3, len(opacities))
    return Splats(centres, rotations, scales, opacities, harmonics, mip, sha256_bytes(data), flags)


def _property_names(header: Header) -> list[str]:
    """`_FIXED`, then the harmonics by coefficient and then channel. The file has f_rest the other way round."""
    if not describes_splats(header):
        raise InputError("holds no Gaussian splats: expected vertices with f_dc_0, opacity, scale_0 and rot_0")
    vertex = header.elements["vertex"]
    if "packed_position" in vertex.properties:
        raise InputError(
            "is in SuperSplat's compressed layout, which is lossy and not read; export an uncompressed PLY"
        )
    if not vertex.count:
        raise InputError("is empty: it holds 0 splats; export it again")
    rest = sum(name.startswith("f_rest_") for name in vertex.properties)
    if rest not in _REST_COUNTS:
        raise InputError(f"has {rest} f_rest properties; expected 0, 9, 24 or 45, for spherical harmonics to degree 3")
    names = [*_FIXED, "f_dc_0", "f_dc_1", "f_dc_2"]
    names += [f"f_rest_{channel * rest // 3 + k}" for k in range(rest // 3) for channel in range(3)]
    if missing := [name for name in names if name not in vertex.properties]:
        cause = "holds 2D Gaussians, which need another renderer" if missing == ["scale_2"] else "is not a 3DGS export"
        raise InputError(f"{cause}: it has no {', '.join(missing)}; register the method's rendered images instead")
    for name in names:
        if vertex.properties[name].length_dtype or vertex.properties[name].dtype[0] != "f":
            raise InputError(f"its {name} is not a float; export an uncompressed PLY")
    return names


def _is_mip(header: Header) -> bool:
    comments = {"".join(comment.lower().split()) for comment in header.comments}
    unknown = {comment for comment in comments if comment.startswith("splatrendermode:")}
    unknown -= {"splatrendermode:mip", "splatrendermode:default"}
    # Mip-Splatting's filter_3D and Postshot's anti-aliasing each change what the stored values mean.
    unknown |= comments & {"postshot.anti_aliasing=1"} | header.elements["vertex"].properties.keys() & {"filter_3D"}
    if unknown:
        raise InputError(
            f"was trained for other rendering rules ({min(unknown)}); register the method's rendered images instead"
        )
    return "splatrendermode:mip" in comments


def _gather(columns: Columns, names: list[str]) -> NDArray[np.float32]:
    """(len(names), N)."""
    sources = [np.asarray(columns[name]) for name in names]
    values = np.empty((len(names), len(sources[0])), np.float32)
    with np.errstate(over="ignore"):
        for start in range(0, values.shape[1], _ROWS_AT_ONCE):
            block = slice(start, start + _ROWS_AT_ONCE)
            for row, source in zip(values, sources, strict=True):
                row[block] = source[block]
    return values


def _finite_splats(values: NDArray[np.float32]) -> tuple[NDArray[np.float32], dict[str, str]]:
    """Leave out the splats that cannot be drawn, and count them in a remark. Trainers often leave a few."""
    is_finite = np.ones(values.shape[1], bool)
    for row in values:
        is_finite &= np.isfinite(row)
    if is_finite.all():
        return values, {}
    fault = "a non-finite value (NaN or infinity) or a zero rotation"
    if not is_finite.any():
        raise InputError(f"each of its {len(is_finite):,} splats has {fault}; train it again")
    remark = f"{np.count_nonzero(~is_finite):,} of {len(is_finite):,} splats left out for {fault}"
    return values.compress(is_finite, axis=1), {"bad_splats": remark}
