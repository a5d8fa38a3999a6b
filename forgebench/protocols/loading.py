"""Reading presets: the shipped ones, a user's file, and the definition that a registry keeps of one."""

import json
import os
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from forgebench.errors import InputError
from forgebench.metrics.catalogue import as_reported, find_metric, in_order
from forgebench.protocols.conventions import CONVENTIONS
from forgebench.protocols.options import OPTIONS, Options, parse_option, spell
from forgebench.protocols.placements import PLACEMENTS
from forgebench.protocols.preset import Preset
from forgebench.protocols.shipped import FOLDER, SHIPPED

# The protocol of a dataset that names none, by its kind. `forge prepare` knows when its photos are occluded.
DEFAULTS = {"objects": "general", "occluded": "general-occluded", "scenes": "nerf"}
DEFAULT = DEFAULTS["objects"]

# Each pair is two ways to say one thing in [rig].
_ALTERNATIVES = (("fov", "focal"), ("elevations", "cameras"), ("azimuths", "cameras"))


def is_file_name(name: str) -> bool:
    """Tell a path from a shipped name by its spelling, so that a stray file never stands in for a shipped protocol."""
    return name.lower().endswith(".toml") or os.sep in name


def load_preset(name: str | os.PathLike[str]) -> Preset:
    """Read a shipped protocol, or a user's file."""
    name = os.fspath(name)
    if name in SHIPPED:
        return _shipped(name)
    if not is_file_name(name):
        raise InputError(f"unknown protocol {name!r}; choose from {', '.join(SHIPPED)}, or give a .toml file")
    return _read(Path(name).expanduser(), shipped=False)


@cache
def kept_preset(definition: str) -> Preset:
    """Rebuild a preset from `Preset.definition`."""
    try:
        return _validate(json.loads(definition))
    except InputError as error:
        raise InputError(f"a protocol in this registry needs a newer forgebench: {error}") from None


@cache
def _shipped(name: str) -> Preset:
    return _read(FOLDER / f"{name}.toml", shipped=True)


def _read(path: Path, shipped: bool) -> Preset:
    try:
        keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if "shipped" in keys:
            raise InputError("shipped: unknown key")
        name = "-".join(path.stem.split())
        return _validate({"name": name} | _with_base(keys) | {"shipped": shipped})
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: is not a TOML file in UTF-8: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _with_base(keys: dict[str, Any]) -> dict[str, Any]:
    """Lay a file's keys over those of its `base`, table by table. What was published belongs to the base alone."""
    rig = keys["rig"] if isinstance(keys.get("rig"), dict) else {}
    for one, other in _ALTERNATIVES:
        if one in rig and other in rig:
            raise InputError(f"rig.{one} and rig.{other}: give one or the other")
    if "base" not in keys:
        # A file that describes cameras means them to be used.
        options = keys.get("options", {})
        return (
            keys | {"options": {"nv_set": "orbit"} | options} if "rig" in keys and isinstance(options, dict) else keys
        )
    if (base := keys.pop("base")) not in SHIPPED:
        raise InputError(f"base: {base!r} is not one of {', '.join(SHIPPED)}")
    merged = _shipped(base).model_dump(exclude_defaults=True, exclude={"name", "published"})
    for one, other in (*_ALTERNATIVES, *(pair[::-1] for pair in _ALTERNATIVES)):
        if one in rig:
            merged.get("rig", {}).pop(other, None)
    if "metrics" in keys:
        merged.pop("columns", None)  # A file that chooses its metrics means them to be shown.
    for option in CONVENTIONS.get(str(keys.get("convention")), ()):
        merged.get("options", {}).pop(option, None)
    for key, value in keys.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both_tables else value
    return merged


def _validate(keys: dict[str, Any]) -> Preset:
    """Check every key, and spell each in one way, so that files with the same meaning get the same hash."""
    if isinstance(options := keys.get("options"), dict):
        keys = keys | {"options": {option: spell(value) for option, value in options.items()}}
    try:
        # By way of JSON, strict validation takes a list for a tuple and still refuses "1" for 1.
        preset = Preset.model_validate_json(json.dumps(keys, default=str))
    except ValidationError as error:
        raise InputError(_explain(error)) from None
    for key, choices in (("convention", CONVENTIONS), ("placement", PLACEMENTS)):
        if getattr(preset, key) not in choices:
            raise InputError(f"{key}: {getattr(preset, key)!r} is not one of {', '.join(choices)}")
    metrics = in_order(_metric_name(preset, "metrics", name) for name in preset.metrics)
    for name in preset.view_folders.metrics:
        if not find_metric(_metric_name(preset, "view_folders.metrics", name)).per_view:
            raise InputError(f"view_folders.metrics: {name} is not an image metric")
    columns = tuple(_column_name(preset, word, metrics) for word in preset.columns)
    for ceiling in preset.published.ceilings:
        if others := [name for name in ceiling.means if name not in metrics or not find_metric(name).per_view]:
            raise InputError(f"published.ceilings.means: {others[0]} is not an image metric of this protocol")
    rig = preset.rig
    if isinstance(rig.size, tuple) and rig.size[0] == rig.size[1]:
        rig = rig.model_copy(update={"size": rig.size[0]})
    options = _departures(preset)
    return preset.model_copy(update={"metrics": metrics, "columns": columns, "options": options, "rig": rig})


def _metric_name(preset: Preset, key: str, name: str) -> str:
    try:
        return as_reported(name.lower(), preset.forge3d_names).name
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def _column_name(preset: Preset, word: str, metrics: tuple[str, ...]) -> str:
    part = word[:3] if word.startswith(("iv_", "nv_")) else ""
    name = _metric_name(preset, "columns", word.removeprefix(part))
    if name not in metrics or (part and not find_metric(name).per_view):
        raise InputError(f"columns: {word} is not scored; metrics has {', '.join(metrics)}")
    return part + name


def _departures(preset: Preset) -> dict[str, str]:
    defaults, departures = Options(**CONVENTIONS[preset.convention]), {}
    for option, text in preset.options.items():
        if option not in OPTIONS:
            raise InputError(f"options.{option}: unknown key; choose from {', '.join(OPTIONS)}")
        try:
            value = parse_option(option, text)
        except InputError as error:
            raise InputError(f"options.{str(error).removeprefix('--set ')}") from None
        if value != getattr(defaults, option):
            departures[option] = spell(value)
    return departures


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    # Pydantic adds the member of a union that it tried, such as `constrained-int`, to the location.
    steps = [step for step in first["loc"] if step not in ("[key]", "constrained-int")]
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")
    reasons = {
        "extra_forbidden": f"unknown key{'; it belongs under [options]' * (key.rpartition('.')[2] in OPTIONS)}",
        "string_pattern_mismatch": f"{first['input']!r} is not a name; use letters, digits and . _ + -",
    }
    reason = reasons.get(first["type"], first["msg"].removeprefix("Value error, "))
    return f"{key}: {reason[0].lower()}{reason[1:]}" if key else reason
