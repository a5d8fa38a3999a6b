"""Which run a cell's new meshes join, and the folder that they go to."""

import hashlib
import json
import re
import secrets
import time
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.generators.definitions import Definition
from forgebench.generators.origin import differences
from forgebench.registry.catalog import Cell, Run
from forgebench.report.output.text import command

_PARTS = {
    "driver": "another driver",
    "seed": "another seed",
    "inputs": "other inputs",
    "extra_inputs": "other extra inputs",
    "checkpoints": "other weights",
    "workdir": "another workdir",
    "env": "other variables",
}


def generate_command(cell: Cell, *flags: object) -> str:
    return command("generate", cell.dataset.name, cell.setting, cell.method, *flags)


def other_maker(run: Run, recipe: dict[str, Any]) -> str | None:
    """How the run's meshes came about, unless it was by `recipe`."""
    if run.driver is None:
        return f"were registered from {', '.join(run.folders)}"
    differing = differences(run.driver, recipe)
    return f"were made with {in_words(differing)}" if differing else None


def in_words(parts: list[str]) -> str:
    """Name the parts in which two recipes differ."""
    return " and ".join(_PARTS[part] for part in parts)


def placed_alike(run: Run, definition: Definition) -> bool:
    """A run has one placement, so meshes that need another can never join it."""
    return run.placed_by is None and run.placement == definition.placement


def refusal(cell: Cell, run: Run, definition: Definition, recipe: dict[str, Any], top_up: bool = False) -> str | None:
    """Why new meshes may not join the run, with the commands that resolve it."""
    anew = f"To regenerate every object: {generate_command(cell, '--all')}"
    if not placed_alike(run, definition):
        placements = f"are placed by {run.placed_by or run.placement}, and new ones would need {definition.placement}"
        return f"its meshes {placements}. {anew}"
    if not top_up and (maker := other_maker(run, recipe)):
        return f"its meshes {maker}. {anew}; to add the missing ones all the same: {generate_command(cell, '--top-up')}"
    return None


def new_folder(root: Path, cell: Cell) -> Path:
    return _meshes_folder(root, cell, time.strftime("%Y%m%d-%H%M%S-") + secrets.token_hex(2))


def joining_folder(root: Path, cell: Cell, run: Run, recipe: dict[str, Any]) -> Path:
    """Each recipe has a folder to itself: a driver skips the files it finds, and they would pass for its own."""
    if other_maker(run, recipe) is None:
        return Path(run.folders[0])
    digest = hashlib.sha256(json.dumps([run.created, recipe]).encode()).hexdigest()
    return _meshes_folder(root, cell, f"top-up-{digest[:10]}")


def file_word(name: str) -> str:
    """A user's name as part of a file's name."""
    return re.sub(r"^\.|[/\\%\x00-\x1f]", lambda match: f"%{ord(match[0]):02X}", name)


def _meshes_folder(root: Path, cell: Cell, run_name: str) -> Path:
    return root.absolute().joinpath(*map(file_word, (cell.dataset.name, cell.setting, cell.method)), run_name, "meshes")


def require_inputs(cell: Cell) -> None:
    dataset = cell.dataset
    if dataset.has_scenes:
        raise InputError(f"{dataset.name} is a NeRF dataset, which has no input views to generate from")
    if not dataset.settings:
        raise InputError(
            f"{dataset.name} has no input photos to generate from; register meshes with `forge add meshes`, "
            "or render photos of the GT with `forge prepare`"
        )
    if cell.setting not in dataset.settings:
        raise InputError(f"no setting {cell.setting!r} to generate from; choose from {', '.join(dataset.settings)}")
