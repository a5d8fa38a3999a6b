"""Tiles, error maps and comparison strips, made from the evaluator's pictures."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw, ImageFont

from forgebench.report.site.pictures import ERROR_RANGE

Pixels = NDArray[np.uint8]  # (H, W, 3)

_RAMP = np.array([(255, 255, 255), (255, 204, 68), (238, 68, 34), (102, 17, 68)])  # pictures.css draws its legend
_STRIP_SIDE, _STRIP_GAP = 384, 8


def error_map(pred: Pixels, ref: Pixels) -> Image.Image:
    difference = ImageChops.difference(Image.fromarray(pred), Image.fromarray(ref))
    image = difference.convert("L", (1 / 3, 1 / 3, 1 / 3, 0))
    image.putpalette(heat(np.arange(256) / 255 / ERROR_RANGE).tobytes())
    return image.convert("RGB")


def contact_sheet(rows: Sequence[Sequence[Image.Image]], side: int) -> Image.Image:
    sheet = Image.new("RGB", (side * len(rows[0]), side * len(rows)), "white")
    for y, row in enumerate(rows):
        for x, image in enumerate(row):
            fitted = _fitted(image, side)
            sheet.paste(fitted, (x * side + (side - fitted.width) // 2, y * side + (side - fitted.height) // 2))
    return sheet


def comparison_strip(title: str, ref: Pixels, methods: Sequence[tuple[str, str, Pixels]]) -> Image.Image:
    """The reference and each (label, caption, render) in a row, with the error maps below. No pixel is dropped."""
    side = max(_STRIP_SIDE, *ref.shape[:2])
    line, step = side // 12, side + _STRIP_GAP
    height = _fitted(Image.fromarray(ref), side).height
    strip = Image.new("RGB", (step * (len(methods) + 1) - _STRIP_GAP, 2 * (height + line) + _STRIP_GAP), "white")
    draw = ImageDraw.Draw(strip)

    def write(column: int, y: int, text: str) -> None:
        size = 0.6 * line
        size *= min(1, 0.96 * side / max(1, _font(size).getlength(text)))
        draw.text((column * step + side / 2, y + line / 2), text, "black", _font(size), "mm")

    def paste(column: int, y: int, image: Image.Image) -> None:
        fitted = _fitted(image, side)
        strip.paste(fitted, (column * step + (side - fitted.width) // 2, y))

    below = line + height + _STRIP_GAP
    write(0, 0, title)
    paste(0, line, Image.fromarray(ref))
    legend = heat(np.linspace(0, 1, side // 2)[None].repeat(line // 3, 0))
    strip.paste(Image.fromarray(legend), (side // 4, below + height // 2 - line // 3))
    write(0, below + height // 2, f"mean RGB error, 0 to {ERROR_RANGE}")
    for column, (label, caption, pred) in enumerate(methods, 1):
        write(column, 0, label)
        paste(column, line, Image.fromarray(pred))
        paste(column, below, error_map(pred, ref))
        write(column, below + height, caption)
    return strip


def _font(size: float) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font has no accents, so it is the last resort."""
    for name in ("DejaVuSans.ttf", "Arial.ttf"):
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def heat(shares: NDArray[np.floating]) -> Pixels:
    """Colour errors from 0 to 1, from white through yellow and red to dark purple."""
    stops = np.linspace(0, 1, len(_RAMP))
    return np.stack([np.interp(shares, stops, channel) for channel in _RAMP.T], -1).round().astype(np.uint8)


def _fitted(image: Image.Image, side: int) -> Image.Image:
    """A small crop is enlarged without smoothing, so that its few pixels show as what they are."""
    scale = side / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.NEAREST if scale > 2 else Image.Resampling.HAMMING)
