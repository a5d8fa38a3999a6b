"""The dataset that a generator is shown: its own objects' input views, and no other view and no GT."""

import json
import shutil
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from forgebench.generators.command import Workspace

_COPIED = ("inputs", "renders")  # so that a driver which edits its inputs cannot harm the dataset


class InputFolder:
    """The files of an EXP folder that belong to input views: `<folder>/<obj>_<tag>.*`, point maps and the like too."""

    def __init__(self, exp: Path, tags: Sequence[str], gt_files: Collection[Path] = ()) -> None:
        self.exp, self.tags = exp, tags
        self._files: dict[str, list[Path]] = defaultdict(list)
        for file in exp.glob("*/*_*"):
            name, _, ending = file.name.rpartition("_")
            if ending.partition(".")[0] in tags and file not in gt_files:
                self._files[name].append(file)

    def lacking(self, name: str) -> list[Path]:
        """The object's photos and cameras that are not there."""
        photos = [self.exp / "inputs" / f"{name}_{tag}.png" for tag in self.tags]
        cameras = [self.exp / "renders" / f"{name}_{tag}.npz" for tag in self.tags]
        return [file for file in photos + cameras if not file.is_file()]

    def stage(self, names: Sequence[str], workspace: Workspace) -> None:
        workspace.scratch.mkdir(parents=True)
        for file in (file for name in names for file in self._files[name] if file.is_file()):
            staged = workspace.exp / file.parent.name / file.name
            staged.parent.mkdir(parents=True, exist_ok=True)
            if file.parent.name in _COPIED:
                shutil.copyfile(file, staged)
            else:
                staged.symlink_to(file)
        write_object_list(names, workspace.objects_file)
        write_selection(self.exp, names, workspace.selection)


def write_object_list(names: Sequence[str], path: Path) -> None:
    path.write_text("".join(f"{name}\n" for name in names), encoding="utf-8")


def write_selection(exp: Path, names: Sequence[str], path: Path) -> None:
    """The dataset's own selection.json cut down to `names`, since drivers expect its layout; or else a plain one."""
    try:
        whole = json.loads((exp / "selection.json").read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        whole = None
    found: set[str] = set()
    selection = _keep_only(whole, set(names), found)
    if found != set(names):
        selection = {"objects": list(names)}
    path.write_text(json.dumps(selection, indent=1) + "\n")


def _keep_only(data: Any, names: set[str], found: set[str]) -> Any:
    """Filter each list or table that has entries for objects, adding their names to `found`."""
    if isinstance(data, dict):
        if mentioned := names & data.keys():
            found |= mentioned
            return {name: value for name, value in data.items() if name in names}
        return {key: _keep_only(value, names, found) for key, value in data.items()}
    if isinstance(data, list):
        mentions = [names & _texts(entry) for entry in data]
        if any(mentions):
            found.update(*mentions)
            return [entry for entry, mentioned in zip(data, mentions, strict=True) if mentioned]
    return data


def _texts(entry: Any) -> set[str]:
    values = entry.values() if isinstance(entry, Mapping) else [entry]
    return {value for value in values if isinstance(value, str)}
