"""Telling a GT that has lost its texture. Nothing fails on one: it is drawn plain, and a plain blob then matches it."""

import numpy as np
from numpy.typing import NDArray

from forgebench.evaluator.placement.samples import Samples
from forgebench.formats.mesh.model import Mesh

_TOLERANCE = 0.02  # of a channel's range
_WHITE = 0.9
_COLOURFUL_CHROMA = 0.15  # Coloured lights tint a grey object by less.
_COLOURFUL_SHARE = 0.25


def colourful_share(pixels: NDArray[np.uint8]) -> float:
    """Give the share of a photo's mask that is clearly not grey. Some 10,000 of its RGBA pixels are looked at."""
    step = max(1, round((pixels.shape[0] * pixels.shape[1] / 10_000) ** 0.5))
    some = pixels[::step, ::step]
    masked = some[some[..., 3] > 127][:, :3]
    return float(np.mean(np.ptp(masked, axis=1) > 255 * _COLOURFUL_CHROMA)) if len(masked) else 0.0


def lost_colour(gt: Mesh, photo_shares: list[float], is_reference: bool) -> str | None:
    """Give the evidence that a GT has lost its colours, if there is any.

    `photo_shares` are its photos' colourful shares, and `is_reference` says that its renders are scored against.
    """
    colours = Samples.of_mesh(gt).colours
    if colours is not None and np.ptp(colours) > _TOLERANCE:
        return None
    is_white = colours is not None and colours.min() >= _WHITE
    looks = "has no colour" if colours is None else "is plain white" if is_white else "is plain grey"
    if photo_shares and np.median(photo_shares) > _COLOURFUL_SHARE:
        return f"the GT {looks}, but its photos are in colour; restore its texture"
    if is_reference and (colours is None or is_white):
        return f"the GT {looks}, so its renders cannot judge a method's colours; restore its texture, or score geometry"
    return None
