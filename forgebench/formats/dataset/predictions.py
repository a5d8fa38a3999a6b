"""Matching the files of a method's folder or pattern to a dataset's objects."""

import difflib
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.dataset.patterns import fill, find_matches, is_pattern, offer, root_of, suggest_patterns
from forgebench.formats.files import canonical, list_files
from forgebench.formats.mesh.kinds import CLOUD_SUFFIXES, SHAPE_SUFFIXES

UNREAD_3D_SUFFIXES = (".fbx", ".usd", ".usdz", ".usdc", ".dae", ".blend", ".3mf", ".drc", ".splat", ".spz")
# A search by spelling compares one name with all the others, so only this many names get one.
_SPELLING_SEARCHES = 20


@dataclass(frozen=True)
class MatchedFiles:
    """Textures, .mtl, .bin, .json and hidden files appear nowhere here."""

    files: dict[str, Path]  # objects with exactly one file
    duplicates: dict[str, tuple[Path, ...]]  # objects with several, such as a.glb and a.obj
    unmatched: dict[Path, str | None]  # meshes named after no object, each with the object that it nearly names
    unsupported: dict[str, Path]  # 3D files in formats that are not read, by the name that has no other file


def named_files(source: Path, suffixes: tuple[str, ...]) -> list[tuple[str, Path]]:
    """List a pattern's or a folder's files that have one of the suffixes, each after the object that it names."""
    if not is_pattern(source):
        return [(canonical(path.stem), path) for path in list_files(source, suffixes)]
    return [
        (name, path) for name, path in find_matches(source) if path.suffix.lower() in suffixes and not path.is_dir()
    ]


def shape_files(source: Path, others: tuple[str, ...] = ()) -> list[tuple[str, Path]]:
    """List the meshes, splats and point clouds, and the files with `others` as suffixes, like `named_files`.

    Where one `a.npy` lies beside `a.glb`, all such arrays are by-products. None may stand in for a missing mesh.
    """
    listing = named_files(source, SHAPE_SUFFIXES + others)
    meshes = {name for name, path in listing if path.suffix.lower() not in CLOUD_SUFFIXES}
    by_products = {path.suffix.lower() for name, path in listing if name in meshes}.intersection(CLOUD_SUFFIXES)
    return [(name, path) for name, path in listing if path.suffix.lower() not in by_products]


def match_predictions(source: Path, names: Sequence[str]) -> MatchedFiles:
    """Match a pattern's files, or a folder's `<obj>.glb` and the like, to the objects. Paths are absolute.

    A suffix may be in any case, and accents in either Unicode form.
    """
    objects = {canonical(name): name for name in names}
    listing = shape_files(source.expanduser().absolute(), UNREAD_3D_SUFFIXES)
    found: dict[str, list[Path]] = defaultdict(list)
    strays: dict[Path, str] = {}
    others: dict[Path, str] = {}
    for word, path in listing:
        if path.suffix.lower() in UNREAD_3D_SUFFIXES:
            others[path] = word
        elif word in objects:
            found[objects[word]].append(path)
        elif path.suffix.lower() != ".npy":  # An array may hold anything, such as a rendered image.
            strays[path] = word
    near = near_matches(strays.values(), names)
    return MatchedFiles(
        files={name: found[name][0] for name in names if len(found.get(name, ())) == 1},
        duplicates={name: tuple(paths) for name, paths in found.items() if len(paths) > 1},
        unmatched={path: near.get(word) for path, word in strays.items()},
        unsupported={objects.get(word, word): path for path, word in others.items() if objects.get(word) not in found},
    )


def in_other_formats(source: Path) -> list[tuple[str, Path]]:
    """List the 3D files that a source passes over for their suffix alone, like `named_files`."""
    if not is_pattern(source):
        return named_files(source, UNREAD_3D_SUFFIXES) if os.access(source, os.R_OK) and source.is_dir() else []
    if source.suffix.lower() not in SHAPE_SUFFIXES:
        return []
    suffixes = [each for each in SHAPE_SUFFIXES + UNREAD_3D_SUFFIXES if each != source.suffix.lower()]
    return [match for suffix in suffixes for match in find_matches(source.with_suffix(suffix))]


def entry_paths(source: Path) -> list[str]:
    """List the paths that decide which predictions a source holds. It is a quick way to see that none came or went.

    For a folder they are its entries. For a pattern they are its matches, and the camera files beside them.
    """
    if is_pattern(source):
        paths = [path for _, path in find_matches(source)]
        cameras = filter(Path.is_file, (path.with_suffix(".cams.json") for path in paths))
        return [str(path) for path in (*paths, *cameras)]
    # Like `list_files`, glob passes over hidden entries. It gives nothing for a folder that is gone.
    return sorted(glob.glob(glob.escape(str(source)) + "/*"))  # noqa: PTH207


def expected_path(source: Path, name: str) -> Path:
    """Say where an object's prediction would be found."""
    return fill(source, name) if is_pattern(source) else source / f"{name}.glb"


def no_prediction_found(source: Path, names: Sequence[str], notes: Sequence[str] = ()) -> InputError:
    """Explain a source that matches no object, and offer the pattern that would. `notes` say what it does hold."""
    if not root_of(source).exists():
        return InputError(f"{root_of(source)}: no such folder; give the one that holds a mesh for each object")
    patterns = suggest_patterns(source, SHAPE_SUFFIXES, names)
    advice = offer(patterns) if patterns else f"expected files such as {expected_path(source, names[0])}"
    return InputError("\n".join([f"{source}: matches none of the objects; {advice}", *([] if patterns else notes)]))


def near_matches(words: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """The name that each word was probably meant to be, where there is one."""
    by_key = {"".join(_pieces(name)): name for name in names}
    near, searches = {}, 0
    for word in words:
        pieces = _pieces(word)
        # Runs of pieces, longest first, find the name inside `mesh_cup_01_final`.
        spans = [(start, size) for size in range(len(pieces), 0, -1) for start in range(len(pieces) - size + 1)]
        keys = [key for start, size in spans if (key := "".join(pieces[start : start + size])) in by_key]
        if not keys and searches < _SPELLING_SEARCHES:
            searches += 1
            keys = difflib.get_close_matches("".join(pieces), by_key, n=1, cutoff=0.7)
        if keys:
            near[word] = by_key[keys[0]]
    return near


def _pieces(name: str) -> list[str]:
    """Runs of letters and of digits, ignoring case, punctuation and leading zeros."""
    return [piece.lstrip("0") or "0" for piece in re.findall(r"\d+|[^\W\d_]+", canonical(name).casefold())]
