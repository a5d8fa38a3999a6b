"""What is known about a method: the shipped table, under a study's overrides and then a cell's."""

import re
import shlex
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.protocols.placements import PLACEMENTS
from forgebench.protocols.preset import Preset
from forgebench.registry.catalog import Cell
from forgebench.registry.tags import TaggedName

HUB_PREFIX = "hf:"
OFF_CENTRE = "off_centre"  # a name under `when`, for any protocol whose cameras do not face the object
_SHIPPED = tomllib.loads(Path(__file__).with_name("methods.toml").read_text(encoding="utf-8"))
SHIPPED_DRIVERS: dict[str, dict[str, Any]] = _SHIPPED["drivers"]

# `${HOME}` and JSON's braces are not placeholders.
PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
PLACEHOLDERS = (
    "exp", "out", "objects_file", "selection", "shard", "nshards", "gpus", "scratch", "seed", "checkpoints",
    "interpreter", "workdir", "dataset", "dataset_name", "setting", "views", "tags", "cell",
)  # fmt: skip
_SHELL_OPERATORS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}

_TEXT, _WORDS = "text", "text or a list of texts"
_EXPECTED = {
    **dict.fromkeys(["label", "placement", "interpreter", "workdir", "driver", "inputs"], _TEXT),
    **dict.fromkeys(["collect", "dataset_name", "note"], _TEXT),
    **dict.fromkeys(["command", "args", "checkpoints", "extra_inputs", "torch_hub"], _WORDS),
    "seed": "a whole number from 0 to 4294967295",
    "batch": "a whole number above 0",
    "all_gpus": "true or false",
    "env": "a table of texts or numbers",
    "when": "a table of tables, each named after a dataset, protocol or setting",
}
DEFINITION_KEYS = tuple(_EXPECTED)


@dataclass(frozen=True)
class Definition:
    """How one cell's meshes are made. docs/reference/study-file.md explains each key."""

    name: str
    label: str
    dataset_name: str
    placement: str = "none"
    states_placement: bool = False  # tells a `none` that the definition gives from the default
    interpreter: str | None = None
    workdir: str | None = None
    driver: str | None = None
    command: Sequence[str] = ()
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    seed: int = 42
    checkpoints: Sequence[str] = ()
    inputs: str | None = None
    extra_inputs: Sequence[str] = ()
    torch_hub: Sequence[str] = ()
    collect: str | None = None
    all_gpus: bool = False
    batch: int = 50
    note: str = ""
    script: Sequence[str] = ()  # the driver's file, then its flags
    gated: Sequence[str] = ()  # Hugging Face models that need the user's own access
    needs: Sequence[str] = ()  # keys that the study must give
    study_folder: str | None = None  # where a command runs if it has no workdir
    tags: Mapping[str, str] = field(default_factory=dict)  # the cell's, which are filled in already

    @property
    def lacking(self) -> list[str]:
        return [key for key in self.needs if not getattr(self, key)]


def resolve(method: str, dataset: str, preset: Preset, setting: str, *tables: Mapping[str, Any]) -> Definition:
    """The definition for one cell. `tables` have passed `check_table`, and later ones win."""
    names = _names(dataset, preset, setting)
    shipped = _with_driver_defaults(_select(_shipped_table(method), names), names)
    own = _merged(tables, names)
    if own.keys() & {"driver", "command"}:
        # How we would have run the method does not hold for another program.
        shipped = {key: value for key, value in shipped.items() if key in ("label", "placement", "dataset_name")}
        own = _with_driver_defaults(own, names)
    chosen = _overlay({"label": method, "dataset_name": dataset} | shipped, own)
    return Definition(method, **chosen | _joined_notes(shipped, own), states_placement="placement" in chosen)


def definition_of(cell: Cell) -> Definition:
    definition = resolve(cell.name.base, cell.dataset.name, cell.dataset.protocol.preset, cell.setting, *cell.configs)
    return _with_tags(definition, cell.name)


def _with_tags(definition: Definition, name: TaggedName) -> Definition:
    """Fill a cell's tags into its commands and paths. A `seed` tag is also the definition's seed."""
    seed = name.tags.get("seed", "")
    filled: dict[str, Any] = {"tags": name.tags, "seed": int(seed) if seed.isdecimal() else definition.seed}
    for key in ("command", "args", "checkpoints"):
        filled[key] = [name.fill(word) for word in getattr(definition, key)]
    for key in ("workdir", "inputs", "collect"):
        filled[key] = (text := getattr(definition, key)) and name.fill(text)
    env = {variable: name.fill(text) for variable, text in definition.env.items()}
    return replace(definition, **filled, env=env) if name.tags else definition


def study_keys(cell: Cell) -> dict[str, Any]:
    """What the study alone says of this cell, without a shipped method's or driver's defaults."""
    names = _names(cell.dataset.name, cell.dataset.protocol.preset, cell.setting)
    return _merged(cell.configs, names)


def when_names(table: Mapping[str, Any]) -> set[str]:
    return {found for name, nested in table.get("when", {}).items() for found in (name, *when_names(nested))}


def _names(dataset: str, preset: Preset, setting: str) -> set[str]:
    """List the names under `when` that apply to a cell."""
    return {dataset, preset.name, setting, *[OFF_CENTRE] * preset.photos.off_centre}


def _merged(tables: Sequence[Mapping[str, Any]], names: set[str]) -> dict[str, Any]:
    return reduce(_overlay, [_select(table, names) for table in tables], {})


def _with_driver_defaults(table: dict[str, Any], names: set[str]) -> dict[str, Any]:
    if "driver" not in table:
        return table
    defaults = _select(SHIPPED_DRIVERS.get(table["driver"], {"script": [table["driver"]]}), names)
    return defaults | table | _joined_notes(defaults, table)


def _joined_notes(*tables: Mapping[str, Any]) -> dict[str, Any]:
    """A study's note never hides a driver's "front view only"."""
    return {"note": "; ".join(table["note"] for table in tables if table.get("note"))}


def method_label(method: str) -> str:
    """The name to print in a table."""
    return _shipped_table(method).get("label", method)


def check_table(table: Mapping[str, Any], base: Path, where: str, tags: Collection[str] = ()) -> dict[str, Any]:
    """Turn a method's or a cell's keys into JSON data, with commands split into words and paths made absolute.

    `tags` may be used as placeholders.
    """
    if "driver" in table and "command" in table:
        raise InputError(f"{where}: has both `driver` and `command`; keep one")
    require_known_keys(table, DEFINITION_KEYS, where)
    checked = {}
    for key, value in table.items():
        if not _fits(key, value):
            raise InputError(f"{where}: `{key}` must be {_EXPECTED[key]}, not {value!r}")
        checked[key] = _normalise(key, value, base, where, tags)
    if "command" in checked:
        checked["study_folder"] = str(base.absolute())
    return checked


def require_known_keys(table: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            close = get_close_matches(key, known, 1)
            hint = f"did you mean `{close[0]}`?" if close else f"the keys are {', '.join(known)}"
            raise InputError(f"{where}: unknown key `{key}`; {hint}")


def _fits(key: str, value: Any) -> bool:
    if key in ("seed", "batch"):
        return type(value) is int and (key == "batch") <= value < 2**32
    if key in ("env", "when"):
        kinds = (str, int, float) if key == "env" else (dict,)
        return isinstance(value, dict) and all(type(item) in kinds for item in value.values())
    if _EXPECTED[key] == _WORDS and isinstance(value, list):
        return all(isinstance(word, str) for word in value)
    return isinstance(value, bool if key == "all_gpus" else str)


def _normalise(key: str, value: Any, base: Path, where: str, tags: Collection[str]) -> Any:
    def absolute(path: str) -> str:
        # Not resolved: a virtual environment's python is a link, and only works under its own name.
        return str((base / Path(path).expanduser()).absolute())

    match key:
        case "placement" if value not in PLACEMENTS:
            raise InputError(f"{where}: `placement` is one of {', '.join(PLACEMENTS)}, not {value!r}")
        case "workdir" | "inputs":
            return absolute(value)
        case "interpreter" if "/" in value:
            return absolute(value)
        case "driver" if value not in SHIPPED_DRIVERS:
            if not value.endswith(".py"):
                raise InputError(f"{where}: `driver` is a .py file or one of {', '.join(SHIPPED_DRIVERS)}")
            return absolute(value)
        case "collect" if not value or Path(value).is_absolute():
            raise InputError(
                f"{where}: `collect` is a path in the scratch folder, such as runs/*/glb or {{obj}}/0/mesh.obj"
            )
        case "checkpoints":
            paths = [value] if isinstance(value, str) else value
            return [path if path.startswith(HUB_PREFIX) else absolute(path) for path in paths]
        case "extra_inputs" | "torch_hub":
            return [value] if isinstance(value, str) else value
        case "command" | "args":
            words = value if isinstance(value, list) else _split(value, f"{where}: `{key}`")
            return [_check_template(_from_home(word), where, tags) for word in words]
        case "env":
            return {name: _check_template(str(text), where, tags) for name, text in value.items()}
        case "when":
            return {name: check_table(nested, base, f"{where}, when.{name}", tags) for name, nested in value.items()}
    return value


def _split(text: str, where: str) -> list[str]:
    try:
        words = shlex.split(text.replace("\\\n", " "))
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    if _SHELL_OPERATORS.intersection(words) or (words and re.match(r"\w+=", words[0])):
        raise InputError(f"{where} runs with no shell; put variables in `env`, and pipes or && in a script")
    return words


def _from_home(word: str) -> str:
    return str(Path.home()) + word[1:] if word.startswith("~/") else word


def _check_template(text: str, where: str, tags: Collection[str]) -> str:
    for name in PLACEHOLDER.findall(text):
        if name not in PLACEHOLDERS and name not in tags:
            known = " ".join(f"{{{known}}}" for known in PLACEHOLDERS)
            raise InputError(f"{where}: unknown placeholder {{{name}}}; choose from {known}, or a cell's tag")
    return text


def _overlay(table: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Variables add up. A new driver or command replaces the old one, and its arguments with it."""
    replaced = ("driver", "command", "args") if changes.keys() & {"driver", "command"} else ()
    kept = {key: value for key, value in table.items() if key not in replaced}
    return {**kept, **changes, "env": {**table.get("env", {}), **changes.get("env", {})}}


def _select(table: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    """`table`, with those of its `when` tables applied that name this cell's dataset, protocol or setting."""
    chosen = {key: value for key, value in table.items() if key != "when"}
    for name, nested in table.get("when", {}).items():
        if name in names:
            chosen = _overlay(chosen, _select(nested, names))
    return chosen


def _shipped_table(method: str) -> Mapping[str, Any]:
    for name, table in _SHIPPED["methods"].items():
        if _plain(method) in map(_plain, [name, *table.get("aliases", [])]):
            return {key: value for key, value in table.items() if key != "aliases"}
    return {}


def _plain(name: str) -> str:
    """`Hunyuan3D-2mv` and `hunyuan3d_2mv` are one method."""
    return re.sub(r"[\s_-]", "", name.lower())
