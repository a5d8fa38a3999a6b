"""The dataset that a generator is shown: the user's own, cut down to a launch's objects and a setting's views."""

import json
import re
import shutil
from collections import defaultdict
from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from forgebench.errors import InputError
from forgebench.formats.dataset.lists import read_object_list
from forgebench.formats.files import canonical, read_json
from forgebench.generators.command import Workspace

_VIEW_FILES = {"inputs": ".png", "renders": ".npz"}


class InputFolder:
    """An EXP folder's files by object. Existing drivers may read any of them, so only other views are withheld."""

    def __init__(self, exp: Path, tags: Sequence[str], names: Set[str]) -> None:
        self.exp, self.tags, self.names = exp, tags, names
        self._views: dict[str, dict[str, Path]] = defaultdict(dict)  # object → path within EXP → file
        self._extras: dict[str | None, list[Path]] = defaultdict(list)  # under None, what is no object's
        other_tags = set()
        for file in (file for folder in _VIEW_FILES for file in (exp / folder).glob("*_*")):
            name, _, ending = canonical(file.name).rpartition("_")
            if (tag := ending.partition(".")[0]) in tags and file.is_file():
                self._views[name][f"{file.parent.name}/{name}_{ending.lower()}"] = file
            elif file.suffix.lower() == _VIEW_FILES[file.parent.name]:
                other_tags.add(tag)
        for entry in exp.glob("*"):
            # A folder with its own inputs/ holds held-out views.
            if entry.name not in (*_VIEW_FILES, "selection.json") and not any(entry.glob("inputs/*")):
                self._add_extra(entry, other_tags.difference(tags))

    def _add_extra(self, entry: Path, other_tags: Set[str]) -> None:
        splits = ((file, _split_owner(canonical(file.name), self.names)) for file in entry.glob("*"))
        owned = [(file, *split) for file, split in splits if split]
        if not owned:
            self._extras[None].append(entry)
        for file, name, words in owned:
            if other_tags.isdisjoint(words):
                self._extras[name].append(file)

    def lacking(self, name: str) -> list[Path]:
        """The object's photos and cameras that are not there."""
        needed = [f"{folder}/{name}_{tag}{suffix}" for tag in self.tags for folder, suffix in _VIEW_FILES.items()]
        return [self.exp / path for path in needed if path not in self._views[name]]

    def stage(self, names: Sequence[str], workspace: Workspace) -> None:
        """Views are copied, so that a driver which edits them cannot harm the dataset. Other files can be huge."""
        for folder in (workspace.scratch, *(workspace.exp / folder for folder in _VIEW_FILES)):
            folder.mkdir(parents=True)
        for path, file in (entry for name in names for entry in self._views[name].items()):
            shutil.copyfile(file, workspace.exp / path)
        for file in (file for owner in (None, *names) for file in self._extras[owner]):
            link = workspace.exp / file.relative_to(self.exp)
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(file)
        workspace.objects_file.write_text(object_list(names), encoding="utf-8")
        workspace.selection.write_text(selection(self.exp, names))


def _split_owner(file_name: str, names: Set[str]) -> tuple[str, list[str]] | None:
    """`mug_2_top.npy` is object `mug_2` with the words `top` and `npy`. The longest name that fits wins."""
    for cut in reversed(list(re.finditer(r"[_.]|$", file_name))):
        if (name := file_name[: cut.start()]) in names:
            return name, re.split("[_.]", file_name[cut.end() :])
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
