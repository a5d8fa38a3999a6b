"""Photos, and the images that a method rendered itself."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forgebench.errors import InputError
from forgebench.formats import limits
from forgebench.formats.arrays import read_npy
from forgebench.formats.files import PathLike, naming, open_file, read_bytes
from forgebench.formats.hashing import sha256_bytes
from forgebench.formats.image.decode import open_image, rgba_pixels

# Unclamped splat renders pass 1 by a little; an array of 0 to 255 passes it by far.
_BRIGHTEST_FLOAT = 32.0


@dataclass(frozen=True, eq=False)
class Photo:
    pixels: NDArray[np.uint8]  # (H, W, 4), straight alpha; 255 where the file has none
    has_alpha: bool
    sha256: str

    @property
    def mask(self) -> NDArray[np.bool_]:
        """(H, W), where alpha > 0.5."""
        return self.pixels[..., 3] > 127


def read_photo(path: PathLike) -> Photo:
    data = read_bytes(path)
    return decode_photo(path, data, sha256_bytes(data))


def decode_photo(path: PathLike, data: bytes, sha256: str) -> Photo:
    with naming(path):
        image = open_image(BytesIO(data), limits.WINDOW_PIXELS)
        return Photo(rgba_pixels(image), image.has_transparency_data, sha256)


def photo_size(path: PathLike) -> tuple[int, int]:
    """Height and width, without decoding."""
    with naming(path), open_file(path) as stream:
        return open_image(stream, limits.WINDOW_PIXELS).size[::-1]


def read_rendered(path: PathLike) -> tuple[NDArray[np.float32], str]:
    """A predicted image as (H, W, 4) floats, unclamped and with alpha 1 where it has none, and the file's hash."""
    if Path(path).suffix.lower() != ".npy":
        photo = read_photo(path)
        return np.divide(photo.pixels, 255, dtype=np.float32), photo.sha256
    data = read_bytes(path)
    with naming(path):
        return _as_rgba(read_npy(BytesIO(data), 4 * limits.WINDOW_PIXELS)), sha256_bytes(data)


def _as_rgba(array: np.ndarray) -> NDArray[np.float32]:
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim != 3 or array.shape[2] not in (3, 4) or not array.size:
        raise InputError(f"has shape {array.shape}; save it as (height, width, 3) or (height, width, 4)")
    if array.dtype == np.uint8:
        array = np.divide(array, 255, dtype=np.float32)
    if array.dtype.kind != "f":
        raise InputError(f"holds {array.dtype} values; save floats from 0 to 1")
    if not np.isfinite(array).all():
        raise InputError("holds non-finite values (NaN or infinity); render it again")
    if np.count_nonzero(array > _BRIGHTEST_FLOAT) > array.size / 1000:
        raise InputError(f"holds values up to {array.max():g}; save floats from 0 to 1, not 0 to 255")
    rgba = np.ones((*array.shape[:2], 4), np.float32)
    rgba[..., : array.shape[2]] = array
    return rgba
