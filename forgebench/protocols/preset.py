"""What a protocol's TOML file can say. docs/reference/protocols.md explains each key."""

import hashlib
import json
from collections.abc import Collection
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from forgebench.metrics.catalogue import STANDARD
from forgebench.protocols.rig import MOST_CAMERAS, Name, Positive, Rig, TomlTable

Count = Annotated[int, Field(ge=0)]


class Photos(TomlTable):
    saved: tuple[Name, ...] = ()  # the tags that `nv_set=saved` selects
    occluded: bool = False  # masks may leave out hidden parts of the object
    off_centre: bool = False  # the cameras do not face the object


class ViewFolders(TomlTable):
    """How folders of views are scored, as predictions or as the GT."""

    metrics: tuple[str, ...] = ()  # added for such folders, if the protocol itself scores only geometry
    numbers: tuple[Count, Count] | None = None  # the first and the last of the GT's numbered images that count
    from_rig: bool = True  # whether image k shows the rig's camera k. Otherwise no mesh can be compared with one.


class Gt(TomlTable):
    extent: Positive | None = None  # the longest side of a GT's box, which is centred on the origin
    usual_extent: Positive | None = None  # the size that the thresholds were made for; another gets a remark


class PublishedCeiling(TomlTable):
    """The GT mesh's scores on the input views of `setting`, or on the novel views if there is none."""

    setting: Name | None = None
    views: Count
    means: dict[str, float]

    @property
    def title(self) -> str:
        return f"{self.setting} IV" if self.setting else "NV"


class Published(TomlTable):
    objects: Count | None = None
    excluded: Count | None = None
    nv_views: Count | None = None
    settings: tuple[Name, ...] = ()
    ceilings: tuple[PublishedCeiling, ...] = ()
    ceiling_step: Annotated[int, Field(ge=1)] = 1  # the ceilings are over every nth object


class Preset(TomlTable):
    """A protocol as its file defines it, before any `--set`. A default must never change: hashes leave them out."""

    name: Name
    shipped: bool = False
    layout: Literal["objects", "scenes"] = "objects"
    convention: str = "forge3d"
    metrics: Annotated[tuple[str, ...], Field(min_length=1)] = STANDARD
    forge3d_names: bool = True  # whether F@0.01 is called `f01` or `f@0.01`
    columns: tuple[str, ...] = ()
    placement: str = "none"
    options: dict[str, str] = Field(default_factory=dict)
    settings: dict[Name, tuple[Name, ...]] = Field(default_factory=dict)
    photos: Photos = Photos()
    view_folders: ViewFolders = ViewFolders()
    rig: Rig = Rig()
    gt: Gt = Gt()
    published: Published = Published()

    @model_validator(mode="after")
    def _check_tags(self) -> Self:
        for setting, tags in self.settings.items():
            if len(set(tags)) < len(tags):
                raise ValueError(f"settings.{setting}: lists a view twice")
        tags = (*self.input_tags, *self.photos.saved, *self.rig.tags)
        if twice := [tag for tag in tags if tags.count(tag) > 1]:
            raise ValueError(f"settings, photos.saved and rig.cameras: two views are called {twice[0]}")
        if (numbers := self.view_folders.numbers) and not numbers[0] <= numbers[1] < MOST_CAMERAS:
            raise ValueError(f"view_folders.numbers: give the first and then the last, both under {MOST_CAMERAS:,}")
        named = [*self.published.settings, *(each.setting for each in self.published.ceilings if each.setting)]
        if unknown := [setting for setting in named if setting not in self.settings]:
            raise ValueError(f"published: names the setting {unknown[0]}, which [settings] does not define")
        return self

    @property
    def input_tags(self) -> tuple[str, ...]:
        """List the views that any setting shows to a method."""
        return tuple(dict.fromkeys(tag for tags in self.settings.values() for tag in tags))

    def usable_settings(self, photographed: Collection[str]) -> list[str]:
        """List the settings whose every view has a photo somewhere in a dataset."""
        return [setting for setting, tags in self.settings.items() if all(tag in photographed for tag in tags)]

    def unused_inputs(self, photographed: Collection[str]) -> list[str]:
        """List the input views that a dataset made for some of the settings lacks, which is no fault."""
        return sorted(set(self.input_tags).difference(photographed)) if self.usable_settings(photographed) else []

    @cached_property
    def definition(self) -> str:
        """Write the whole meaning as JSON, which needs neither the file nor the preset that it started from."""
        return self.model_dump_json(exclude_defaults=True)

    @cached_property
    def label(self) -> str:
        """Name the protocol. A user's file carries a hash of its meaning, so that two with one name never mix."""
        if self.shipped:
            return self.name
        meaning = json.dumps(json.loads(self.definition) | {"name": None}, sort_keys=True)
        return f"{self.name}@{hashlib.sha256(meaning.encode()).hexdigest()[:12]}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Preset) and self.label == other.label

    def __hash__(self) -> int:
        return hash(self.label)

    def __repr__(self) -> str:
        return f"Preset({self.label!r})"
