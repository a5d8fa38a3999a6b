"""What the rest of the package knows about a metric. Nothing here loads torch."""

import math
from dataclasses import dataclass
from enum import StrEnum

# The options that change what a kind of metric is given. A metric lists these, and then any of its own.
MESH_OPTIONS = ("frame", "materials")
SURFACE_OPTIONS = (*MESH_OPTIONS, "engine")
RENDER_OPTIONS = (*MESH_OPTIONS, "engine", "antialias")
IMAGE_OPTIONS = (
    *RENDER_OPTIONS, "ref", "alpha", "ref_background", "pred_background", "clamp", "quantise", "ref_quantise",
)  # fmt: skip


class Input(StrEnum):
    """What a metric is computed from."""

    IMAGES = "images"  # a view of the prediction, and its reference
    SURFACES = "surfaces"  # points sampled on the prediction and on the GT
    MESHES = "meshes"  # their triangles


class Better(StrEnum):
    LOWER = "lower"
    HIGHER = "higher"


@dataclass(frozen=True)
class Metric:
    """A value is stored under the metric's name and `revision`, and the protocol's values of its `options`."""

    name: str
    heading: str
    on: Input
    better: Better
    options: tuple[str, ...]
    low: float = -math.inf
    high: float = math.inf
    digits: int = 4
    revision: int = 1  # raise it with any change that moves this metric's values
    may_be_infinite: bool = False
    needs_photo: bool = False  # a view that is compared with the GT's render has no value

    @property
    def per_view(self) -> bool:
        return self.on is Input.IMAGES

    @property
    def lower_is_better(self) -> bool:
        return self.better is Better.LOWER
