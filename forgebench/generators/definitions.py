"""What is known about a method: the shipped table, under a study's overrides and then a cell's."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any


def default_placement(method: str, protocol_name: str, setting: str) -> str:
    """How the protocol places this method's meshes; `none` for a method we do not know."""
    return _select(_shipped_table(method), {protocol_name, setting}).get("placement", "none")


def method_label(method: str) -> str:
    """The name to print in a table."""
    return _shipped_table(method).get("label", method)


def _select(table: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    """`table`, with those of its `when` tables applied that name this cell's protocol or setting."""
    chosen = {key: value for key, value in table.items() if key != "when"}
    for name, nested in table.get("when", {}).items():
        if name in names:
            chosen |= _select(nested, names)
    return chosen


def _shipped_table(method: str) -> Mapping[str, Any]:
    return _shipped().get(_plain(method), {})


@cache
def _shipped() -> dict[str, Mapping[str, Any]]:
    tables = tomllib.loads(Path(__file__).with_name("methods.toml").read_text(encoding="utf-8"))
    return {_plain(alias): table for name, table in tables.items() for alias in [name, *table.pop("aliases", [])]}


def _plain(name: str) -> str:
    """`Hunyuan3D-2mv` and `hunyuan3d_2mv` are one method."""
    return re.sub(r"[\s_-]", "", name.lower())
