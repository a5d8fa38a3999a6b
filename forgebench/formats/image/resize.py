"""Bringing photos and predicted images to one square size, with Pillow's bicubic filter."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from forgebench.formats.image.photos import Photo


class Resizing(NamedTuple):
    """The protocol's options that say what a resized photo holds."""

    image_size: int
    alpha: str
    ref_background: str


def resized_photo(photo: Photo, rule: Resizing) -> Photo:
    """Resize a photo so that a colour which its alpha rule hides does not bleed into those that it shows."""
    side, pixels = rule.image_size, photo.pixels
    if rule.alpha not in ("straight", "cutout"):
        return replace(photo, pixels=_resized(pixels, side))  # Pillow weights the colours by alpha.
    colour, alpha = pixels[..., :3], _resized(pixels[..., 3], side)
    if rule.alpha == "cutout":
        colour = np.where(pixels[..., 3:] == 0, np.uint8(255 * (rule.ref_background == "white")), colour)
        alpha = np.maximum(alpha, 1)  # The background is in place, and must not be cut out a second time.
    return replace(photo, pixels=np.dstack([_resized(colour, side), alpha]))


def resized_prediction(pixels: NDArray[np.float32], side: int) -> NDArray[np.float32]:
    """Resize (H, W, 4) premultiplied floats. An opaque 8-bit image is resized as bytes, as a photo is."""
    if pixels.shape[:2] == (side, side):
        return pixels
    levels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    if (levels[..., 3] == 255).all() and np.array_equal(np.divide(levels, 255, dtype=np.float32), pixels):
        return np.divide(_resized(levels, side), 255, dtype=np.float32)
    return np.dstack([_resized(channel, side) for channel in pixels.transpose(2, 0, 1)])


def _resized(pixels: NDArray, side: int) -> NDArray:
    return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC))
