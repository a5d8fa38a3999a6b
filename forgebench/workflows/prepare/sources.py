"""Finding the objects that `forge prepare` is given: mesh files, or folders of frames."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.dataset.gt_meshes import passed_over
from forgebench.formats.dataset.patterns import NAME, find_matches, is_pattern, offer, suggest_patterns
from forgebench.formats.dataset.predictions import UNREAD_3D_SUFFIXES, named_files
from forgebench.formats.files import canonical, list_files
from forgebench.formats.mesh.read import MESH_SUFFIXES

# Any of these marks an object, so that one that lacks the others is reported and not passed over.
_FRAME_FOLDERS = ("frames", "masks", "cameras")


def find_objects(source: Path) -> tuple[dict[str, list[Path]], bool]:
    """Give each name's file or folder, and whether they are folders of frames."""
    meshes = named_files(source, MESH_SUFFIXES)
    candidates = find_matches(source if is_pattern(source) else source / NAME)
    folders = [(name, path) for name, path in candidates if any((path / part).is_dir() for part in _FRAME_FOLDERS)]
    if meshes and folders:
        raise InputError(
            f"{source}: holds both meshes ({meshes[0][1].name}) and folders of frames ({folders[0][1].name}); "
            "give a folder of one kind, with each object's GT mesh inside its own folder"
        )
    if not meshes and not folders:
        expected = "expected <obj>.glb files, or <obj>/ folders that each hold a GT mesh, frames/, masks/ and cameras/"
        patterns = suggest_patterns(source, MESH_SUFFIXES)
        raise InputError(f"{source}: holds no objects; {offer(patterns) if patterns else expected}")
    sources = defaultdict(list)
    for name, path in meshes or folders:
        sources[name.strip()].append(path)
    return sources, bool(folders)


def left_out(source: Path, found: Mapping[str, list[Path]]) -> list[str]:
    """List what looks like further objects: in a format that is not read, or in a folder that gives no mesh."""
    if is_pattern(source):
        return [name for name in passed_over(source, found) if name.strip() not in found]
    paths = [path for name, path in named_files(source, UNREAD_3D_SUFFIXES) if name.strip() not in found]
    for folder in sorted(source.glob("[!.]*/")):
        if canonical(folder.name).strip() not in found:
            with suppress(InputError):  # such as lost+found
                paths += list_files(folder, MESH_SUFFIXES + UNREAD_3D_SUFFIXES)[:1]
    return [str(path.relative_to(source)) for path in paths]
