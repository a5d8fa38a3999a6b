"""What the rest of the package knows about a metric. Nothing here loads torch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

    from forgebench.evaluator.inputs.device_mesh import DeviceMesh

# The options that change what a kind of metric is given. A metric lists these, and then any of its own.
MESH_OPTIONS = ("frame", "materials")
POINT_OPTIONS = (
    *MESH_OPTIONS, "engine", "points", "samples", "sample_draws",
    "depth_views", "depth_elevation", "depth_distance", "depth_focal", "depth_size", "depth_voxel",
)  # fmt: skip
SURFACE_OPTIONS = (*POINT_OPTIONS, "points_frame", "points_alignment", "icp_radius", "icp_steps", "points_scale")
MAP_OPTIONS = (*MESH_OPTIONS, "image_size")
RENDER_OPTIONS = (*MAP_OPTIONS, "engine", "antialias", "pred_alpha")
IMAGE_OPTIONS = (
    *RENDER_OPTIONS, "ref", "alpha", "ref_background", "pred_background", "clamp", "quantise", "ref_quantise",
)  # fmt: skip


class Input(StrEnum):
    """What a metric's `compute` is given."""

    IMAGES = "images"  # an `ImagePair`: views of the prediction, and their references
    MAPS = "maps"  # a `MapPair`: the normals and depths that those views show of the prediction and of the GT
    SURFACES = "surfaces"  # a `SurfacePair`: points sampled on the prediction and on the GT
    MESHES = "meshes"  # a `MeshPair`: their triangles


class Better(StrEnum):
    LOWER = "lower"
    HIGHER = "higher"
    NEITHER = "neither"  # It describes a prediction, and methods are never ranked by it.


@dataclass(frozen=True)
class Pretrained:
    """A network that a metric needs."""

    build: str  # `module:Class` of a `Network`, which is called with the option's value and the device
    option: str  # the protocol's option that chooses among its variants


@dataclass(frozen=True)
class SetDistance:
    """How a metric of a whole cell compares the features of all its views with those of their references."""

    distance: Callable[["ndarray", "ndarray"], float]  # of two (N, D) arrays
    enough_views: int  # a smaller sample is reported as too small


@dataclass(frozen=True)
class Metric:
    """A value is stored under the metric's name and `revision`, and the protocol's values of its `options`."""

    name: str
    heading: str
    on: Input
    better: Better
    options: tuple[str, ...]
    # It returns a value for each tile of an image pair, or else one value. To read them would make the host wait for
    # the device. If it raises an error, this metric fails for the job and the others go on.
    compute: Callable[[Any], "Tensor"] = field(compare=False, repr=False)
    low: float = -math.inf
    high: float = math.inf
    digits: int = 4
    revision: int = 1  # raise it with any change that moves this metric's values
    may_be_infinite: bool = False
    undefined_when: str | None = None  # why it gives NaN for sound files, if it can, and what to do then
    needs_photo: bool = False  # a view that is compared with the GT's render has no value
    needs_normals: bool = False  # which a point cloud may lack
    reads_gt: bool = True
    smallest_side: int = 1  # of an image, in pixels
    network: Pretrained | None = None  # a worker loads it before it claims anything, and records its digests
    # Slow work on the host that `compute` will need of each mesh that it reads. It is started in the background.
    prepare: Callable[["DeviceMesh"], object] | None = field(default=None, compare=False, repr=False)
    device_tolerance: float | None = None  # how far a GPU's value may be from the CPU's, if not a small share of it
    likely_variant: str | None = None  # the setting to try first where another evaluator's values differ from ours
    aliases: tuple[str, ...] = ()  # what other groups' result files call it
    function_sha256: str | None = None  # of a user's metric
    when_empty: float | None = None  # its value for a declared failure, where `empty_value` would not be right
    # With this, `compute` returns (T, 2, D) features, and neither a view nor an object has a value of its own.
    over_set: SetDistance | None = None

    @property
    def per_view(self) -> bool:
        return self.on in (Input.IMAGES, Input.MAPS)

    @property
    def empty_value(self) -> float | None:
        """Give the value for a declared failure, or None to compute it from a blank render or a point at the centre.

        A geometry score with a ceiling, such as F or IoU, is 0. So is anything that is counted on a mesh.
        """
        if self.when_empty is not None or self.per_view:
            return self.when_empty
        has_ceiling = self.better is Better.HIGHER and math.isfinite(self.high)
        return 0.0 if has_ceiling or self.on is Input.MESHES else None

    @property
    def lower_is_better(self) -> bool:
        return self.better is Better.LOWER

    @property
    def is_ranked(self) -> bool:
        return self.better is not Better.NEITHER

    @property
    def version(self) -> str:
        """What a signature says of the metric's code."""
        return self.function_sha256[:12] if self.function_sha256 else str(self.revision)

    @property
    def number_format(self) -> str:
        return f"z.{self.digits}f"

    def spell(self, value: float, sign: str = "") -> str:
        return format(value, sign + self.number_format)

    def admits(self, value: float) -> bool:
        """Tell whether `value` may be stored. SQLite would turn a NaN into NULL, and a mean would skip it."""
        return math.isfinite(value) or (value == math.inf and self.may_be_infinite)


@dataclass(frozen=True)
class Family:
    """Metrics that differ in one positive number, and are named like `f@0.1`."""

    name: str
    parameter: str  # what the number is, for messages
    declare: Callable[[str], Metric]  # from the number in its shortest decimal form
