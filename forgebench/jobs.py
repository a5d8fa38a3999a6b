"""The plain, picklable data that passes between the registry and the evaluator."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias

from forgebench.metrics.sets import Features
from forgebench.protocols.protocol import Protocol

if TYPE_CHECKING:
    from numpy.typing import NDArray

Matrix: TypeAlias = tuple[tuple[float, ...], ...]  # 4×4, row by row, acting on column vectors

# The thresholds of `Scores.f_curve`, in GT-frame units.
F_CURVE_THRESHOLDS = (0.0025, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1)


def as_matrix(array: "NDArray") -> Matrix:
    return tuple(map(tuple, array.tolist()))


@dataclass(frozen=True)
class Source:
    """A file, and the hash that its bytes (side files included) must have. None accepts any."""

    path: str
    sha256: str | None = None


@dataclass(frozen=True)
class Camera:
    """A pinhole camera, x right, y down and z forward, and the window of its frame that a photo shows."""

    fx: float
    fy: float
    cx: float
    cy: float
    c2w: Matrix
    frame: tuple[int, int]  # height, width
    bbox: tuple[int, int, int, int]  # y0, y1, x0, x1; may reach outside the frame


@dataclass(frozen=True)
class View:
    """A view to score. One of a protocol's rig has no photo, and is compared with the GT's render."""

    tag: str
    camera: Camera | None = None
    photo: Source | None = None


@dataclass(frozen=True)
class Prediction:
    """A method's output for one object. For `images`, `source` is the folder and `images` has a file for each tag.

    An `empty` one stands for a declared failure, and has no file.
    """

    source: Source
    kind: Literal["mesh", "splats", "images", "empty"] = "mesh"
    transform: Matrix | None = None  # into the GT frame
    images: tuple[tuple[str, Source], ...] = ()
    premultiplied: bool = False  # of `images`


@dataclass(frozen=True)
class ScoreJob:
    """Score `views`, and the geometry if asked. Jobs of one batch with the same object share what they decode."""

    object_name: str
    protocol: Protocol
    prediction: Prediction
    gt: Source | None
    views: tuple[View, ...]
    geometry: bool
    checks_placement: bool = False  # whether to try a fit, since nobody has said where the prediction lies


@dataclass(frozen=True)
class PlaceJob:
    """Find the transform that takes a raw mesh into the GT frame."""

    object_name: str
    protocol: Protocol
    placement: str  # one of placements.PLACEMENTS
    mesh: Source
    gt: Source | None
    views: tuple[View, ...]  # the setting's input views, front first
    cams: Source | None = None  # `<obj>.cams.json` beside the mesh, if there is one


@dataclass(frozen=True)
class Scores:
    """Values are never NaN; PSNR may be infinite. Orbit views have no coverage."""

    views: dict[str, dict[str, float]]
    geometry: dict[str, float] | None = None
    f_curve: tuple[float, ...] | None = None
    # Remarks, by the codes of `metrics/remarks.py`.
    flags: dict[str, str] = field(default_factory=dict)
    # The cause, for each metric that could not be computed. Such a metric has no value in any view.
    failures: dict[str, str] = field(default_factory=dict)
    features: dict[str, Features] = field(default_factory=dict)  # by tag, for the set metrics, which share them
    misplaced: bool | None = None  # whether a fit is far better than no placement, if the job asked


@dataclass(frozen=True)
class Placed:
    transform: Matrix
    fit: dict[str, float] = field(default_factory=dict)
    # Remarks by code: ambiguous_pose, poor_fit, mirrored.
    flags: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Failed:
    """The job's own inputs are at fault. `changed` names a file whose bytes are no longer the registered ones."""

    cause: str
    changed: str | None = None


@dataclass(frozen=True)
class Provenance:
    """Where one evaluator's results under one protocol come from."""

    evaluator_sha256: str
    weights: dict[str, str]  # network → sha256 of its tensors
    packages: dict[str, str]
    host: str
    device: str
    kernels: bool = False  # whether the Triton kernels ran, in place of their plain torch twins


Job: TypeAlias = ScoreJob | PlaceJob
Outcome: TypeAlias = Scores | Placed | Failed
