"""Colour spaces, texture lookup, and the rule that keeps a colour from counting twice."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from forgebench.formats.mesh.model import Part, Texture, Wrap

_PROBED_FACES = 2000
_SAME_COLOUR = 0.1  # Baking resamples and compresses, so the two copies of a colour differ a little.
_GREY_SPREAD = 1.5 / 255
_BLACK = 0.05


def srgb(linear: ArrayLike) -> np.ndarray:
    """Encode linear values as sRGB, clipped to run from 0 to 1."""
    values = np.clip(linear, 0, 1)
    return np.where(values <= 0.0031308, 12.92 * values, 1.055 * values ** (1 / 2.4) - 0.055)


def scaled_in_linear_light(texture: Texture, factor: np.ndarray) -> Texture:
    """Multiply an sRGB texture by a linear (3,) factor."""
    if (factor == 1).all():
        return texture
    levels = np.arange(256) / 255
    linear = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    pixels = texture.pixels.copy()
    for channel, table in enumerate(np.rint(255 * srgb(np.outer(factor, linear))).astype(np.uint8)):
        pixels[..., channel] = table[pixels[..., channel]]
    return replace(texture, pixels=pixels)


def is_black(factor: Sequence[float] | None, texture: Texture | None) -> bool:
    """Test whether a base colour is black throughout, as it is where a material keeps its colour in emission."""
    if factor is not None and max(factor) <= _BLACK:
        return True
    return texture is not None and bool(texture.pixels[..., :3].max() <= 255 * _BLACK)


def look_up(image: np.ndarray, wrap: tuple[Wrap, Wrap], uv: np.ndarray) -> np.ndarray:
    """Sample an (H, W, C) image bilinearly at (N, 2) coordinates, as the renderer does."""
    height, width = image.shape[:2]
    left, right, across = _taps(uv[:, 0], width, wrap[0])
    top, bottom, down = _taps(uv[:, 1], height, wrap[1])
    upper, lower = (image[row, left] * (1 - across) + image[row, right] * across for row in (top, bottom))
    return upper * (1 - down) + lower * down


def _taps(u: np.ndarray, size: int, wrap: Wrap) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    u = u % 1 if wrap == "repeat" else 1 - np.abs(u % 2 - 1) if wrap == "mirror" else u.clip(0, 1)
    before, weight = np.divmod(u * size - 0.5, 1)
    texels = before.astype(np.intp) + np.array([[0], [1]])
    first, second = texels % size if wrap == "repeat" else texels.clip(0, size - 1)
    return first, second, weight[:, None]


def colour_once(part: Part, may_tint: bool) -> Part:
    """Drop vertex colours that only repeat or darken the texture above them.

    `may_tint` says that the format defines the product of the two, as glTF does and OBJ and PLY do not.
    """
    if part.texture is None or part.colours is None or part.uv is None:
        return part
    if np.ptp(part.colours) > _GREY_SPREAD:
        faces = part.faces[:: max(1, len(part.faces) // _PROBED_FACES)]
        # A texture of one colour is a placeholder, and the vertices hold the pattern.
        tints = may_tint or (part.texture.pixels == part.texture.pixels[0, 0]).all()
        if tints and not _is_baked(part.texture, part.uv[faces], part.colours[faces]):
            return part
    return replace(part, colours=None)


def _is_baked(texture: Texture, uv: np.ndarray, colours: np.ndarray) -> bool:
    """Test whether the colours at (F, 3) corners match the texture, in either colour space."""
    # Colours taken from a texture match it at the corners. A texture baked from colours is truest between them.
    for points, values in ((uv.reshape(-1, 2), colours.reshape(-1, 3)), (uv.mean(1), colours.mean(1))):
        texels = look_up(texture.pixels[..., :3], texture.wrap, points) / 255
        for candidate in (values, srgb(values)):
            difference = np.abs(candidate - texels).max(axis=1)
            # Two unrelated patterns can agree on most of a surface, such as where both are white.
            if np.quantile(difference, 0.75) < _SAME_COLOUR and difference.mean() <= np.mean(1 - values.min(1)) / 2:
                return True
    return False
