"""Matching a folder of images that a method rendered to a scene's views."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.files import canonical, list_files

RENDERED_SUFFIXES = (".png", ".npy")

_BY_INDEX = re.compile(r"[0-9]{5}")


def match_rendered(folder: Path, views: Sequence[tuple[str, Path]]) -> dict[str, Path]:
    """The image for each tag that has one. `views` is the (tag, photo) of every view of one split, in frame order.

    Images are named after the photos (`r_0.png`), after the tags (`test_r_0.png`) or by frame index (`00000.png`).
    Other files, such as `r_0_depth_0001.png`, are ignored. The caller reports the views that got no image.
    """
    folder = folder.expanduser().absolute()
    images = defaultdict(list)
    for path in list_files(folder, RENDERED_SUFFIXES):
        images[canonical(path.stem)].append(path)
    stems = {tag: canonical(photo.stem) for tag, photo in views}
    repeats = Counter(stems.values())
    by_stem = {tag: stem for tag, stem in stems.items() if repeats[stem] == 1}
    by_index = {tag: f"{index:05d}" for index, (tag, _) in enumerate(views)}
    schemes = [by_stem, {tag: tag for tag in stems}, by_index]
    # Numbered images with a number past the last frame were rendered from another list of frames.
    numbered = {stem for stem in images if _BY_INDEX.fullmatch(stem)}
    surplus = numbered - set(by_index.values())
    if surplus and not numbered & set(by_stem.values()):
        raise InputError(
            f"{folder}: holds {images[max(surplus)][0].name}, but the split has {len(views)} frames, so the numbers "
            "are not its frame indices; render this split, or name the images after the photos"
        )
    readings = [
        {tag: stem for tag, stem in scheme.items() if stem in images} for scheme in schemes[: 2 if surplus else 3]
    ]
    chosen = _only_reading(folder, readings)
    for stem in chosen.values():
        if len(images[stem]) > 1:
            raise InputError(f"{' and '.join(map(str, images[stem]))} are two images for one view; remove one")
    return {tag: images[stem][0] for tag, stem in chosen.items()}


def _only_reading(folder: Path, readings: list[dict[str, str]]) -> dict[str, str]:
    """The fullest reading, provided that any other is part of it or accounts for only some of its images."""
    best = max(readings, key=len)
    for other in readings:
        if not other.items() <= best.items() and not set(other.values()) < set(best.values()):
            tag, stem = min(other.items() - best.items())
            raise InputError(
                f"{folder}: is ambiguous: its images can be matched both by name and by frame index ({stem} may be "
                f"view {tag}); keep one set, named after the views, such as {tag}.png"
            )
    return best
