"""Folders that hold one object's views, as multi-view diffusion models and their benchmarks save them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.dataset.patterns import NAME, find_matches, is_pattern
from forgebench.formats.dataset.rig import rig_views
from forgebench.formats.files import canonical, list_files
from forgebench.formats.image.photos import photo_size
from forgebench.formats.mesh.read import MESH_SUFFIXES
from forgebench.jobs import Camera, Source, View
from forgebench.protocols.preset import Preset

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


def numbered_tags(preset: Preset) -> dict[int, str]:
    """Say which of the rig's cameras an image such as `003.png` shows."""
    return dict(enumerate(preset.rig.tags)) if preset.view_folders.from_rig else {}


def object_folders(source: Path) -> dict[str, Path]:
    """Name the folders that fit a pattern, or that lie in a folder. Images beside a mesh are not views."""
    source = source.expanduser().absolute()
    matches = find_matches(source if is_pattern(source) else source / NAME)
    return {name: path for name, path in matches if path.is_dir() and not list_files(path, MESH_SUFFIXES)}


def numbered_folders(source: Path) -> dict[str, Path]:
    """Keep those of the `object_folders` that hold numbered images."""
    folders = object_folders(source)
    return {name: path for name, path in folders.items() if any(isinstance(key, int) for key in _by_name(path))}


def reference_views(folder: Path, preset: Preset) -> list[View]:
    """Make a view of each of a GT's images. They have the rig's cameras only if there is one image for each.

    Where some images are numbered, the others, such as `000-depth.png`, are not views.
    """
    images = _by_name(folder)
    numbers = sorted(name for name in images if isinstance(name, int))
    if span := preset.view_folders.numbers:
        numbers = [number for number in numbers if span[0] <= number <= span[1]]
        if not numbers:
            raise InputError(f"{folder}: has none of the views {span[0]:03d}.png to {span[1]:03d}.png")
    if not images:
        raise InputError(f"{folder}: holds no image; expected files such as 000.png")
    names: list[str | int] = [*numbers] or sorted(images, key=str)
    paths = [_only(images[name]) for name in names]
    cameras = _rig_cameras(names, paths[0], preset)
    return [View(_tag(name), cameras.get(name), Source(str(path))) for name, path in zip(names, paths, strict=True)]


def lacking_views(views: Iterable[View], preset: Preset) -> list[str]:
    """List the tags that the protocol's numbers call for, and that a GT's folder lacks."""
    first, last = preset.view_folders.numbers or (0, -1)
    present = {view.tag for view in views}
    return [tag for tag in map(_tag, range(first, last + 1)) if tag not in present]


def _rig_cameras(names: Sequence[str | int], image: Path, preset: Preset) -> dict[str | int, Camera | None]:
    rig = rig_views(preset.rig) if preset.view_folders.from_rig else ()
    cameras: dict[str | int, Camera | None] = {
        number if isinstance(names[0], int) else view.tag: view.camera for number, view in enumerate(rig)
    }
    if cameras.keys() != set(names) or not (camera := rig[0].camera):
        return {}
    height, width = photo_size(image)
    return cameras if height * camera.frame[1] == width * camera.frame[0] else {}


def generated_views(folder: Path, tags: Collection[str], numbered: Mapping[int, str] | None = None) -> dict[str, Path]:
    """Find a method's image for each tag that has one. The caller reports the views that got no image.

    An image is named after its view (`top.png`, or `cup_top.png` in `cup/`), or has a number that is in `numbered`.
    """
    images = _by_name(folder)
    found = {tag: [*images.get(_name(tag), ()), *images.get(f"{canonical(folder.name)}_{tag}", ())] for tag in tags}
    numbered = {number: tag for number, tag in (numbered or {}).items() if tag in found}
    last = max((name for name in images if isinstance(name, int)), default=0)
    if numbered and last > max(numbered):
        raise InputError(
            f"{folder}: holds {images[last][0].name}, but the protocol's cameras are numbered 0 to {max(numbered)}; "
            "choose the protocol whose cameras these views have, or name the images after its views"
        )
    for number, tag in numbered.items():
        found[tag] += images.get(number, ()) if _name(tag) != number else ()
    return {tag: _only(paths) for tag, paths in found.items() if paths}


def _by_name(folder: Path) -> dict[str | int, list[Path]]:
    images = defaultdict(list)
    for path in list_files(folder.expanduser().absolute(), PHOTO_SUFFIXES):
        images[_name(path.stem)].append(path)
    return images


def _name(stem: str) -> str | int:
    """`7`, `007` and `00007` are one view."""
    return int(stem) if stem.isascii() and stem.isdigit() else canonical(stem)


def _only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise InputError(f"{' and '.join(map(str, paths))} are two images for one view; remove one")
    return paths[0]


def _tag(name: str | int) -> str:
    return f"{name:03d}" if isinstance(name, int) else name
