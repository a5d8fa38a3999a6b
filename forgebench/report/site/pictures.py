"""The pictures that the site shows of an object, and their colour scales."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

# Where the colour scales end: in mean absolute RGB difference, and as a share of the GT's longest side.
ERROR_RANGE, DISTANCE_RANGE = 0.5, 0.05


class Look(StrEnum):
    """What a picture shows. All but the first two are styles of `forge figure`, by their names there."""

    RENDER = "render"  # the image that was scored
    DIFFERENCE = "difference"
    SHADED = "shaded"
    CLAY = "clay"
    NORMALS = "normals"
    ERROR = "error"
    MISSING = "missing"
    OVERLAY = "overlay"

    @property
    def is_scored(self) -> bool:
        return self in (Look.RENDER, Look.DIFFERENCE)

    @property
    def words(self) -> str:
        return _WORDS.get(self, self.value)


_WORDS = {
    Look.DIFFERENCE: "error map",
    Look.ERROR: "distance to the GT",
    Look.MISSING: "distance from the GT",
    Look.OVERLAY: "over the GT",
}


class Viewpoint(NamedTuple):
    """One of the two opposite directions that shapes are seen from, in degrees as in a protocol's rig."""

    name: str
    elevation: float
    azimuth: float


SIDES = (Viewpoint("from above", 25, 315), Viewpoint("from below", -25, 135))


class Shot(NamedTuple):
    look: Look
    view: str | Viewpoint  # a scored view's tag, or a side


class Thumbnail(NamedTuple):
    """Row `row` of an image file that is a column of `rows` squares."""

    file: str
    row: int
    rows: int

    @property
    def position(self) -> str:
        """Give the CSS `object-position` that shows this square."""
        return f"0 {100 * self.row / max(1, self.rows - 1):.4f}%"


class Compared(NamedTuple):
    picture: Thumbnail
    reference: Thumbnail  # the photo or the GT, through the same camera


@dataclass(frozen=True)
class ObjectPictures:
    """One object under one method."""

    shots: dict[Shot, Compared] = field(default_factory=dict)
    failure: str | None = None

    @property
    def files(self) -> set[str]:
        return {tile.file for pair in self.shots.values() for tile in pair}

    def sides(self, look: str) -> list[Shot]:
        """List the shots of the shape in one look."""
        return [shot for side in SIDES if (shot := Shot(Look(look), side)) in self.shots]

    @property
    def has_shape(self) -> bool:
        return bool(self.sides(Look.OVERLAY))

    @cached_property
    def views(self) -> dict[str, list[Shot]]:
        """Group the shots of the scored views by tag."""
        views: dict[str, list[Shot]] = {}
        for shot in self.shots:
            if isinstance(shot.view, str):
                views.setdefault(shot.view, []).append(shot)
        return views
