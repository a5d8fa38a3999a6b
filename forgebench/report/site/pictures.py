"""The pictures that the site shows of an object, and their colour scales."""

from dataclasses import dataclass, field

# Where the colour scales end: in mean absolute RGB difference, and in GT-frame units.
ERROR_RANGE, DISTANCE_RANGE = 0.5, 0.05


@dataclass(frozen=True)
class Thumbnail:
    """Row `index` of the `count` rows of an image file."""

    file: str
    index: int
    count: int


@dataclass(frozen=True)
class ObjectPictures:
    """One object under one method. A view's tile holds the render and its error map, side by side."""

    references: dict[str, Thumbnail] = field(default_factory=dict)
    views: dict[str, Thumbnail] = field(default_factory=dict)
    geometry: list[Thumbnail] = field(default_factory=list)
    failure: str | None = None

    @property
    def files(self) -> set[str]:
        return {tile.file for tile in (*self.references.values(), *self.views.values(), *self.geometry)}
