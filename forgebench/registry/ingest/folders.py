"""Finding the predictions that a run's folder or `{obj}` pattern holds."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from forgebench.errors import InputError
from forgebench.formats.dataset.patterns import fill, is_pattern, root_of
from forgebench.formats.dataset.predictions import expected_path, match_predictions
from forgebench.formats.dataset.rendered import match_rendered
from forgebench.formats.files import naming
from forgebench.protocols.preset import Preset
from forgebench.registry.catalog import Dataset, Run, object_ids
from forgebench.registry.db.connection import Db, Registry
from forgebench.registry.files.stamps import stamp_of
from forgebench.registry.wording import listing

CAMERAS_SUFFIX = ".cams.json"

Photos: TypeAlias = Mapping[str, Mapping[str, list[tuple[str, Path]]]]  # scene → split → (tag, photo) in frame order


@dataclass(frozen=True)
class Supplied:
    """One object's prediction: a mesh or splat file, or an image for each tag."""

    file: str | None = None
    cams: str | None = None
    images: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def mesh(path: Path) -> "Supplied":
        cams = path.with_suffix(CAMERAS_SUFFIX)
        return Supplied(str(path), str(cams) if cams.is_file() else None)

    @property
    def kinds(self) -> dict[str, str]:
        plain = dict.fromkeys([*self.images.values(), *filter(None, [self.cams])], "plain")
        return plain | ({self.file: "mesh"} if self.file else {})


@dataclass
class FolderContents:
    supplied: dict[str, Supplied] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)  # of objects left out, since it is unclear what is meant
    notes: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)  # those of a run's folders that are gone, or hold no prediction

    @property
    def has_only_images(self) -> bool:
        return bool(self.supplied) and not any(each.file for each in self.supplied.values())


class ViewNames(NamedTuple):
    """What the generated views of a dataset of objects may be called."""

    tags: Collection[str] = ()
    preset: Preset | None = None  # Its rig gives numbers to some of them.


def view_names(db: Db, dataset: Dataset) -> ViewNames:
    query = (
        "SELECT DISTINCT tag FROM object JOIN object_view ON object_id = object.id WHERE dataset_id = ? AND is_current"
    )
    tags = [] if dataset.has_scenes else [tag for (tag,) in db.execute(query, (dataset.id,))]
    return ViewNames(tags, dataset.protocol.preset)


def scene_photos(db: Db, dataset: Dataset) -> Photos:
    photos: dict[str, dict[str, list[tuple[str, Path]]]] = defaultdict(lambda: defaultdict(list))
    if dataset.has_scenes:
        rows = db.execute(
            """SELECT name, object_view.kind, tag, path
               FROM object JOIN object_view ON object_id = object.id JOIN file ON file.id = photo_id
               WHERE object.dataset_id = ? AND is_current ORDER BY position""",
            (dataset.id,),
        )
        for name, split, tag, path in rows:
            photos[name][split].append((tag, Path(path)))
    return photos


def read_run(registry: Registry, dataset: Dataset, run: Run, lenient: bool = False) -> FolderContents:
    """Read each of the run's folders. A top-up fills gaps, and never replaces what an earlier folder supplies.

    With `lenient`, a folder that cannot be listed counts as absent, so that it cannot end a night's watch.
    """
    with registry.reading() as db:
        names, photos = list(object_ids(db, dataset)), scene_photos(db, dataset)
        views = None if run.driver else view_names(db, dataset)
    contents = FolderContents()
    for source in run.folders:
        folder, found = Path(source), FolderContents()
        try:
            with naming(root_of(folder)):
                exists = root_of(folder).exists()
            found = read_folder(folder, names, photos, run.split, run.alpha, views) if exists else found
        except InputError:
            if not lenient:
                raise
            exists = False
        if not exists:
            found.notes.append(f"{root_of(folder)} does not exist; any scores of its files stay valid")
        elif not found.supplied and not found.notes:
            example = expected_path(folder, names[0]).relative_to(root_of(folder))
            found.notes.append(f"{folder} holds no prediction; expected files such as {example}")
        contents.supplied = found.supplied | contents.supplied
        contents.refusals += found.refusals
        contents.notes += found.notes
        # Links that all dangle are no predictions.
        if not found.refusals and not any(stamp_of(path) for each in found.supplied.values() for path in each.kinds):
            contents.absent.append(source)
    return contents


def read_folder(
    folder: Path,
    names: Sequence[str],
    photos: Photos,
    split: str | None,
    alpha: str | None,
    views: ViewNames | None = None,
) -> FolderContents:
    """Find `<obj>.glb` or a pattern's matches, and for scenes a folder of images each. A lone scene needs no name.

    Where there is no 3D file at all, each object may have a folder of the `views`.
    """
    if folder.is_file():
        if len(names) > 1 or not photos:
            raise InputError(f"{folder}: is a file; give the folder that holds one mesh for each object")
        return FolderContents({names[0]: Supplied.mesh(folder)})
    matches = match_predictions(folder, names)
    contents = FolderContents({name: Supplied.mesh(path) for name, path in matches.files.items()})
    for name, paths in matches.duplicates.items():
        both = " and ".join(path.name for path in paths)
        contents.refusals.append(f"{folder}: {both} are both for object {name}; remove one")
    if views and views.tags and not matches.files and not matches.duplicates:
        contents = _read_view_folders(folder, names, views)
    for name, splits in photos.items():
        place = folder / name if (folder / name).is_dir() or len(names) > 1 else folder
        place = fill(folder, name) if is_pattern(folder) else place
        try:
            images = scene_images(place, splits, split, alpha) if place.is_dir() else {}
        except InputError as error:
            contents.refusals.append(str(error))
            continue
        if images and name in contents.supplied:
            del contents.supplied[name]
            contents.refusals.append(f"{folder}: holds both images and a 3D file for {name}; keep them apart")
        elif images:
            contents.supplied[name] = Supplied(images=images)
    strays = list(matches.unmatched)
    if len(names) == len(photos) == len(strays) == 1 and not contents.supplied and not contents.refusals:
        return FolderContents({names[0]: Supplied.mesh(strays[0])})
    root = root_of(folder.expanduser().absolute())
    if strays:
        hinted = [
            str(path.relative_to(root)) + (f" (did you mean {near}?)" if near else "")
            for path, near in matches.unmatched.items()
        ]
        contents.notes.append(f"in {root}, these match no object: {listing(hinted, 20)}")
    if matches.unsupported:
        others = listing([str(path.relative_to(root)) for path in matches.unsupported.values()])
        contents.notes.append(f"in {root}, these are in formats that are not read; convert them to .glb: {others}")
    return contents


def _read_view_folders(source: Path, names: Sequence[str], views: ViewNames) -> FolderContents:
    from forgebench.formats.dataset.view_folders import generated_views, numbered_tags, object_folders

    contents, folders = FolderContents(), object_folders(source)
    numbered = numbered_tags(views.preset) if views.preset else None
    for name in (name for name in names if name in folders):
        try:
            if images := generated_views(folders[name], views.tags, numbered):
                contents.supplied[name] = Supplied(images={tag: str(path) for tag, path in images.items()})
        except InputError as error:
            contents.refusals.append(str(error))
    return contents


def scene_images(
    folder: Path, splits: Mapping[str, list[tuple[str, Path]]], split: str | None, alpha: str | None
) -> dict[str, str]:
    """Photos of every split share their names, so loose images count for one split alone."""
    images: dict[str, Path] = {}
    for name, views in splits.items():
        if (folder / name).is_dir():
            images |= match_rendered(folder / name, views)
        elif name == split:
            images |= match_rendered(folder, views)
    array = next((path for path in images.values() if path.suffix.lower() == ".npy"), None)
    if array and alpha is None:
        from forgebench.formats.image.photos import read_rendered

        # A PNG's alpha is straight by its specification. An array has no such rule.
        if (read_rendered(array)[0][..., 3] < 1).any():
            raise InputError(f"{array}: has an alpha channel; say which kind with --alpha straight|premultiplied")
    return {tag: str(path) for tag, path in images.items()}
