"""Finding a dataset's GT meshes, from a pattern such as `gso/{obj}/model.obj` or from a folder."""

import glob
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.dataset.predictions import UNREAD_3D_SUFFIXES
from forgebench.formats.files import canonical, list_files
from forgebench.formats.mesh.read import MESH_SUFFIXES

_NAME = "{obj}"


def is_pattern(gt: Path) -> bool:
    return _NAME in str(gt)


def gt_paths(gt: Path, names: Iterable[str]) -> dict[str, Path]:
    """Say where each object's GT is, or should be."""
    if is_pattern(gt):
        return {name: _fill(gt, name) for name in names}
    found = find_gts(gt)
    return {name: found.get(name) or gt / f"{name}.glb" for name in names}


def find_gts(gt: Path) -> dict[str, Path]:
    """Name each mesh that fits the pattern, or that lies in the folder."""
    if is_pattern(gt):
        suffix = "".join(f"[{letter}{letter.upper()}]" for letter in gt.suffix) if gt.suffix in MESH_SUFFIXES else ""
        template = str(gt).removesuffix(gt.suffix if suffix else "")
        matches = [(name, path) for name, path in _matches(template, suffix) if not path.is_dir()]
    elif gt.is_dir():
        matches = [(canonical(path.stem), path) for path in list_files(gt, MESH_SUFFIXES)]
    else:
        raise InputError(f"--gt {gt}: is no folder, and a pattern needs {_NAME} for the name, as in 'gt/{_NAME}.glb'")
    paths = defaultdict(list)
    for name, path in sorted(matches):
        paths[name].append(path)
    for name, (first, *others) in paths.items():
        if others:
            raise InputError(
                f"{first} and {others[0].name} are both the GT of {name}; choose one kind with a pattern, such as "
                f"--gt '{first.with_name(_NAME + first.suffix)}'"
            )
    return {name: first for name, (first, *_) in paths.items()}


def passed_over(gt: Path, found: Mapping[str, Path]) -> list[str]:
    """List the folders and files that look like further objects, but give no mesh."""
    if not is_pattern(gt):
        others = [canonical(path.stem) for path in list_files(gt, UNREAD_3D_SUFFIXES)]
    elif folders := [folder for folder in gt.parents if is_pattern(folder)]:
        others = [name for name, path in _matches(str(folders[-1])) if path.is_dir()]
    else:
        others = []
    return sorted(set(others) - found.keys())


def no_gt_found(gt: Path) -> InputError:
    nested = () if is_pattern(gt) else (path for depth in (1, 2, 3) for path in gt.glob("[!.]*/" * depth + "[!.]*"))
    example = next((path for path in nested if path.suffix.lower() in MESH_SUFFIXES), None)
    if example is None:
        return InputError(f"--gt {gt}: no mesh is there; expected files in one of {', '.join(MESH_SUFFIXES)}")
    name, *rest = example.relative_to(gt).parts
    pattern = Path(gt, _NAME, *(_NAME + example.suffix if part == name + example.suffix else part for part in rest))
    return InputError(f"--gt {gt}: its meshes lie in subfolders; give a pattern, such as --gt '{pattern}'")


def _matches(template: str, suffix: str = "") -> list[tuple[str, Path]]:
    """Find the paths that have the same name at each `{obj}`. `suffix` is an expression for glob and for re."""
    first, *rest = template.split(_NAME)
    expression = re.compile(re.escape(first) + "(?P<name>[^/]+)" + "(?P=name)".join(map(re.escape, rest)) + suffix)
    # Path.glob would match hidden files, such as macOS's `._a.glb`.
    paths = glob.glob("*".join(map(glob.escape, [first, *rest])) + suffix)  # noqa: PTH207
    return [(canonical(match["name"]), Path(path)) for path in paths if (match := expression.fullmatch(path))]


def _fill(pattern: Path, name: str) -> Path:
    paths = [Path(str(pattern).replace(_NAME, form)) for form in (name, unicodedata.normalize("NFD", name))]
    spellings = [*paths, *(path.with_suffix(path.suffix.upper()) for path in paths)]
    return next((path for path in spellings if path.exists()), paths[0])
