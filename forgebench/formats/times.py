"""A user's file of what each prediction took to make: CSV or JSON, with a time, a peak memory or both."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from forgebench.errors import InputError
from forgebench.formats.csv_rows import bare, object_column, parse_csv
from forgebench.formats.files import canonical, naming, read_json, read_text

# Each unit's size, in seconds or in GiB. Memory is counted in powers of two, however its unit is spelled.
_UNITS = {
    "time": {"s|secs?|seconds": 1, "ms|milliseconds": 1e-3, "mins?|minutes": 60, "h|hours": 3600},
    "memory": {"gi?b": 1, "mi?b": 2**-10, "ki?b": 2**-20, "bytes": 2**-30},
}
_WORDS = {"time": "times?|runtime|latency|duration|elapsed|secs|seconds", "memory": "mem|memory|vram|ram"}
_QUALIFIERS = "(?:peak|max|total|wall|clock|elapsed|inference|generation|gen|gpu|cuda|allocated|reserved|used|usage)*"
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_NO_VALUE = {"", "none", "null", "nan", "na", "n/a", "-"}  # as scripts write for an object that failed
_EXAMPLE = "expected a header such as object,time,memory, in seconds and GiB"

Record = tuple[str, Mapping[str, object]]  # an object's name, and its values by heading


def read_times(path: Path) -> dict[str, dict[str, float]]:
    """Read object → `time` in seconds and `memory` in GiB. A field with no value is left out."""
    found: dict[str, dict[str, float]] = {}
    is_json = path.suffix.lower() == ".json"
    content = read_json(path) if is_json else read_text(path)
    with naming(path):
        for name, record in _json_records(content) if is_json else _csv_records(content):
            for cost, (heading, unit) in _cost_headings(record).items():
                if str(record[heading]).lower() in _NO_VALUE:
                    continue
                value = _number(record[heading], f"the {cost} of {name}") * unit
                if found.setdefault(canonical(name), {}).setdefault(cost, value) != value:
                    raise InputError(f"gives {name} two values of {cost}; keep one row")
        if not found:
            raise InputError(f"holds no time or memory; {_EXAMPLE}")
    return found


def _csv_records(text: str) -> Iterator[Record]:
    table = parse_csv(text, lambda row: object_column(row) is not None and bool(_cost_headings(row)))
    if table is None:
        raise InputError(f"no header found; {_EXAMPLE}")
    names = object_column(table.header) or 0
    for line, fields in table.rows:
        if any(fields[len(table.header) :]):
            raise InputError(f"line {line}: more fields than the header has; quote a number that has a comma")
        if table.seems_cut(line):
            raise InputError(f"line {line}: the last number may be cut short; if it is whole, add a line break")
        if names < len(fields) and fields[names]:
            yield fields[names], dict(zip(table.header, fields, strict=False))


def _json_records(data: object) -> Iterator[Record]:
    if isinstance(data, dict):
        yield from ((name, each if isinstance(each, dict) else {"time": each}) for name, each in data.items())
        return
    for record in data if isinstance(data, list) else [data]:
        if not isinstance(record, dict) or (column := object_column(list(record))) is None:
            raise InputError('expected {"OBJECT": SECONDS}, or records such as {"object": "mug", "time": 1.5}')
        yield str(list(record.values())[column]), record


def _cost_headings(headings: Iterable[str]) -> dict[str, tuple[str, float]]:
    """Find the heading of each cost, and the size of its unit."""
    found: dict[str, tuple[str, float]] = {}
    for heading in headings:
        for cost, units in _UNITS.items():
            word = f"{_QUALIFIERS}(?:{_WORDS[cost]}){_QUALIFIERS}"
            # A unit alone, such as `min` or `bytes`, may be about something else.
            about = f"(?:{word}|(?:peak|gpu|wall|inference){_QUALIFIERS})"
            forms = {word: 1} | {f"{about}(?:in)?(?:{unit})": size for unit, size in units.items()}
            if size := next((size for form, size in forms.items() if re.fullmatch(form, bare(heading))), None):
                if cost in found:
                    raise InputError(f"both {found[cost][0]} and {heading} could be the {cost}; rename one")
                found[cost] = heading, size
    return found


def _number(value: object, what: str) -> float:
    text = str(value)
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise InputError(f"{what} is {text}, whose comma may mark thousands or decimals; write it without one")
    if not (_NUMBER.fullmatch(text) and 0 <= (number := float(text.replace(",", "."))) < math.inf):
        raise InputError(f"{what} is {text!r}; expected a number of 0 or more, with any unit in the heading")
    return number
