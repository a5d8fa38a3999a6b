"""Paths in which `{obj}` stands for an object's name, such as `outputs/{obj}/mesh.obj`.

Every other character stands for itself. A *source* is such a pattern, or a plain folder.
"""

import glob
import os
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import combinations, islice
from pathlib import Path

from forgebench.formats.files import PathLike, canonical

NAME = "{obj}"

# The search for a better pattern must end soon, even if it is started in a home folder.
_SEARCH_DEPTH, _SEARCH_FOLDERS, _SEARCH_FILES = 6, 3000, 3000
_MOST_SUGGESTIONS = 3


def is_pattern(source: PathLike) -> bool:
    return NAME in str(source)


def root_of(source: PathLike) -> Path:
    """Give the folder that holds all that the source can match. A plain folder is its own root."""
    return next(path for path in (Path(source), *Path(source).parents) if not is_pattern(path))


def fill(pattern: Path, name: str) -> Path:
    """Say where an object's file is, or should be."""
    paths = [Path(str(pattern).replace(NAME, form)) for form in (name, unicodedata.normalize("NFD", name))]
    spellings = [*paths, *(path.with_suffix(path.suffix.upper()) for path in paths)]
    return next((path for path in spellings if path.exists()), paths[0])


def find_matches(pattern: Path) -> list[tuple[str, Path]]:
    """List the files and folders that fit, each after the name that it has at every `{obj}`. Names are in NFC."""
    parts, suffix = _split(str(pattern))
    # Path.glob would match hidden files, such as macOS's `._a.glb`.
    paths = glob.glob("*".join(map(glob.escape, parts)) + suffix)  # noqa: PTH207
    matches = filter(None, map(_expression(str(pattern)).fullmatch, paths))
    return sorted((canonical(match["name"]), Path(match[0])) for match in matches)


def lies_in(path: PathLike, source: PathLike) -> bool:
    """Say whether a path is below a folder, or is a pattern's match or below one. No file is looked at."""
    if not is_pattern(source):
        return Path(path).is_relative_to(source)
    return any(_expression(str(source)).fullmatch(str(each)) for each in (Path(path), *Path(path).parents))


def suggest_patterns(source: Path, suffixes: tuple[str, ...], names: Collection[str] | None = None) -> list[Path]:
    """Find the patterns below a source's root that match the most of `names`, or with none the most objects."""
    root, known = root_of(source), None if names is None else set(map(canonical, names))
    objects: dict[str, set[str]] = defaultdict(set)
    for file in islice(files_below(root, suffixes), _SEARCH_FILES):
        relative = canonical(str(file.relative_to(root)))
        stem, suffix = relative.removesuffix(file.suffix), file.suffix.lower()
        for name in stem.split(os.sep) if known is None else _names_in(stem, known):  # noqa: PTH206
            # A name such as `0` may recur by chance, as in `0/0/mesh.glb`, so its first place alone is tried too.
            for count in (0, 1):
                objects[re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", NAME, stem, count=count) + suffix].add(name)
    most = max(map(len, objects.values()), default=0)
    best = sorted((text for text in objects if len(objects[text]) == most), key=lambda text: (text.find(NAME), text))
    return [root / text for text in best if root / text != source][:_MOST_SUGGESTIONS]


def offer(patterns: list[Path]) -> str:
    """Word suggested patterns, quoted so that they can be pasted into a shell."""
    return "try " + " or ".join(shlex.quote(str(pattern)) for pattern in patterns)


def _split(pattern: str) -> tuple[list[str], str]:
    """Give the text around each `{obj}`, and an expression, for glob and for re, of the suffix in either case."""
    suffix = match[0] if (match := re.search(r"\.[A-Za-z]+$", pattern)) else ""
    either_case = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in suffix)
    return pattern.removesuffix(suffix).split(NAME), either_case


@lru_cache(maxsize=256)
def _expression(pattern: str) -> re.Pattern[str]:
    (first, *rest), suffix = _split(pattern)
    return re.compile(re.escape(first) + "(?P<name>[^/]+)" + "(?P=name)".join(map(re.escape, rest)) + suffix)


def files_below(root: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Walk a limited number of folders, for the files that have one of the suffixes."""
    for folder, subfolders, files in islice(os.walk(root, followlinks=True), _SEARCH_FOLDERS):
        is_deepest = len(Path(folder).relative_to(root).parts) == _SEARCH_DEPTH
        subfolders[:] = [] if is_deepest else sorted(name for name in subfolders if not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(files) if name[0] != "." and name.lower().endswith(suffixes))


def _names_in(text: str, names: set[str]) -> set[str]:
    """Find the names that stand in the text with no letter or digit on either side."""
    gaps = [-1, *(match.start() for match in re.finditer(r"[\W_]", text)), len(text)]
    return names.intersection(text[before + 1 : after] for before, after in combinations(gaps, 2))
