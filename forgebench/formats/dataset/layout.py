"""Finding the objects, GT meshes and views of a dataset in the FORGE3D layout."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from forgebench.errors import InputError
from forgebench.formats.dataset.lists import LIST_SHAPES, read_heldout_index, read_object_list
from forgebench.formats.files import canonical, list_files, read_json
from forgebench.protocols.protocol import INPUT_TAGS, SAVED_TAGS, Protocol

Role: TypeAlias = Literal["input", "saved", "heldout"]

# This file lies in EXP while `forge prepare` is at work, and lists the source folders that it has not finished.
UNFINISHED_MARK = ".unfinished"
_INPUT_TAGS = INPUT_TAGS["4v"]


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
    unindexed: tuple[str, ...]  # objects that a given held-out index does not mention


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
                "renders/<obj>_<tag>.npz"
            )
        self.root = root
        self.photos = _by_stem(root / "inputs", ".png")
        self.cameras = _by_stem(root / "renders", ".npz")
        self.stems = self.photos.keys() | self.cameras.keys()

    def view(self, name: str, tag: str, role: Role, vis: float | None = None) -> ViewFiles:
        stem = f"{name}_{tag}"
        photo = self.photos.get(stem) or self.root / "inputs" / f"{stem}.png"
        return ViewFiles(tag, role, photo, self.cameras.get(stem) or self.root / "renders" / f"{stem}.npz", vis)

    def object_names(self) -> set[str]:
        splits = (stem.rpartition("_") for stem in self.stems)
        return {name for name, _, tag in splits if name and tag in _INPUT_TAGS + SAVED_TAGS}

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

    Each has the four input views; the four saved views if the protocol scores them or any object has one; and the
    held-out views of the index, whose files lie in `heldout_root` (by default, EXP).
    """
    folder = _ViewFolder(exp.expanduser().absolute())
    on_disk = folder.object_names()
    names = _object_names(folder.root, on_disk, objects_file)
    heldout = _ViewFolder(heldout_root.expanduser().absolute()) if heldout_root else folder
    index = read_heldout_index(heldout_index) if heldout_index else {}
    if heldout_root and not heldout_index:
        index = heldout.tags_by_object(on_disk | set(names))
    has_saved = any(f"{name}_{tag}" in folder.stems for name in names for tag in SAVED_TAGS)
    saved_tags = SAVED_TAGS if has_saved or protocol.nv_set == "saved" else ()

    objects = []
    for name, gt in zip(names, _gt_paths(folder.root, gt_pattern, names), strict=True):
        listed = index.get(name, {})
        views = [folder.view(name, tag, "input") for tag in _INPUT_TAGS]
        views += [folder.view(name, tag, "saved", listed.get(tag)) for tag in saved_tags]
        taken = _INPUT_TAGS + saved_tags
        views += [heldout.view(name, tag, "heldout", vis) for tag, vis in listed.items() if tag not in taken]
        objects.append(ObjectFiles(name, gt, tuple(views)))
    if protocol.min_vis > 0:
        _require_visibility(objects, protocol, heldout_index)
    unindexed = tuple(name for name in names if name not in index) if heldout_root or heldout_index else ()
    return DatasetFiles(tuple(objects), unindexed)


def _object_names(exp: Path, on_disk: set[str], objects_file: Path | None) -> list[str]:
    selection = exp / "selection.json"
    if listing := objects_file or (selection if selection.exists() else None):
        names = read_object_list(listing, on_disk)
        if on_disk.isdisjoint(names):
            raise InputError(f"{listing}: names no object that {exp} has (its first is {names[0]!r}); {LIST_SHAPES}")
        return names
    if not on_disk:
        raise InputError(f"{exp}: holds no objects; expected files such as inputs/<obj>_front.png")
    return sorted(on_disk)


def _gt_paths(exp: Path, pattern: str | None, names: list[str]) -> list[Path]:
    """A relative pattern starts at the working folder, or at EXP if nothing lies there."""
    if pattern is None:
        return [_gt_path(exp, "gt/{obj}/canon.glb", name) for name in names]
    if "{obj}" not in pattern:
        raise InputError(f"--gt {pattern}: the pattern needs {{obj}} for the object's name, as in 'gt/{{obj}}.glb'")
    from_here, from_exp = ([_gt_path(start, pattern, name) for name in names] for start in (Path.cwd(), exp))
    return from_exp if not any(map(Path.exists, from_here)) and any(map(Path.exists, from_exp)) else from_here


def _gt_path(start: Path, pattern: str, name: str) -> Path:
    template = str(Path(pattern).expanduser())
    paths = [start / template.replace("{obj}", form) for form in (name, unicodedata.normalize("NFD", name))]
    spellings = [*paths, *(path.with_suffix(path.suffix.upper()) for path in paths)]
    return next((path for path in spellings if path.exists()), paths[0])


def _require_visibility(objects: list[ObjectFiles], protocol: Protocol, heldout_index: Path | None) -> None:
    for files in objects:
        for view in files.views:
            if view.role == "heldout" and view.vis is None:
                raise InputError(
                    f"{heldout_index or view.photo.parent.parent}: gives no vis for {files.name} {view.tag}, and "
                    f"min_vis={protocol.min_vis} selects views by it; pass a --heldout-index that has it, or "
                    "--set min_vis=0"
                )
