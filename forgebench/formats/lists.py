"""Object lists, exclusion lists and the held-out index, as people save them."""

import csv
import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.formats.files import PathLike, canonical, naming, parse_json, read_json, read_text

_NAME_KEYS = ("object", "obj", "name", "object_name", "obj_name", "object_id", "obj_id", "uid", "id")
_LIST_KEYS = ("selections", "selection", "objects", "items", "excluded", "excluded_objects")
_HEADINGS = (*_NAME_KEYS, "objects", "names")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"(.*)')
_COMMENT = re.compile(r"(?:^|\s)#")
# What ends a name that may hold spaces: a tab, a comma, a semicolon, a colon, a spaced dash or two spaces.
_SEPARATOR = re.compile(r"[\t,;:]|\s[-–—]+\s|\s\s")
_INDEX_SHAPE = 'expected {"OBJECT": [{"tag": "cam00", "vis": 0.81}, ...], ...}'


def read_object_list(path: PathLike, known: Collection[str] = ()) -> list[str]:
    """Names in the file's order, each once. `known` names settle where a name with spaces ends."""
    names = list(_read_entries(path, known))
    if not names:
        raise InputError(f"{path}: lists no objects; write one name a line")
    return names


def read_exclusions(path: PathLike, known: Collection[str] = ()) -> dict[str, str]:
    """Each name's reason. Pass the dataset's names as `known`: they settle where a name with spaces ends."""
    return {name: reason or f"listed in {Path(path).name}" for name, reason in _read_entries(path, known).items()}


def exclusion_line(name: str, reason: str) -> str:
    """A line that `read_exclusions` reads back, whatever the name holds."""
    plain = re.fullmatch(r"\w[\w.+-]*", name) and name.lower() not in _HEADINGS
    quoted = '"' + name.replace('"', '""') + '"'
    return f"{name if plain else quoted}\t{' '.join(reason.split())}"


def _read_entries(path: PathLike, known: Collection[str]) -> dict[str, str]:
    text = read_text(path)
    entries: dict[str, str] = {}
    with naming(path):
        is_json = Path(path).suffix.lower() == ".json" or re.match(r'\s*(\[\s*["{]|\{\s*")', text)
        for name, reason in _json_entries(parse_json(text)) if is_json else _text_entries(text, set(known)):
            name = _checked_name(name)
            entries[name] = entries.get(name) or reason
    return entries


def _checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name.strip() or re.search(r"[/\\\x00-\x1f]", name) or name in (".", ".."):
        raise InputError(f"{name!r} is not a name; give the name alone, as text and without a folder")
    return canonical(name.strip())


def _text_entries(text: str, known: set[str]) -> Iterator[tuple[str, str]]:
    lines = [line.strip().lstrip("\ufeff") for line in canonical(text).splitlines()]
    lines = [line for line in lines if line.strip(",;") and not line.startswith(("#", '"#', "sep="))]
    for index, line in enumerate(lines):
        name, rest = _split_line(line, known)
        if index == 0 and name.lower() in _HEADINGS and name not in known and not line.endswith(f'"{name}"'):
            continue
        reason = rest.strip().lstrip(",;:#-–— \t").rstrip(",; \t")
        yield name, next(csv.reader([reason]))[0] if re.fullmatch(r'"([^"]|"")*"', reason) else reason


def _split_line(line: str, known: set[str]) -> tuple[str, str]:
    """The name, and the rest of the line."""
    if quoted := _QUOTED.match(line):
        return quoted[1].replace('""', '"'), quoted[2]
    ends = [len(line), *reversed([match.start() for match in re.finditer(r"[\s,;:]", line[:256])])]
    end = next((end for end in ends if line[:end] in known), None)
    if end is None:
        stops = [
            match.start() for pattern in (_COMMENT, _SEPARATOR, re.compile(r"\s")) if (match := pattern.search(line))
        ]
        # Failing a known name, a marked separator allows spaces in the name, and a plain space does not.
        marked = _SEPARATOR.search(line)
        end = marked.start() if marked and marked[0] == "\t" else min(stops, default=len(line))
    return line[:end], line[end:]


def _json_entries(data: Any) -> Iterator[tuple[Any, str]]:
    if isinstance(data, dict):
        data = next((data[key] for key in _LIST_KEYS if isinstance(data.get(key), list | dict)), data)
    if isinstance(data, dict):
        yield from ((name, _reason(value)) for name, value in data.items())
    elif isinstance(data, list):
        yield from ((_named(item), _reason(item)) if isinstance(item, dict) else (item, "") for item in data)
    else:
        raise InputError('expected ["NAME", ...], [{"object": "NAME"}, ...] or {"NAME": ..., ...}')


def _named(record: dict[str, Any]) -> Any:
    for key in _NAME_KEYS:
        if key in record:
            return record[key]
    raise InputError(f'an entry with keys {", ".join(record)} names no object; expected {{"object": "NAME", ...}}')


def _reason(value: Any) -> str:
    reason = value.get("reason") if isinstance(value, dict) else value
    return reason.strip() if isinstance(reason, str) else ""


def read_heldout_index(path: PathLike) -> dict[str, dict[str, float | None]]:
    """Each object's held-out views as tag → visibility, which is None where the index gives none."""
    data = read_json(path)
    index: dict[str, dict[str, float | None]] = {}
    with naming(path):
        for name, views in _index_entries(data):
            listed = index.setdefault(_checked_name(name), {})
            with naming(name):
                for tag, vis in _index_views(views):
                    if listed.setdefault(tag, vis) != vis:
                        raise InputError(f"view {tag} is listed twice, with different vis; keep one")
    return index


def _index_entries(data: Any) -> list[tuple[Any, Any]]:
    if isinstance(data, dict) and isinstance(data.get("objects"), list | dict):
        data = data["objects"]
    if isinstance(data, dict):
        return list(data.items())
    if isinstance(data, list) and all(isinstance(record, dict) for record in data):
        return [(_named(record), [record] if "tag" in record else record) for record in data]
    raise InputError(_INDEX_SHAPE)


def _index_views(views: Any) -> Iterator[tuple[str, float | None]]:
    if isinstance(views, dict):
        views = views.get("views", views)
    if isinstance(views, dict):
        views = [{"tag": tag} | (value if isinstance(value, dict) else {"vis": value}) for tag, value in views.items()]
    if not isinstance(views, list):
        raise InputError(_INDEX_SHAPE)
    for view in views:
        record = {"tag": view} if isinstance(view, str) else view
        if not isinstance(record, dict) or not isinstance(record.get("tag"), str):
            raise InputError(_INDEX_SHAPE)
        yield _checked_name(record["tag"]), _visibility(record)


def _visibility(record: dict[str, Any]) -> float | None:
    value = record.get("vis", record.get("visibility"))
    if value is None:
        return None
    try:
        vis = float(value)
    except (TypeError, ValueError, OverflowError):
        vis = math.nan
    # The two masks behind the ratio are drawn apart, so it can pass 1 by a little.
    if not 0 <= vis <= 1.5:
        raise InputError(f"view {record['tag']} has vis {value!r}; {_INDEX_SHAPE}, with vis from 0 to 1")
    return vis
