"""The two images that the metrics compare. Every convention about backgrounds, alpha and rounding acts here."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from forgebench.evaluator.device import upload
from forgebench.protocols.protocol import Protocol

_BACKGROUNDS = {"white": 1, "black": 0}


def visible(photo: Tensor) -> Tensor:
    """(H, W) mask of a (4, H, W) uint8 photo: alpha > 0.5."""
    return photo[3] > 127


def prediction_image(render: Tensor, photo: Tensor | None, protocol: Protocol) -> Tensor:
    """(3, H, W) from a premultiplied (4, H, W) `render`. An orbit view has no photo, and so no mask."""
    return _finish(render, photo, protocol, protocol.pred_background)


def reference_image(photo: Tensor | None, gt_render: Tensor | None, protocol: Protocol) -> Tensor:
    """(3, H, W) from the GT's render, treated as a prediction's is, or else from the (4, H, W) uint8 photo."""
    if gt_render is not None:
        return _finish(gt_render, photo, protocol, protocol.ref_background)
    assert photo is not None
    table = _photo_table(protocol.alpha, protocol.ref_background, protocol.ref_quantise, photo.device)
    index = torch.add(photo[:3], photo[3].int(), alpha=256).contiguous()
    return table.index_select(0, index.flatten()).view(index.shape)


def _finish(render: Tensor, photo: Tensor | None, protocol: Protocol, background: str) -> Tensor:
    if protocol.masked and photo is not None:
        render = render * visible(photo)
    image = render[:3] + (1 - render[3]) if background == "white" else render[:3].clone()
    if protocol.clamp:
        image.clamp_(0, 1)
    if protocol.quantise == "none":
        return image
    levels = image.mul_(255).add_(0.5 if protocol.quantise == "round" else 0).floor_()
    # Given a plain number, CUDA multiplies by its reciprocal, and equal bytes would no longer be equal values.
    return levels.div_(levels.new_full((1,), 255))


@cache
def _photo_table(alpha_rule: str, background: str, quantise: str, device: torch.device) -> Tensor:
    """The value of each (alpha, colour) pair of bytes. Truncation feels the last bit, so the host works it out."""
    precision = np.float64 if quantise == "truncate64" else np.float32
    alpha_byte, colour_byte = np.indices((256, 256)).astype(precision)
    alpha, colour = alpha_byte / 255, colour_byte / 255
    if alpha_rule == "masked":
        alpha = (alpha > 0.5).astype(precision)
    elif alpha_rule == "cutout":
        alpha = (alpha > 0).astype(precision)
    elif alpha_rule == "straight":
        alpha = np.ones_like(alpha)
    covered = (colour_byte * alpha_byte + 127) // 255 / 255 if alpha_rule == "premultiplied_bytes" else colour * alpha
    values = covered + (1 - alpha) * _BACKGROUNDS[background]
    if quantise != "none":
        values = np.trunc(values * 255) / 255
    return upload(values.astype(np.float32).ravel(), device)
