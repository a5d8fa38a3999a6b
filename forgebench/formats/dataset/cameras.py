"""Cameras in the FORGE3D layout's .npz files."""

import math
import zlib
from io import BytesIO
from zipfile import BadZipFile, ZipFile

import numpy as np

from forgebench.errors import InputError
from forgebench.formats import limits
from forgebench.formats.arrays import read_npy
from forgebench.formats.files import PathLike, naming, open_file
from forgebench.jobs import Camera, Matrix

_KEYS = ("fx", "fy", "cx", "cy", "c2w_cv", "bbox", "res")
# Admits a rotation written with four decimals.
_RIGID_TOLERANCE = 1e-3
_MOST_VALUES, _MOST_BYTES = 1024, 2**16  # in one array


def read_camera(path: PathLike, frame: tuple[int, int] | None = None) -> Camera:
    """A camera at the origin loads like any other: `forge check` is what reports it.

    With the (height, width) of an uncropped image as `frame`, the window is all of it, and the file needs no
    `bbox` or `res`.
    """
    with naming(path):
        arrays = _read_arrays(path, required=_KEYS if frame is None else _KEYS[:-2])
        fx, fy, cx, cy = (_scalar(arrays[key], key) for key in ("fx", "fy", "cx", "cy"))
        if min(fx, fy) <= 0:
            raise InputError(f"fx and fy must be positive, not {fx:g} and {fy:g}")
        with naming("c2w_cv"):
            c2w = rigid_matrix(arrays["c2w_cv"])
        if frame is None:
            res = _res(arrays["res"])
            return Camera(fx, fy, cx, cy, c2w, (res, res), _bbox(arrays["bbox"]))
        height, width = frame
        if "res" in arrays and (res := _res(arrays["res"])) != max(frame):
            raise InputError(f"the camera is for res {res}, but its frame is {width}×{height}")
        return Camera(fx, fy, cx, cy, c2w, frame, (0, height, 0, width))


def rigid_matrix(values: np.ndarray) -> Matrix:
    """A 3×4 or 4×4 rotation and translation as a 4×4."""
    matrix = np.squeeze(values)
    if matrix.shape not in ((3, 4), (4, 4)):
        raise InputError(f"has shape {values.shape}; expected 4×4 or 3×4")
    if not np.isfinite(matrix).all():
        raise InputError("holds non-finite values (NaN or infinity)")
    if len(matrix) == 4 and np.abs(matrix[3] - (0, 0, 0, 1)).max() > _RIGID_TOLERANCE:
        raise InputError(f"is not rigid: its last row is {matrix[3].tolist()}, not [0, 0, 0, 1]; is it transposed?")
    rotation = matrix[:3, :3]
    error = np.abs(rotation.T @ rotation - np.eye(3)).max()
    if error > _RIGID_TOLERANCE:
        raise InputError(f"is not rigid: it scales or shears (RᵀR is off the identity by {error:.3g})")
    if np.linalg.det(rotation) < 0:
        raise InputError("is not rigid: it mirrors (the determinant is −1); one axis has the wrong sign")
    return (*map(tuple, matrix[:3].tolist()), (0.0, 0.0, 0.0, 1.0))


def _read_arrays(path: PathLike, required: tuple[str, ...]) -> dict[str, np.ndarray]:
    arrays = {}
    try:
        with open_file(path) as stream, ZipFile(stream) as archive:
            members = archive.namelist()
            present = [key for key in _KEYS if f"{key}.npy" in members]
            if absent := [key for key in required if key not in present]:
                raise InputError(f"has no {', '.join(absent)}; a camera file holds {', '.join(required)}")
            for key in present:
                with naming(key), archive.open(f"{key}.npy") as member:
                    arrays[key] = read_npy(BytesIO(member.read(_MOST_BYTES)), _MOST_VALUES).astype(np.float64)
    except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"is truncated, or is not an .npz file ({error})") from None
    return arrays


def _scalar(values: np.ndarray, key: str) -> float:
    if values.size != 1 or not math.isfinite(values.item()):
        raise InputError(f"{key} must be one finite number, not {values.tolist()}")
    return float(values.item())


def _res(values: np.ndarray) -> int:
    res = _scalar(np.unique(values), "res")
    if res < 1 or res % 1:
        raise InputError(f"res must be a positive whole number of pixels, not {res:g}")
    return int(res)


def _bbox(values: np.ndarray) -> tuple[int, int, int, int]:
    corners = values.ravel().tolist()
    if len(corners) != 4 or not all(corner.is_integer() for corner in corners):
        raise InputError(f"bbox must be four whole numbers (y0, y1, x0, x1), not {values.tolist()}")
    y0, y1, x0, x1 = map(int, corners)
    if y1 <= y0 or x1 <= x0:
        raise InputError(f"bbox {(y0, y1, x0, x1)} is empty; its order is (y0, y1, x0, x1)")
    limits.within_limit((y1 - y0) * (x1 - x0), limits.WINDOW_PIXELS, "pixels in bbox")
    return y0, y1, x0, x1
