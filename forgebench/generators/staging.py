"""The dataset that a generator is shown: its own objects' input views, and no other view and no GT."""

import json
import shutil
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.formats.files import canonical, read_json
from forgebench.formats.lists import read_object_list
from forgebench.generators.command import Workspace

_VIEW_FILES = {"inputs": ".png", "renders": ".npz"}


class InputFolder:
    """The files of an EXP folder that belong to input views: `<folder>/<obj>_<tag>.*`, point maps and the like too."""

    def __init__(self, exp: Path, tags: Sequence[str], gt_files: Collection[Path] = ()) -> None:
        self.exp, self.tags = exp, tags
        self._files: dict[str, dict[str, Path]] = defaultdict(dict)  # object → path within EXP → file
        for file in exp.glob("*/*_*"):
            name, _, ending = canonical(file.name).rpartition("_")
            if ending.partition(".")[0] in tags and file not in gt_files and file.is_file():
                self._files[name][f"{file.parent.name}/{name}_{ending.lower()}"] = file

    def lacking(self, name: str) -> list[Path]:
        """The object's photos and cameras that are not there."""
        needed = [f"{folder}/{name}_{tag}{suffix}" for tag in self.tags for folder, suffix in _VIEW_FILES.items()]
        return [self.exp / path for path in needed if path not in self._files[name]]

    def stage(self, names: Sequence[str], workspace: Workspace) -> None:
        workspace.scratch.mkdir(parents=True)
        for path, file in (entry for name in names for entry in self._files[name].items()):
            staged = workspace.exp / path
            staged.parent.mkdir(parents=True, exist_ok=True)
            # Copies, so that a driver which edits its inputs cannot harm the dataset. Other files can be very large.
            if file.parent.name in _VIEW_FILES:
                shutil.copyfile(file, staged)
            else:
                staged.symlink_to(file)
        write_object_list(names, workspace.objects_file)
        write_selection(self.exp, names, workspace.selection)


def write_object_list(names: Sequence[str], path: Path) -> None:
    path.write_text("".join(f"{name}\n" for name in names), encoding="utf-8")


def write_selection(exp: Path, names: Sequence[str], path: Path) -> None:
    """The dataset's own selection.json cut down to `names`, since drivers expect its layout; or else a plain one."""
    with suppress(InputError):
        path.write_text(json.dumps(_keep_only(read_json(exp / "selection.json"), set(names)), indent=1) + "\n")
        if set(read_object_list(path)) == set(names):
            return
    path.write_text(json.dumps({"objects": list(names)}, indent=1) + "\n")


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
