"""A protocol's own cameras, which see the prediction and the GT's render."""

from itertools import product
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MOST_CAMERAS, LONGEST_SIDE = 1000, 4096

Name = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]
Positive = Annotated[float, Field(gt=0)]
Elevation = Annotated[float, Field(ge=-90, le=90)]
Side = Annotated[int, Field(ge=16, le=LONGEST_SIDE)]
Point = tuple[float, float, float]


class TomlTable(BaseModel):
    """A table of a protocol's file."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)


class RigCamera(TomlTable):
    """A pose, given by angles, by a position or as a matrix."""

    tag: Name | None = None
    elevation: Elevation | None = None
    azimuth: float | None = None
    position: Point | None = None
    c2w: Annotated[tuple[tuple[float, float, float, float], ...], Field(min_length=3, max_length=4)] | None = None
    focal: Positive | None = None
    principal_point: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _check_pose(self) -> Self:
        given = [key for key in ("elevation", "azimuth", "position", "c2w") if getattr(self, key) is not None]
        if given not in (["elevation", "azimuth"], ["position"], ["c2w"]):
            raise ValueError("give elevation and azimuth, or position, or c2w")
        if self.position == (0, 0, 0):
            raise ValueError("position is the origin, which the camera must face")
        if self.c2w:
            import numpy as np

            matrix = np.array([*self.c2w, (0, 0, 0, 1)][:4])
            rotation = matrix[:3, :3]
            errors = [*(rotation.T @ rotation - np.eye(3)).flat, *(matrix[3] - (0, 0, 0, 1))]
            if np.abs(errors).max() > 1e-3 or np.linalg.det(rotation) < 0:
                raise ValueError("c2w is not a rotation and a translation, written row by row")
        return self


class Rig(TomlTable):
    """The defaults are the standard 24-view orbit. Angles are in degrees."""

    distance: Positive = 2.6
    elevations: Annotated[tuple[Elevation, ...], Field(min_length=1)] = (-30.0, 0.0, 30.0)
    azimuths: Annotated[tuple[float, ...], Field(min_length=1)] = (0.0, 45.0, 90.0, 135.0, 180.0, 225.0, 270.0, 315.0)
    fov: Annotated[float, Field(gt=0, lt=180)] = 40.0  # vertical
    focal: Positive | None = None  # in pixels, in place of `fov`
    up: Literal["z", "y"] = "z"
    size: Side | tuple[Side, Side] = 512  # width and height
    cameras: Annotated[tuple[RigCamera, ...], Field(min_length=1)] | None = None  # in place of the grid of angles

    @model_validator(mode="after")
    def _check_count(self) -> Self:
        if (count := len(self.cameras or ()) or len(self.elevations) * len(self.azimuths)) > MOST_CAMERAS:
            raise ValueError(f"has {count:,} cameras, and the limit is {MOST_CAMERAS:,}")
        return self

    @property
    def poses(self) -> tuple[RigCamera, ...]:
        grid = product(self.elevations, self.azimuths)
        return self.cameras or tuple(RigCamera.model_construct(elevation=up, azimuth=round_) for up, round_ in grid)

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(pose.tag or f"orbit{index:02d}" for index, pose in enumerate(self.poses))
