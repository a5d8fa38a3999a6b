"""Finding a dataset's GT meshes, from a pattern such as `gso/{obj}/model.obj` or from a folder."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.dataset.patterns import NAME, fill, find_matches, is_pattern, offer, root_of, suggest_patterns
from forgebench.formats.dataset.predictions import UNREAD_3D_SUFFIXES, named_files, shape_files
from forgebench.formats.mesh.kinds import SHAPE_SUFFIXES


def gt_paths(gt: Path, names: Iterable[str]) -> dict[str, Path]:
    """Say where each object's GT is, or should be."""
    if is_pattern(gt):
        return {name: fill(gt, name) for name in names}
    found = find_gts(gt)
    return {name: found.get(name) or gt / f"{name}.glb" for name in names}


def find_gts(gt: Path) -> dict[str, Path]:
    """Name each mesh or point cloud that fits the pattern, or that lies in the folder."""
    if not is_pattern(gt) and not gt.is_dir():
        raise InputError(f"--gt {gt}: is no folder, and a pattern needs {NAME} for the name, as in 'gt/{NAME}.glb'")
    paths = defaultdict(list)
    for name, path in sorted(shape_files(gt)):
        paths[name].append(path)
    for name, (first, *others) in paths.items():
        if others:
            raise InputError(
                f"{first} and {others[0].name} are both the GT of {name}; choose one kind with a pattern, such as "
                f"--gt '{first.with_name(NAME + first.suffix)}'"
            )
    return {name: first for name, (first, *_) in paths.items()}


def passed_over(gt: Path, found: Mapping[str, object]) -> list[str]:
    """List the folders and files that look like further objects, but give no mesh."""
    if not is_pattern(gt):
        others = [name for name, _ in named_files(gt, UNREAD_3D_SUFFIXES)]
    elif folders := [folder for folder in gt.parents if is_pattern(folder)]:
        others = [name for name, path in find_matches(folders[-1]) if path.is_dir()]
    else:
        others = []
    return sorted(set(others) - found.keys())


def no_gt_found(gt: Path, names: Collection[str] | None = None) -> InputError:
    if not root_of(gt).is_dir():
        return InputError(f"--gt {gt}: there is no folder {root_of(gt)}")
    if patterns := suggest_patterns(gt, SHAPE_SUFFIXES, names):
        return InputError(f"--gt {gt}: no GT mesh found; {offer(patterns)}")
    expected = f"one at {gt_paths(gt, names)[min(names)]}" if names else f"files in one of {', '.join(SHAPE_SUFFIXES)}"
    return InputError(f"--gt {gt}: no GT mesh found; expected {expected}")
