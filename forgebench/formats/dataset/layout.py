"""Finding the objects, GT meshes and views of a dataset in the FORGE3D layout, or of GT meshes alone."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from forgebench.errors import InputError
from forgebench.formats.dataset.gt_meshes import find_gts, gt_paths, no_gt_found, passed_over
from forgebench.formats.dataset.lists import LIST_SHAPES, read_heldout_index, read_object_list
from forgebench.formats.dataset.patterns import NAME, fill, is_pattern
from forgebench.formats.files import canonical, list_files, read_json
from forgebench.protocols.protocol import Protocol

Role: TypeAlias = Literal["input", "saved", "heldout"]

# This file lies in EXP while `forge prepare` is at work, and lists the source folders that it has not finished.
UNFINISHED_MARK = ".unfinished"
_OWN_GTS = "gt/{obj}/canon.glb"


@dataclass(frozen=True)
class ViewFiles:
    """Where an expected view's files are, or should be."""

    tag: str
    role: Role
    photo: Path
    camera: Path
    vis: float | None = None  # from the held-out index


@dataclass(frozen=True)
class ObjectFiles:
    name: str
    gt: Path
    views: tuple[ViewFiles, ...]


@dataclass(frozen=True)
class DatasetFiles:
    """Every expected object and view, whether or not its files exist. Paths are absolute, and names are in NFC."""

    objects: tuple[ObjectFiles, ...]
    gt: Path  # the pattern or the folder
    unindexed: tuple[str, ...] = ()  # objects that a given held-out index does not mention
    passed_over: tuple[str, ...] = ()  # folders and files among the GT's that give no mesh
    of_views: bool = False  # Each object's `gt` is a folder of its views.


class _ViewFolder:
    """One listing of a root's inputs/ and renders/, so that no file needs a look-up of its own."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"{root}: no such folder")
        if (mark := root / UNFINISHED_MARK).exists():
            raise InputError(
                f"{root}: `forge prepare` has not finished with {' and '.join(read_json(mark))}; repeat that command, "
                f"or delete {mark} to accept the objects made so far"
            )
        if absent := [name for name in ("inputs", "renders") if not (root / name).is_dir()]:
            raise InputError(
                f"{root}: has no {absent[0]}/ folder; give the folder that holds inputs/<obj>_<tag>.png and "
                "renders/<obj>_<tag>.npz, or for GT meshes with no photos, --gt in place of --exp"
            )
        self.root = root
        self.photos = _by_stem(root / "inputs", ".png")
        self.cameras = _by_stem(root / "renders", ".npz")
        self.stems = self.photos.keys() | self.cameras.keys()

    def view(self, name: str, tag: str, role: Role, vis: float | None = None) -> ViewFiles:
        stem = f"{name}_{tag}"
        photo = self.photos.get(stem) or self.root / "inputs" / f"{stem}.png"
        return ViewFiles(tag, role, photo, self.cameras.get(stem) or self.root / "renders" / f"{stem}.npz", vis)

    def object_names(self, tags: Collection[str]) -> set[str]:
        """Take the longest tag off each file's name, so that `cup_front_left` is not view `left` of `cup_front`."""
        endings = sorted((f"_{tag}" for tag in tags), key=len, reverse=True)
        names = (next((stem[: -len(end)] for end in endings if stem.endswith(end)), "") for stem in self.stems)
        return set(filter(None, names))

    def tags_by_object(self, names: Collection[str]) -> dict[str, dict[str, float | None]]:
        """Each file goes to the longest name that begins it, so `cup_1_cam0` is not view `1_cam0` of `cup`."""
        tags: dict[str, dict[str, float | None]] = defaultdict(dict)
        for stem in sorted(self.stems):
            name = stem.rpartition("_")[0]
            while name and name not in names:
                name = name.rpartition("_")[0]
            tags[name][stem[len(name) + 1 :]] = None
        return tags


def _by_stem(folder: Path, suffix: str) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in list_files(folder, (suffix,)):
        if (first := files.setdefault(canonical(path.stem), path)) is not path:
            raise InputError(f"{first} and {path.name} are two files for one view; remove one")
    return files


def find_dataset(
    exp: Path,
    protocol: Protocol,
    gt_pattern: str | None = None,
    objects_file: Path | None = None,
    heldout_root: Path | None = None,
    heldout_index: Path | None = None,
) -> DatasetFiles:
    """Objects come from `objects_file`, else EXP/selection.json, else the file names in EXP.

    Each has the protocol's input views; its saved views if the protocol scores them or any object has one; and the
    held-out views of the index, whose files lie in `heldout_root` (by default, EXP).
    """
    folder = _ViewFolder(exp.expanduser().absolute())
    input_tags, saved = protocol.preset.input_tags, protocol.preset.photos.saved
    # A protocol of geometry names no photo, so only the GTs show which objects there are.
    tags = input_tags + saved
    on_disk = folder.object_names(tags) if tags else set(find_gts(folder.root / _OWN_GTS))
    names = _object_names(folder.root, on_disk, objects_file, (*tags, "<tag>")[0])
    heldout = _ViewFolder(heldout_root.expanduser().absolute()) if heldout_root else folder
    index = read_heldout_index(heldout_index) if heldout_index else {}
    if heldout_root and not heldout_index:
        index = heldout.tags_by_object(on_disk | set(names))
    has_saved = any(f"{name}_{tag}" in folder.stems for name in names for tag in saved)
    saved_tags = saved if has_saved or protocol.nv_set == "saved" else ()

    objects = []
    gts = _locate_gts(folder.root, gt_pattern, names)
    for name, gt in gt_paths(gts, names).items():
        listed = index.get(name, {})
        views = [folder.view(name, tag, "input") for tag in input_tags]
        views += [folder.view(name, tag, "saved", listed.get(tag)) for tag in saved_tags]
        taken = input_tags + saved_tags
        views += [heldout.view(name, tag, "heldout", vis) for tag, vis in listed.items() if tag not in taken]
        objects.append(ObjectFiles(name, gt, tuple(views)))
    if protocol.min_vis > 0:
        _require_visibility(objects, protocol, heldout_index)
    unindexed = tuple(name for name in names if name not in index) if heldout_root or heldout_index else ()
    return DatasetFiles(tuple(objects), gts, unindexed)


def find_gt_dataset(gt_pattern: str, objects_file: Path | None = None) -> DatasetFiles:
    """Find a dataset with no photos. Its objects come from `objects_file`, else from the meshes that are there."""
    gts = Path(gt_pattern).expanduser().absolute()
    if not (found := find_gts(gts)):
        return _find_view_dataset(gts, objects_file)
    paths = gt_paths(gts, read_object_list(objects_file, found)) if objects_file else found
    objects = tuple(ObjectFiles(name, path, ()) for name, path in paths.items())
    return DatasetFiles(objects, gts, passed_over=() if objects_file else tuple(passed_over(gts, found)))


def _find_view_dataset(gts: Path, objects_file: Path | None) -> DatasetFiles:
    from forgebench.formats.dataset.view_folders import numbered_folders, object_folders

    if not (found := numbered_folders(gts)):
        raise no_gt_found(gts)
    names = read_object_list(objects_file, found) if objects_file else list(found)
    pattern = gts if is_pattern(gts) else gts / NAME
    objects = tuple(ObjectFiles(name, fill(pattern, name), ()) for name in names)
    others = () if objects_file else tuple(sorted(object_folders(gts).keys() - found.keys()))
    return DatasetFiles(objects, gts, passed_over=others, of_views=True)


def _object_names(exp: Path, on_disk: set[str], objects_file: Path | None, example_tag: str) -> list[str]:
    selection = exp / "selection.json"
    if listing := objects_file or (selection if selection.exists() else None):
        names = read_object_list(listing, on_disk)
        if on_disk.isdisjoint(names):
            raise InputError(f"{listing}: names no object that {exp} has (its first is {names[0]!r}); {LIST_SHAPES}")
        return names
    if not on_disk:
        raise InputError(f"{exp}: holds no objects; expected files such as inputs/<obj>_{example_tag}.png")
    return sorted(on_disk)


def _locate_gts(exp: Path, pattern: str | None, names: list[str]) -> Path:
    """Start a relative pattern or folder at the working folder, or at EXP if nothing lies there."""
    if pattern is None:
        return exp / _OWN_GTS
    places = [start / Path(pattern).expanduser() for start in (Path.cwd(), exp)]
    usable = [place for place in places if is_pattern(place) or place.is_dir()]
    return next((place for place in usable if any(map(Path.exists, gt_paths(place, names).values()))), places[0])


def _require_visibility(objects: list[ObjectFiles], protocol: Protocol, heldout_index: Path | None) -> None:
    for files in objects:
        for view in files.views:
            if view.role == "heldout" and view.vis is None:
                raise InputError(
                    f"{heldout_index or view.photo.parent.parent}: gives no vis for {files.name} {view.tag}, and "
                    f"min_vis={protocol.min_vis} selects views by it; pass a --heldout-index that has it, or "
                    "--set min_vis=0"
                )
