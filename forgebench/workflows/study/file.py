"""Reading a study file: datasets, methods in row order, and cells. docs/reference/study-file.md shows one."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.formats.files import naming, read_text
from forgebench.generators.definitions import (
    DEFINITION_KEYS,
    check_table,
    require_known_keys,
)
from forgebench.metrics.user import UserMetric
from forgebench.protocols.loading import is_file_name
from forgebench.protocols.placements import with_mirror
from forgebench.protocols.protocol import Protocol
from forgebench.registry.tags import TaggedName

_TOP_KEYS = {"datasets": (dict,), "methods": (dict,), "metrics": (dict,), "cells": (list,)}
_DATASET_PATHS = ("exp", "objects", "heldout_root", "heldout_index", "exclude")
_DATASET_KEYS = {**dict.fromkeys([*_DATASET_PATHS, "gt", "protocol"], (str,)), "set": (list, dict)}
_CELL_KEYS = {
    **dict.fromkeys(["dataset", "setting", "method"], (str, list)),
    **dict.fromkeys(["meshes", "place", "placed_by", "alpha", "times"], (str,)),
    **dict.fromkeys(["pred_is_gt", "mirror"], (bool,)),
    "tags": (dict,),
}
_SHAPES = {str: "text in quotes", list: "a list of texts", dict: "a table", bool: "true or false"}


@dataclass(frozen=True)
class StudyCell:
    dataset: str
    setting: str
    method: str  # with its tags
    meshes: Path | None
    pred_is_gt: bool
    placed_by: str | None
    alpha: str | None
    config: dict[str, Any]  # overrides of the method's definition
    times: Path | None = None


@dataclass(frozen=True)
class Study:
    datasets: dict[str, dict[str, Any]]  # `add_dataset`'s options
    methods: dict[str, dict[str, Any] | None]  # in row order; None for one that only a cell names
    cells: list[StudyCell]
    metrics: tuple[UserMetric, ...] = ()


class _WrittenFloat(float):
    """A number that keeps its spelling, since the tag `lr = 1e-4` must fill a folder's name as `1e-4`."""

    def __init__(self, text: str) -> None:
        self.text = text


def read_study(path: Path) -> Study:
    """Paths start at the file's own folder."""
    # Resolved, since a run knows its driver and workdir by path, however the file is named on the command line.
    text, base = read_text(path), Path(path).parent.resolve()
    with naming(path):
        try:
            data = tomllib.loads(text, parse_float=_WrittenFloat)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"is not valid TOML ({error})") from None
        _check_keys(data, _TOP_KEYS, "the top level", tables=True)
        if not any(data.values()):
            raise InputError("declares nothing; expected [datasets.NAME], [methods.NAME] and [[cells]] tables")
        metrics = tuple(UserMetric.from_table(name, table, base) for name, table in data.get("metrics", {}).items())
        datasets = {name: _dataset(table, base, name, metrics) for name, table in data.get("datasets", {}).items()}
        cells: dict[tuple[str, ...], StudyCell] = {}
        for number, table in enumerate(data.get("cells", []), 1):
            for cell in _cells(table, base, f"[[cells]] number {number}"):
                if cells.setdefault(key := (cell.dataset, cell.setting, cell.method), cell) is not cell:
                    raise InputError(f"[[cells]] number {number}: {' '.join(key)} is declared twice; keep one")
        names = [TaggedName.parse(cell.method) for cell in cells.values()]
        tags = {key for name in names for key in name.tags}
        methods: dict[str, dict[str, Any] | None] = {
            name: check_table(table, base, f"[methods.{name}]", tags) for name, table in data.get("methods", {}).items()
        }
        for name in names:
            methods.setdefault(name.base, None)
    return Study(datasets, methods, list(cells.values()), metrics)


def _dataset(table: dict[str, Any], base: Path, name: str, metrics: tuple[UserMetric, ...]) -> dict[str, Any]:
    where = f"[datasets.{name}]"
    table = {key.replace("-", "_"): value for key, value in table.items()}
    _check_keys(table, _DATASET_KEYS, where)
    if not table.get("exp") and not table.get("gt"):
        raise InputError(f"{where}: needs `exp`, or `gt` for a dataset of GT meshes alone")
    options: dict[str, Any] = {key: base / Path(table[key]).expanduser() for key in _DATASET_PATHS if key in table}
    if "gt" in table:
        options["gt"] = str(base / Path(table["gt"]).expanduser())
    overrides = table.get("set", [])
    if isinstance(overrides, dict):
        overrides = [f"{key}={','.join(map(str, v)) if isinstance(v, list) else v}" for key, v in overrides.items()]
    with naming(where):
        protocol = table.get("protocol")
        if protocol:
            protocol = Protocol.named(base / Path(protocol).expanduser() if is_file_name(protocol) else protocol)
        replace(protocol or Protocol(), user_metrics=metrics).with_overrides(overrides)
    return options | {"protocol": protocol, "overrides": overrides}


def _cells(table: dict[str, Any], base: Path, where: str) -> list[StudyCell]:
    """Multiply out the lists of names and tags. A path may hold {dataset}, {setting}, {method} and any tag."""
    table = {key.replace("-", "_"): value for key, value in table.items()}
    _check_keys(table, dict.fromkeys(DEFINITION_KEYS, (object,)) | _CELL_KEYS, where, ["dataset", "setting", "method"])
    datasets, settings, methods = (_listed(table[key]) for key in ("dataset", "setting", "method"))
    with naming(where):
        if isinstance(table.get("seed"), list):
            table["tags"] = {"seed": table.pop("seed"), **table.get("tags", {})}
        choices = {key: _tag_values(key, value) for key, value in table.get("tags", {}).items()}
        names = [name for method in methods for name in TaggedName.parse(method).each_with(choices)]
    overrides = {key: value for key, value in table.items() if key in DEFINITION_KEYS}
    overrides |= {"placement": table["place"]} if "place" in table else {}
    config = check_table(overrides, base, where, {key for name in names for key in name.tags})
    if table.get("mirror"):
        with naming(where):
            config["placement"] = with_mirror(config.get("placement"))
    if "meshes" in table and table.get("pred_is_gt"):
        raise InputError(f"{where}: has both `meshes` and `pred_is_gt`; keep one")
    if "placed_by" in table and config.get("placement", "none") != "none":
        raise InputError(f"{where}: `placed_by` is for meshes that are placed already; drop it or `place`")
    cells = []
    for dataset, setting, name in product(datasets, settings, names):
        meshes, times = (_filled(table.get(key), base, dataset, setting, name) for key in ("meshes", "times"))
        rest = (table.get("pred_is_gt", False), table.get("placed_by"), table.get("alpha"), config)
        cells.append(StudyCell(dataset, setting, str(name), meshes, *rest, times))
    for what, paths in (("folder", [cell.meshes for cell in cells]), ("file of times", [cell.times for cell in cells])):
        if paths[0] and len(set(paths)) < len(paths):
            keys = ", ".join(f"{{{key}}}" for key in (*choices, "dataset", "setting"))
            raise InputError(f"{where}: several cells share one {what}; put {keys} or {{method}} in it")
    return cells


def _filled(path: str | None, base: Path, dataset: str, setting: str, name: TaggedName) -> Path | None:
    if not path:
        return None
    filled = name.fill(path).replace("{dataset}", dataset).replace("{setting}", setting).replace("{method}", name.base)
    return base / Path(filled).expanduser()


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _tag_values(key: str, value: Any) -> list[str]:
    if not all(isinstance(item, str | int | float) for item in _listed(value)):
        raise InputError(f"the tag `{key}` must be a number, a text, or a list of them")
    spelt = (item.text if isinstance(item, _WrittenFloat) else item for item in _listed(value))
    return [str(item).lower() if isinstance(item, bool) else str(item) for item in spelt]


def _check_keys(
    table: Mapping[str, Any],
    shapes: Mapping[str, tuple[type, ...]],
    where: str,
    required: list[str] | None = None,
    tables: bool = False,
) -> None:
    require_known_keys(table, shapes, where)
    for key, value in table.items():
        if object in shapes[key]:
            continue
        items = value.values() if tables and isinstance(value, dict) else value if isinstance(value, list) else ()
        if not isinstance(value, shapes[key]) or not all(isinstance(item, dict if tables else str) for item in items):
            heading = "[[cells]]" if key == "cells" else f"[{key}.NAME]"
            shape = f"tables headed {heading}" if tables else " or ".join(_SHAPES[kind] for kind in shapes[key])
            raise InputError(f"{where}: `{key}` must be {shape}")
    if absent := [key for key in required or () if not table.get(key)]:
        raise InputError(f"{where}: needs `{absent[0]}`")
