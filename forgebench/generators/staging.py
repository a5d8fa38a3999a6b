"""The dataset that a generator is shown: copies of what belongs to a launch's objects and a setting's input views."""

import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from forgebench.errors import InputError
from forgebench.formats.dataset.lists import read_object_list
from forgebench.formats.dataset.predictions import UNREAD_3D_SUFFIXES
from forgebench.formats.files import canonical, read_json
from forgebench.formats.mesh.read import MESH_SUFFIXES
from forgebench.generators.command import Workspace

_VIEW_FILES = {"inputs": ".png", "renders": ".npz"}
_POINTMAPS = re.compile(r"(point_?|p)maps?", re.IGNORECASE)
_HELD_OUT = re.compile(r"(?<![a-z])(held_?out|novel)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Withheld:
    """What the registry knows that a generator must not see."""

    tags: Set[str]  # of every view that is not one of the setting's inputs
    files: Collection[str]  # the GT meshes, and those views' photos and cameras


class InputFolder:
    """An EXP folder's files by object. Whatever is not known to belong to an input view is withheld."""

    def __init__(
        self, exp: Path, tags: Sequence[str], names: Set[str], withheld: Withheld, extra_inputs: Sequence[str] = ()
    ) -> None:
        self.exp, self.tags, self.names = exp, tags, names
        self._files: dict[str | None, dict[str, Path]] = defaultdict(dict)  # object, if any → path within EXP → file
        self._other_tags, self._extra_inputs = set(withheld.tags), extra_inputs
        for file in (file for folder in _VIEW_FILES for file in (exp / folder).glob("*_*")):
            name, _, ending = canonical(file.name).rpartition("_")
            if (tag := ending.partition(".")[0]) in tags and file.is_file():
                self._files[name][f"{file.parent.name}/{name}_{ending.lower()}"] = file
            elif file.suffix.lower() == _VIEW_FILES[file.parent.name]:
                self._other_tags.add(tag)
        self._other_tags -= set(tags)
        extras: list[tuple[str | None, Path]] = []
        for file in _other_files(exp):
            owner, words = _owner_and_words(file.relative_to(exp), names)
            if self._is_input(file.relative_to(exp), owner, words):
                extras.append((owner, file))
        # Files are compared by identity, so that no link or second name gets a withheld one through.
        forbidden = set(map(_identity, withheld.files)) if extras else set()
        for owner, file in extras:
            if (identity := _identity(file)) and identity not in forbidden:
                self._files[owner][file.relative_to(exp).as_posix()] = file

    def lacking(self, name: str) -> list[Path]:
        """List the object's photos and cameras that are not there."""
        needed = [f"{folder}/{name}_{tag}{suffix}" for tag in self.tags for folder, suffix in _VIEW_FILES.items()]
        return [self.exp / path for path in needed if path not in self._files[name]]

    def stage(self, names: Sequence[str], workspace: Workspace) -> None:
        """Copy the files, since a driver could alter the dataset through a link."""
        for folder in (workspace.scratch, *(workspace.exp / folder for folder in _VIEW_FILES)):
            folder.mkdir(parents=True)
        for path, file in (entry for owner in (None, *names) for entry in self._files[owner].items()):
            (workspace.exp / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, workspace.exp / path)
        workspace.objects_file.write_text(object_list(names), encoding="utf-8")
        workspace.selection.write_text(selection(self.exp, names))

    def _is_input(self, path: Path, owner: str | None, words: list[str]) -> bool:
        text = f"_{'_'.join(words)}_"
        if owner and any(f"_{'_'.join(_words(tag))}_" in text for tag in self._other_tags):
            return False
        places = [place.as_posix() for place in (path, *path.parents[:-1])]
        if any(fnmatchcase(place, pattern.rstrip("/")) for place in places for pattern in self._extra_inputs):
            return True
        if owner is None or _HELD_OUT.search(text):
            return False
        named_after_an_input = not set(self.tags).isdisjoint(words)
        if _POINTMAPS.search(text):
            return named_after_an_input or canonical(path.stem) == owner
        is_shape = path.suffix.lower() in (*MESH_SUFFIXES, *UNREAD_3D_SUFFIXES)
        return named_after_an_input and not is_shape and "gt" not in path.parts


def _other_files(exp: Path) -> Iterator[Path]:
    """Walk all of EXP but its view folders, hidden entries and other datasets, such as a held-out root."""
    seen = set()
    for folder, subfolders, files in os.walk(exp, followlinks=True):
        at_top = folder == os.fspath(exp)
        if (identity := _identity(folder)) in seen or (not at_top and {*_VIEW_FILES} <= {*subfolders}):
            subfolders.clear()
            continue
        seen.add(identity)
        skipped = (*_VIEW_FILES, "selection.json") if at_top else ()
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(".") and name not in skipped)
        yield from (Path(folder, name) for name in files if not name.startswith(".") and name not in skipped)


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _owner_and_words(path: Path, names: Set[str]) -> tuple[str | None, list[str]]:
    """Find the first part of the path that is named after an object, and the words of all the rest."""
    owner, words = None, []
    for part in map(canonical, path.parts):
        if split := _split_owner(part, {owner} if owner else names):
            owner, part = split
        words += _words(part)
    return owner, words


def _words(text: str) -> list[str]:
    return re.split(r"[_.\-]", text)


def _split_owner(file_name: str, names: Set[str]) -> tuple[str, str] | None:
    """Split `mug_2_top.npy` into the object `mug_2` and `top.npy`. The longest name that fits wins."""
    for cut in reversed(list(re.finditer(r"[_.]|$", file_name))):
        if (name := file_name[: cut.start()]) in names:
            return name, file_name[cut.end() :]
    return None


def object_list(names: Sequence[str]) -> str:
    return "".join(f"{name}\n" for name in names)


def selection(exp: Path | None, names: Sequence[str]) -> str:
    """Cut the dataset's own selection.json down to `names`, since drivers expect its layout; or make a plain one."""
    with suppress(InputError), TemporaryDirectory() as folder:
        own = read_json(exp / "selection.json") if exp else {}
        text = json.dumps(_keep_only(own, set(names)), indent=1) + "\n"
        (trial := Path(folder, "selection.json")).write_text(text)
        if set(read_object_list(trial)) == set(names):
            return text
    return json.dumps({"objects": list(names)}, indent=1) + "\n"


def _keep_only(data: Any, names: set[str]) -> Any:
    """Filter each list or table that has entries for these objects."""
    if isinstance(data, dict):
        own = {name: value for name, value in data.items() if name in names}
        return own or {key: _keep_only(value, names) for key, value in data.items()}
    if isinstance(data, list):
        return [entry for entry in data if _mentions(entry, names)] or data
    return data


def _mentions(entry: Any, names: set[str]) -> bool:
    values = entry.values() if isinstance(entry, dict) else [entry]
    return any(isinstance(value, str) and value in names for value in values)
