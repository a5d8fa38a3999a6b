"""`forge prepare`: make a dataset in the FORGE3D layout from full frames, or from GT meshes alone."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.dataset.predictions import UNREAD_3D_SUFFIXES
from forgebench.formats.files import canonical, list_files, naming
from forgebench.formats.mesh.read import MESH_SUFFIXES
from forgebench.registry.catalog import listing
from forgebench.workflows.prepare.frames import crop_frames
from forgebench.workflows.prepare.output import Output
from forgebench.workflows.prepare.renders import render_object


@dataclass
class Prepared:
    protocol: str
    exp: Path
    add_flags: list[str]  # what `forge add dataset NAME` needs to register it
    objects: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # name → cause


def prepare(
    source: Path,
    out: Path,
    device: str = "cpu",
    *,
    res: int | None = None,
    up: str | None = None,
    front: str | None = None,
    force: bool = False,
    say: Callable[[str], None] = lambda note: None,
) -> Prepared:
    """`source` holds a mesh file an object (`res` and `up` apply), or a folder of frames an object (`front` applies).

    An object that cannot be prepared is skipped, and loses no other. Only `force` replaces an existing file.
    """
    sources, from_frames = _find_objects(source)
    if from_frames and (res or up):
        raise InputError(f"{source}: holds frames, and --res and --up apply only to a folder of meshes; leave them out")
    if not from_frames and front:
        raise InputError(f"{source}: holds meshes, and --front applies only to folders of frames; leave it out")
    if up not in (None, "y", "z"):
        raise InputError(f"--up {up}: expected y or z")
    build = partial(crop_frames, front=front) if from_frames else partial(render_object, res=res or 768, up=up or "z")
    if passed_over := _passed_over(source, sources):
        say(
            f"note: in {source}, these are left out: {listing(passed_over)}; an object is a file in one of "
            f"{', '.join(MESH_SUFFIXES)}, or a folder with frames/ and cameras/"
        )
    output = Output(out, from_frames, source, force)
    prepared = Prepared(output.protocol, out / "exp", output.add_flags)
    try:
        for count, (name, paths) in enumerate(sources.items(), 1):
            try:
                if not name or not name.isprintable() or "\\" in name:
                    raise InputError(f"{name!r} cannot be an object's name; rename {paths[0]}")
                if len(paths) > 1:
                    raise InputError(f"{' and '.join(map(str, paths))} are one object; remove or rename one")
                output.add(name, build(name, paths[0], device))
            except InputError as error:
                prepared.skipped[name] = str(error)
                say(f"[{count}/{len(sources)}] {name}: skipped")
            else:
                prepared.objects.append(name)
                say(f"[{count}/{len(sources)}] {name}")
    finally:
        output.write_lists()
    output.finish()
    return prepared


def _find_objects(source: Path) -> tuple[dict[str, list[Path]], bool]:
    """Each name's file or folder, and whether they are folders of frames."""
    meshes = list_files(source, MESH_SUFFIXES)
    with naming(source):
        # Any of the three marks an object, so that one that lacks the others is reported and not passed over.
        folders = [
            path
            for path in sorted(source.iterdir())
            if not path.name.startswith(".") and any((path / part).is_dir() for part in ("frames", "masks", "cameras"))
        ]
    if meshes and folders:
        raise InputError(
            f"{source}: holds both meshes ({meshes[0].name}) and folders of frames ({folders[0].name}); "
            "give a folder of one kind, with each object's GT mesh inside its own folder"
        )
    if not meshes and not folders:
        raise InputError(
            f"{source}: holds no objects; expected <obj>.glb files, or <obj>/ folders that each hold a GT mesh, "
            "frames/, masks/ and cameras/"
        )
    sources = defaultdict(list)
    for path in meshes or folders:
        sources[_object_name(path)].append(path)
    return sources, bool(folders)


def _object_name(path: Path) -> str:
    return canonical(path.name if path.is_dir() else path.stem).strip()


def _passed_over(source: Path, names: Collection[str]) -> list[str]:
    """3D files that look like further objects, but are in a format that is not read or in a folder of their own."""
    paths = [path for path in list_files(source, UNREAD_3D_SUFFIXES) if _object_name(path) not in names]
    for folder in sorted(source.glob("[!.]*/")):
        if _object_name(folder) not in names:
            with suppress(InputError):  # such as lost+found
                paths += list_files(folder, MESH_SUFFIXES + UNREAD_3D_SUFFIXES)[:1]
    return [str(path.relative_to(source)) for path in paths]
