"""Object lists, exclusion lists and the held-out index, as people save them."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.formats.csv_rows import OBJECT_HEADINGS, bare, object_column, parse_csv
from forgebench.formats.files import PathLike, canonical, naming, parse_json, read_text

LIST_SHAPES = 'expected a name on each line, or JSON: ["NAME", ...], [{"object": "NAME"}, ...] or {"NAME": ..., ...}'

_NAME_KEYS = ("object", "obj", "name", "object_name", "obj_name", "object_id", "obj_id", "uid", "id")
_OBJECT_KEYS = ("selections", "selection", "objects", "items")
_EXCLUSION_KEYS = ("excluded", "excluded_objects", *_OBJECT_KEYS)
_COMMENT_LINE = re.compile(r"^[ \t\ufeff]*(?:#|//).*", re.MULTILINE)
_NAME_HEADINGS = (*OBJECT_HEADINGS, "objects")
# A table may list every object, with a column that says which are excluded or which are kept.
_EXCLUDING_HEADINGS = ("excluded", "exclude", "isexcluded", "skip", "skipped", "drop", "dropped", "bad", "isbad")
_KEEPING_HEADINGS = ("included", "include", "isincluded", "keep", "kept", "valid", "isvalid", "use")
_YES = ("true", "t", "yes", "y", "1", "1.0", "x", "✓", "excluded")
_NO = ("false", "f", "no", "n", "0", "0.0", "", "-", "none", "nan")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_INDEX_SHAPE = 'expected {"OBJECT": [{"tag": "cam00", "vis": 0.81}, ...], ...}'


@dataclass(frozen=True)
class _Entry:
    name: Any
    reason: str = ""
    fields: Mapping[str, Any] = field(default_factory=dict)  # its row of a table, or its JSON record


def read_object_list(path: PathLike, known: Collection[str] = ()) -> list[str]:
    """Names in the file's order, each once. `known` names settle where a name with spaces ends."""
    names = list(dict.fromkeys(entry.name for entry in _read_entries(path, known, _OBJECT_KEYS)))
    if not names:
        raise InputError(f"{path}: lists no objects; write one name a line")
    return names


def read_exclusions(path: PathLike, known: Collection[str] = ()) -> dict[str, str]:
    """Each name's reason. Pass the dataset's names as `known`: they settle where a name with spaces ends."""
    reasons: dict[str, str] = {}
    for entry in _read_entries(path, known, _EXCLUSION_KEYS):
        with naming(path):
            if _is_excluded(entry):
                reasons[entry.name] = reasons.get(entry.name) or entry.reason
    return {name: reason or f"listed in {Path(path).name}" for name, reason in reasons.items()}


def _is_excluded(entry: _Entry) -> bool:
    for heading, value in entry.fields.items():
        if bare(heading) in _EXCLUDING_HEADINGS + _KEEPING_HEADINGS:
            if (answer := str(value).strip().lower()) not in _YES + _NO:
                raise InputError(f"{entry.name} has {value!r} under {heading}; write true or false")
            return (answer in _YES) == (bare(heading) in _EXCLUDING_HEADINGS or answer == "excluded")
    # Such a table may have been saved without its header.
    return re.split("[,;]", entry.reason)[0].lower() != "false"


def exclusion_line(name: str, reason: str) -> str:
    """A line that `read_exclusions` reads back, whatever the name holds."""
    plain = re.fullmatch(r"\w[\w.+-]*", name)
    quoted = '"' + name.replace('"', '""') + '"'
    return f"{name if plain else quoted}\t{' '.join(reason.split())}"


def _uncommented(path: PathLike, known: Set[str] = frozenset()) -> str:
    """A line that starts with an object's name, such as `#12_cup`, is no comment."""

    def kept(line: re.Match[str]) -> str:
        return line[0] if _split_line(line[0].lstrip(" \t\ufeff"), known)[0] in known else ""

    return _COMMENT_LINE.sub(kept, canonical(read_text(path)))


def _read_entries(path: PathLike, known: Collection[str], list_keys: tuple[str, ...]) -> list[_Entry]:
    names = set(known)
    text, suffix = _uncommented(path, names), Path(path).suffix.lower()
    with naming(path):
        if suffix == ".json" or re.match(r'\s*(\[\s*["{]|\{\s*")', text):
            listed = _json_entries(parse_json(text), names, list_keys)
        else:
            # Joining two files leaves the second one's byte order mark at the start of a line.
            lines = [line.lstrip("\ufeff") for line in re.split("(?<=\n)", text)]
            lines = [line for line in lines if not line.strip().startswith(("sep=", "```"))]
            table = _table_entries(lines, names)
            listed = _line_entries(lines, names) if table is None else table
        return [_Entry(_checked_name(entry.name), " ".join(entry.reason.split()), entry.fields) for entry in listed]


def _checked_name(name: Any) -> str:
    if not isinstance(name, str) or not name.strip() or re.search(r"[/\\\x00-\x1f]", name) or name in (".", ".."):
        raise InputError(f"{name!r} is not a name; give the name alone, as text and without a folder")
    return canonical(name.strip())


def _table_entries(lines: list[str], known: set[str]) -> list[_Entry] | None:
    """Read the rows under a spreadsheet's header, whatever its columns' order. Return None if there is no header."""

    def names_object(row: list[str]) -> bool:
        return not known.isdisjoint([*row, *" ".join(row).split()])

    def is_header(row: list[str]) -> bool:
        return len(row) > 1 and object_column(row, _NAME_HEADINGS) is not None and not names_object(row)

    filled = [line.strip() for line in lines if line.strip()]
    if filled and filled[0].strip('"').isidentifier() and is_header([filled[0].strip('"'), ""]):
        return _line_entries(filled[1:], known)
    table = parse_csv("".join(lines), is_header)
    if table is None or any(map(names_object, table.above)):
        return None
    # Below the first line, a full header or known objects tell a table under a title from an object called `name`.
    is_full = object_column(table.header, ("reason", *_EXCLUDING_HEADINGS, *_KEEPING_HEADINGS)) is not None
    if table.above and not is_full and not any(names_object(row) for _, row in table.rows):
        return None
    headings = [bare(heading) for heading in table.header]
    name_heading = headings[object_column(headings, _NAME_HEADINGS) or 0]
    records = [dict(zip(headings, [*row, *[""] * len(headings)], strict=False)) for _, row in table.rows]
    return [_Entry(record[name_heading], record.get("reason", ""), record) for record in records]


def _line_entries(lines: list[str], known: set[str]) -> list[_Entry]:
    entries = []
    for line in filter(None, (line.strip().strip(",;") for line in lines)):
        name, rest = _split_line(line, known)
        reason = rest.lstrip(",;:#-–— \t").strip()
        # Taking further names for a reason would shrink the list in silence.
        words = re.findall(r"[^\s,;]+", re.split(r"\s#", rest)[0])
        if (others := [word for word in words if word in known]) and (
            words[0] in known or len(others) > len(words) / 2
        ):
            raise InputError(f"{name} and {others[0]} are on one line; write one name a line")
        quoted = _QUOTED.fullmatch(reason)
        entries.append(_Entry(name, quoted[1].replace('""', '"') if quoted else reason))
    return entries


def _split_line(line: str, known: Set[str]) -> tuple[str, str]:
    """The name, and the rest of the line. An unknown name ends at a tab, or else at the first space or separator."""
    if quoted := _QUOTED.match(line):
        return quoted[1].replace('""', '"'), line[quoted.end() :]
    ends = [match.start() for match in re.finditer(r"[\s,;:]", line[:256])] + [len(line)]
    end = next((end for end in reversed(ends) if line[:end] in known), None)
    if end is None:
        end = line.index("\t") if "\t" in line and not re.search(r"\s#", line.partition("\t")[0]) else ends[0]
    return line[:end], line[end:]


def _json_entries(data: Any, known: set[str], list_keys: tuple[str, ...]) -> list[_Entry]:
    if isinstance(data, dict):
        data = next((data[key] for key in list_keys if isinstance(data.get(key), list | dict)), data)
    if isinstance(data, list):
        return [_json_entry(_named(item), item) if isinstance(item, dict) else _Entry(item) for item in data]
    if not isinstance(data, dict):
        raise InputError(LIST_SHAPES)
    entries: list[_Entry] = []
    for key, value in data.items():
        if value is False:
            continue
        if key in _EXCLUSION_KEYS and key not in known:
            raise InputError(f"has {key!r}, but no list under 'objects'; {LIST_SHAPES}")
        # {"frame_offset": ["cup_001", ...]} groups names under their reason.
        is_group = key not in known and isinstance(value, list) and known.intersection(map(str, value))
        entries += [_Entry(name, key) for name in value] if is_group else [_json_entry(key, value)]
    return entries


def _named(record: dict[str, Any]) -> Any:
    for key in _NAME_KEYS:
        if key in record:
            return record[key]
    raise InputError(f'an entry with keys {", ".join(record)} names no object; expected {{"object": "NAME", ...}}')


def _json_entry(name: Any, value: Any) -> _Entry:
    fields = value if isinstance(value, dict) else {"reason": value}
    return _Entry(name, reason if isinstance(reason := fields.get("reason"), str) else "", fields)


def read_heldout_index(path: PathLike) -> dict[str, dict[str, float | None]]:
    """Each object's held-out views as tag → visibility, which is None where the index gives none."""
    text = _uncommented(path)
    index: dict[str, dict[str, float | None]] = {}
    with naming(path):
        if not text.lstrip().startswith(("{", "[")):
            raise InputError(f"is not JSON; {_INDEX_SHAPE}")
        for name, views in _index_entries(parse_json(text)):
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
