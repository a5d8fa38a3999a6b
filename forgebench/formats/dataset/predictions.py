"""Matching the files in a method's folder to a dataset's objects."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from forgebench.formats.files import canonical, list_files
from forgebench.formats.mesh.read import MESH_SUFFIXES

UNREAD_3D_SUFFIXES = (".fbx", ".usd", ".usdz", ".usdc", ".dae", ".blend", ".3mf", ".drc", ".splat", ".spz")
# A search by spelling compares one name with all the others, so only this many names get one.
_SPELLING_SEARCHES = 20


@dataclass(frozen=True)
class MatchedFiles:
    """Textures, .mtl, .bin, .json and hidden files appear nowhere here."""

    files: dict[str, Path]  # objects with exactly one file
    duplicates: dict[str, tuple[Path, ...]]  # objects with several, such as a.glb and a.obj
    unmatched: dict[Path, str | None]  # meshes named after no object, each with the object that it nearly names
    unsupported: tuple[Path, ...]  # 3D files in formats that are not read, for objects that have no other file


def match_predictions(folder: Path, names: Sequence[str]) -> MatchedFiles:
    """`<obj>.glb` and the like, with a suffix in any case and accents in either Unicode form. Paths are absolute."""
    objects = {canonical(name): name for name in names}
    listing = list_files(folder.expanduser().absolute(), MESH_SUFFIXES + UNREAD_3D_SUFFIXES)
    found: dict[str, list[Path]] = defaultdict(list)
    strays: list[Path] = []
    for path in listing:
        if path.suffix.lower() in MESH_SUFFIXES:
            name = objects.get(canonical(path.stem))
            (strays if name is None else found[name]).append(path)
    near = near_matches([path.stem for path in strays], names)
    others = [path for path in listing if path.suffix.lower() in UNREAD_3D_SUFFIXES]
    return MatchedFiles(
        files={name: found[name][0] for name in names if len(found.get(name, ())) == 1},
        duplicates={name: tuple(paths) for name, paths in found.items() if len(paths) > 1},
        unmatched={path: near.get(path.stem) for path in strays},
        unsupported=tuple(path for path in others if objects.get(canonical(path.stem)) not in found),
    )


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
