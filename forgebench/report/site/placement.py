"""How a prediction came to stand where it was scored, in words."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from forgebench.registry.state.cells import CellState
from forgebench.registry.state.records import PlacementRecord

_AXES = "XYZ"
_NEAR_AN_AXIS = np.cos(np.radians(5))
# Less than these is not worth a word: in degrees, as a share of the size, and in the units of the GT's file.
_LEAST_TURN, _LEAST_GROWTH, _LEAST_SHIFT = 0.5, 0.005, 1e-6
_PLACED_BY = {
    "fit": "Fitted to the GT",
    "fit-mirror": "Fitted to the GT as a mirror image",
    "align": "Aligned with the GT",
    "cammap": "Placed by the front camera",
    "cammap-recenter": "Placed by the front camera, turned to face the object",
}
_FIT_SCORES = {
    "overlap": "overlap {:.2f} (a copy gets about 0.95)",
    "chamfer": "Chamfer distance about {:.3g}",
    "silhouette_iou": "silhouette IoU {:.2f}",
    "colour_correlation": "colour correlation {:.2f}",
}


def describe_placement(state: CellState, name: str, found: PlacementRecord | None) -> Iterator[str]:
    """Yield sentences. `found` is None until a placement has been worked out."""
    each, run, protocol = state.objects[name], state.cell.run, state.protocol
    if run is None or each.artifact is None or each.failure:
        yield "There is no prediction to place."
        return
    if each.kind == "images":
        yield "A folder of views needs no placement."
        return
    if run.pred_is_gt:
        yield "The GT itself."
    elif run.placement == "none":
        how = f"Placed beforehand by {run.placed_by}" if run.placed_by else "Placement: none"
        yield f"{how}. It is used as it lies in its file, and not turned, scaled or moved."
    elif found is None:
        yield f"Not placed yet; its placement is {run.placement}."
        return
    else:
        yield f"{_PLACED_BY.get(run.placement, run.placement)}: {describe_transform(found['transform'])}."
        if scores := [words.format(found["fit"][key]) for key, words in _FIT_SCORES.items() if key in found["fit"]]:
            yield f"Fit: {', '.join(scores)}."
    if protocol.frame == "own_box" or protocol.points_frame != "same" or protocol.points_alignment != "none":
        yield "The protocol then lines the two shapes up by its own rule."


def describe_transform(transform: ArrayLike) -> str:
    """Say what a 4×4 similarity does, in the order that it does it."""
    matrix = np.array(transform, float)
    determinant = np.linalg.det(matrix[:3, :3])
    scale = np.cbrt(abs(determinant))
    rotation, steps = matrix[:3, :3] / scale, []
    if determinant < 0:
        # Any mirror would do. This one leaves the smallest turn.
        axis = int(rotation.diagonal().argmin())
        rotation[:, axis] *= -1
        steps.append(f"mirrored along {_AXES[axis]}")
    steps.append(_turn(rotation))
    steps.append(f"scaled ×{_three_digits(scale)}" if abs(scale - 1) >= _LEAST_GROWTH else "not scaled")
    shift = np.linalg.norm(matrix[:3, 3])
    steps.append(f"moved by {_three_digits(shift)} in the GT's units" if shift >= _LEAST_SHIFT else "not moved")
    return f"{', '.join(steps[:-1])} and {steps[-1]}"


def _turn(rotation: NDArray[np.float64]) -> str:
    degrees = np.degrees(np.arccos(np.clip((rotation.trace() - 1) / 2, -1, 1)))
    if degrees < _LEAST_TURN:
        return "not turned"
    # The axis is the direction that the rotation leaves alone.
    axis = np.abs(np.linalg.svd(rotation - np.eye(3))[2][-1])
    return f"turned {degrees:.0f}°" + f" about {_AXES[axis.argmax()]}" * bool(axis.max() > _NEAR_AN_AXIS)


def _three_digits(value: np.floating) -> str:
    return np.format_float_positional(value, 3, fractional=False, trim="-")
