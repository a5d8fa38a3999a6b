"""Bringing in the meshes of a program that picks its own output paths."""

import glob
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.dataset.patterns import NAME, is_pattern
from forgebench.formats.mesh.read import MESH_SUFFIXES
from forgebench.formats.mesh.side_files import SideFiles


def collect(pattern: str, scratch: Path, names: Iterable[str], out: Path, store: Path) -> dict[str, str]:
    """Move what `pattern` matches in `scratch` to `out`. Return a cause for each object without exactly one mesh.

    Without `{obj}`, the pattern names folders whose files are called after the objects already.
    """
    if not is_pattern(pattern):
        for file in scratch.glob(f"{pattern}/*"):
            shutil.move(file, out / file.name)
        return {}
    causes = {}
    for name in names:
        matches = sorted(scratch.glob(pattern.replace(NAME, glob.escape(name))))
        meshes = [path for path in matches if path.suffix.lower() in MESH_SUFFIXES and path.is_file()]
        if len(meshes) == 1:
            _take(meshes[0], scratch, out / f"{name}{meshes[0].suffix.lower()}", store)
        else:
            found = " and ".join(str(mesh.relative_to(scratch)) for mesh in meshes) or "no mesh"
            causes[name] = f"`collect` ({pattern}) matches {found}"
    return causes


def _take(mesh: Path, scratch: Path, target: Path, store: Path) -> None:
    """A mesh with side files stays with them, in `store`, and is linked: every object's may be `material.mtl`."""
    if (cameras := mesh.with_suffix(".cams.json")).is_file():
        shutil.copy2(cameras, target.with_suffix(".cams.json"))
    side_files = []
    with suppress(InputError), mesh.open("rb") as stream:  # A damaged mesh is rejected later, with its cause.
        side_files = [Path(os.path.normpath(path)) for path in SideFiles(mesh).listed(stream)]
    if not side_files:
        shutil.copy2(mesh, target)
        return
    for file in (path for path in (mesh, *side_files) if path.is_relative_to(scratch)):
        kept = store / file.relative_to(scratch)
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, kept)
    target.unlink(missing_ok=True)
    target.symlink_to(os.path.relpath(store / mesh.relative_to(scratch), target.parent))
