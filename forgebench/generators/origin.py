"""What a generated mesh came from: the recipe that identifies a run, and the versions behind it."""

import hashlib
import json
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.formats.hashing import bundle_sha256, sha256_file
from forgebench.generators.command import driver_file, locate_checkpoints, working_folder
from forgebench.generators.definitions import SHIPPED_DRIVERS, Definition
from forgebench.generators.hub_caches import hugging_face_commit


def recipe(definition: Definition, hash_checkpoints: bool = True) -> dict[str, Any]:
    """All that must match for two meshes to be of one run. Code may change, so that a crash can be fixed."""
    program = [definition.driver] if definition.driver else definition.command
    parts: dict[str, Any] = {
        "driver": [*program, *definition.args],
        "seed": definition.seed,
        "inputs": definition.inputs,
        "extra_inputs": list(definition.extra_inputs) or None,
    }
    parts |= {"workdir": definition.workdir, "env": dict(definition.env)}
    if hash_checkpoints:
        located = locate_checkpoints(definition)
        parts["checkpoints"] = [_sha256(item) if isinstance(item, Path) else item for item in located]
    return parts


def differences(made_by: str, wanted: dict[str, Any]) -> list[str]:
    """The parts of `wanted` in which a run's stored recipe differs."""
    stored = json.loads(made_by)
    return [part for part, value in wanted.items() if stored.get(part) != value]


def code_versions(definition: Definition) -> dict[str, Any]:
    """Read as a launch starts, since that is the code it runs."""
    versions: dict[str, Any] = {"upstream_commit": None}
    if definition.workdir or definition.driver not in SHIPPED_DRIVERS:
        # Excluding every tag leaves the bare commit, with `-dirty` after it if tracked files were edited.
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            answer = subprocess.run(describe, cwd=working_folder(definition), capture_output=True, text=True)
            versions["upstream_commit"] = answer.stdout.strip() or None
        except FileNotFoundError:
            pass  # no git on this machine
    if definition.driver:
        versions["driver_sha256"] = sha256_file(driver_file(definition))
    return versions


def checkpoint_hashes(definition: Definition) -> dict[str, str]:
    return {str(item): _sha256(item) for item in locate_checkpoints(definition) if isinstance(item, Path)}


def hub_commits(definition: Definition) -> dict[str, str | None]:
    """Map each Hugging Face id among the checkpoints to its commit in the cache."""
    return {
        name: hugging_face_commit(definition, name) for name in locate_checkpoints(definition) if isinstance(name, str)
    }


def _sha256(path: Path) -> str:
    files = [path]
    if path.is_dir():
        inside = (file for file in sorted(path.rglob("*")) if file.is_file())
        files = [file for file in inside if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    try:
        return bundle_sha256([_remembered_sha256(file, file.stat().st_ctime_ns, file.stat().st_size) for file in files])
    except OSError as error:
        raise InputError(f"checkpoint {path}: {error.strerror}; correct `checkpoints` in your study file") from None


@cache
def _remembered_sha256(file: Path, changed: int, size: int) -> str:
    """Checkpoints run to gigabytes, and every cell of a method names the same ones."""
    with file.open("rb") as stream:  # `sha256_file` would hold it to a mesh's size limit
        return hashlib.file_digest(stream, "sha256").hexdigest()
