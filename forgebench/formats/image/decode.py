"""Decoding any image to 8-bit RGBA."""

from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile

from forgebench.errors import InputError
from forgebench.formats import limits

_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "DDS", "PPM", "TGA")
# Their decoders write an RGB pixel as four bytes, the last of them 255.
_FILL_FOUR_BYTES = ("PNG", "JPEG", "WEBP")

# Pillow's own limit is below a 16K texture; ours is checked before any pixel is decoded.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS)


def open_image(stream: BinaryIO, max_pixels: int = limits.IMAGE_PIXELS) -> Image.Image:
    """Read the header alone."""
    try:
        image = Image.open(stream, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise InputError(f"too large: the limit is {max_pixels:,} pixels; export a smaller one") from None
    except UnidentifiedImageError:
        raise InputError("unreadable image: not a PNG, JPEG, WebP or other common format") from None
    except (OSError, ValueError) as error:
        raise InputError(f"unreadable image: damaged or truncated ({error})") from None
    limits.within_limit(image.width * image.height, max_pixels, "pixels")
    return image


def rgba_pixels(image: Image.Image) -> NDArray[np.uint8]:
    """(H, W, 4) with straight alpha, which is 255 where the image has none. `image` is not yet loaded."""
    if isinstance(image, PngImageFile) and "transparency" in image.info:
        image.info["transparency"] = _eight_bit_key(image.info["transparency"], str(image.tile[0][3]))
    # Pillow holds the GIL while it clears its own memory, and np.asarray holds it while copying out of it. Decoding
    # or pasting into an image that shares the array's memory avoids both.
    pixels = np.zeros((image.height, image.width, 4), np.uint8)
    target = Image.frombuffer("RGBA", image.size, pixels, "raw", "RGBA", 0, 1)
    if image.format in _FILL_FOUR_BYTES and image.mode in ("RGB", "RGBA") and "transparency" not in image.info:
        image.im = target.im
        image.decodermaxblock = 2**30  # type: ignore[attr-defined]  # each block waits for the GIL again
    try:
        image.load()
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"unreadable image: damaged or truncated ({error})") from None
    if image.im is target.im:
        return pixels
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return _from_grey16(image)
    if image.mode in ("I", "F"):
        raise InputError("unreadable image: 32-bit values have no agreed range; save it with 8 or 16 bits a channel")
    target.readonly = 0
    target.paste(image.convert("RGBA"))
    return pixels


def _eight_bit_key(key: Any, stored_as: str) -> Any:
    """Pillow brings a PNG's pixels to 8 bits, and leaves its transparent colour at the file's depth."""
    if stored_as == "RGB;16B":
        return tuple(value >> 8 for value in key)
    top = {"L;2": 3, "L;4": 15}.get(stored_as)
    return key * 255 // top if top and key <= top else key


def _from_grey16(image: Image.Image) -> NDArray[np.uint8]:
    """Pillow's `convert` clips 16-bit grey to white. Keep the high byte, as it does for 16-bit colour."""
    values = np.asarray(image)
    grey = (values >> 8).astype(np.uint8)
    alpha = np.where(values == image.info.get("transparency", -1), 0, 255).astype(np.uint8)
    return np.stack([grey, grey, grey, alpha], axis=-1)
