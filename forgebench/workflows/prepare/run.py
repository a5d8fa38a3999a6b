"""`forge prepare`: make a dataset in the FORGE3D layout from full frames, or from GT meshes alone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.mesh.read import MESH_SUFFIXES
from forgebench.registry.wording import listing
from forgebench.workflows.prepare.frames import crop_frames
from forgebench.workflows.prepare.gt import read_turns
from forgebench.workflows.prepare.output import Output
from forgebench.workflows.prepare.renders import render_object
from forgebench.workflows.prepare.sources import find_objects, left_out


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
    turns: Path | None = None,
    front: str | None = None,
    force: bool = False,
    say: Callable[[str], None] = lambda note: None,
) -> Prepared:
    """`source` holds a mesh file an object (`res`, `up` and `turns` apply), or a folder of frames (`front` applies).

    It is a folder or an `{obj}` pattern. An object that cannot be prepared is skipped, and loses no other.
    Only `force` replaces an existing file.
    """
    sources, from_frames = find_objects(source)
    if from_frames and (res or up or turns):
        raise InputError(f"{source}: holds frames, and --res, --up and --turns apply only to meshes; leave them out")
    if not from_frames and front:
        raise InputError(f"{source}: holds meshes, and --front applies only to folders of frames; leave it out")
    if up not in (None, "y", "z"):
        raise InputError(f"--up {up}: expected y or z")
    render = partial(render_object, res=res or 768, up=up or "z", turns=read_turns(turns, sources) if turns else {})
    build = partial(crop_frames, front=front) if from_frames else render
    if passed_over := left_out(source, sources):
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
