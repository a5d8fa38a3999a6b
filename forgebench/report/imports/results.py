"""Another evaluator's per-object results.csv and results.json files, shards included."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from forgebench.errors import InputError
from forgebench.formats.csv_rows import OBJECT_HEADINGS, bare, object_column, read_csv
from forgebench.formats.files import canonical, read_json
from forgebench.metrics.means import finite_mean
from forgebench.metrics.sets import NO_OBJECT_VALUE
from forgebench.report.imports.headings import OBJECT, Headings, spelling_of
from forgebench.report.table.columns import Column

_NO_VALUE = ("", "nan", "none", "null", "na", "n/a", "#n/a", "-", "–", "—")
# No shipped metric comes near this, so a larger value stands for a failure, and a comma is the decimal mark.
_LARGEST, _ROUNDING = 1000, 0.001
_THOUSANDS = re.compile(r"[-−+]?[1-9]\d{0,2},\d{3}")
# A file with several values under one of these has more than a row an object, and "last wins" would hide that.
_ONE_VALUE_ONLY = ("method", "setting", "dataset", "view", "tag")
_NOT_VIEWS = re.compile(r"(std|sd|sem|var|median|min|max|sum|total|count)(dev|ev|err|iance|imum)?")
# Such a row may hold zeros in place of scores.
_FAILED_STATUS = ("fail", "err", "miss", "skip", "timeout", "timed", "crash", "oom")


@dataclass
class ImportedRow:
    name: str
    where: str
    means: dict[str, float] = field(default_factory=dict)  # by column key
    views: dict[str, dict[str, float]] = field(default_factory=dict)  # column key → tag → value
    broken: bool = False


@dataclass
class ForeignResults:
    rows: dict[str, ImportedRow]  # the last complete row of each object
    conflicts: list[str]
    incomplete: list[str]
    matched: dict[str, str]  # their heading → our column key
    ignored: list[str]
    strangers: list[str]
    of_sets: list[str]  # their headings of set metrics


def read_results(paths: Sequence[Path], known: Headings, objects: Collection[str]) -> ForeignResults:
    """Rows that name none of `objects`, such as a line of totals, are listed and not read."""
    reader, mapping = _Reader(known, objects), known.mapping
    rows = [row for path in paths for row in reader.read(path)]
    if not rows:
        found = f"it has {reader.strangers[0]!r}" if reader.strangers else "it has no rows"
        raise InputError(
            f"{paths[0]} names none of the dataset's objects, such as {min(objects)!r}: {found}; "
            "--map THEIRS=object chooses the column of names"
        )
    if unused := {key for key in mapping if mapping[key] != OBJECT} - set(map(spelling_of, reader.headings)):
        raise InputError(f"--map: no column {', '.join(sorted(unused))}; there are {', '.join(reader.headings)}")
    wanted = {key for row in rows for key in row.means}
    of_sets = [heading for heading in reader.headings if known.is_of_a_set(heading) and not known.column(heading)]
    if of_sets and not wanted:
        raise InputError(f"{paths[0]}: {set_metrics_note(of_sets)}; name any other with --map THEIRS=OURS")
    if not wanted:
        raise InputError(
            f"{paths[0]}: no metric found among {', '.join(reader.headings) or 'its rows'}; "
            "name each with --map THEIRS=OURS, such as --map lpips=nv_lpips"
        )
    # An object may have no novel view at all, so a row without any of those columns can still be complete.
    without_nv = {key for key in wanted if known.columns[key].part != "nv"}
    kept: dict[str, ImportedRow] = {}
    conflicts, incomplete = [], []
    for row in rows:
        earlier = kept.get(row.name)
        has_less = earlier is not None and len(row.means) < len(earlier.means)
        if row.broken or has_less or not row.means or set(row.means) not in (wanted, without_nv):
            lacking = ", ".join(key for key in known.columns if key in wanted - set(row.means))
            incomplete.append(f"{row.name} ({row.where}) " + (f"lacks {lacking}" if lacking else "is not finished"))
            continue
        if earlier and any(row.means[key] != value for key, value in earlier.means.items()):
            conflicts.append(f"{row.name}: {row.where} replaces {earlier.where}")
        kept[row.name] = row
    matched = {heading: column.key for heading, column in reader.headings.items() if column}
    ignored = [name for name in reader.headings if name not in matched and bare(name) not in reader.object_headings]
    ignored = [name for name in ignored if name not in of_sets]
    return ForeignResults(kept, conflicts, incomplete, matched, ignored, list(dict.fromkeys(reader.strangers)), of_sets)


def set_metrics_note(headings: Sequence[str]) -> str:
    return f"{', '.join(headings)} cannot be imported, since {NO_OBJECT_VALUE}"


class _Reader:
    def __init__(self, known: Headings, objects: Collection[str]) -> None:
        self.known, self.mapping = known, known.mapping
        self.objects = {canonical(name): name for name in objects}
        self.strangers: list[str] = []
        self.object_headings = [theirs for theirs, ours in self.mapping.items() if ours == OBJECT] or OBJECT_HEADINGS
        self.headings: dict[str, Column | None] = {}
        self.only_values: dict[str, Any] = {}
        self._meaning = cache(self._meaning_of)  # every row has the same fields

    def read(self, path: Path) -> Iterator[ImportedRow]:
        return self._json_rows(path) if path.suffix.lower() == ".json" else self._csv_rows(path)

    def _csv_rows(self, path: Path) -> Iterator[ImportedRow]:
        csv_file = read_csv(path, lambda row: len(row) > 1 and object_column(row, self.object_headings) is not None)
        if csv_file is None:
            raise InputError(f"{path}: no header with a column of object names; name it with --map THEIRS=object")
        names = object_column(csv_file.header, self.object_headings) or 0
        width = max(index for index, heading in enumerate(csv_file.header) if heading) + 1
        for line, fields in csv_file.rows:
            if len(fields) > names and fields[names] and (name := self._known(fields[names])):
                pairs = [
                    ((heading,), value) for heading, value in zip(csv_file.header, fields, strict=False) if heading
                ]
                # A worker killed in mid-line leaves too few fields, or too many once another line is appended.
                if len(fields) < width or any(fields[width:]):
                    yield ImportedRow(name, f"{path}, line {line}", broken=True)
                elif csv_file.seems_cut(line) and self._meaning((csv_file.header[width - 1],))[2]:
                    remedy = f"it stops at {fields[-1]}; if that number is whole, end the file with a line break"
                    yield ImportedRow(name, f"{path}, line {line}: {remedy}", broken=True)
                else:
                    yield self._row(name, f"{path}, line {line}", pairs)

    def _json_rows(self, path: Path) -> Iterator[ImportedRow]:
        data = read_json(path)
        if isinstance(data, dict):
            data = next((data[key] for key in ("results", "objects", "per_object") if key in data), data)
        records = data.items() if isinstance(data, dict) else enumerate(data if isinstance(data, list) else [None])
        for key, record in records:
            name = key
            if isinstance(key, int) and isinstance(record, dict):
                index = object_column(list(record), self.object_headings)
                name = None if index is None else str(list(record.values())[index])
            if not isinstance(name, str):
                raise InputError(f'{path}: expected {{object: {{metric: value}}}}, or a list of {{"object": ...}}')
            where = str(path) if name == key else f"{path}, entry {key + 1}"
            if name := self._known(name):
                yield self._row(name, where, list(_leaves(record)) if isinstance(record, dict) else [])

    def _known(self, name: str) -> str | None:
        if canonical(name) not in self.objects:
            self.strangers.append(name)
        return self.objects.get(canonical(name))

    def _row(self, name: str, where: str, fields: Sequence[tuple[tuple[str, ...], Any]]) -> ImportedRow:
        row = ImportedRow(name, where)
        sources: dict[tuple[str, str], str] = {}
        for keys, value in fields:
            heading, tag, column = self._meaning(keys)
            if column is None:
                self._check_remark(row, spelling_of(heading), value)
                row.broken |= bool(tag and keys[-1] == "error" and value)
                continue
            if (key := column.key, tag) in sources:
                both = f"{sources[key, tag]} and {heading}"
                raise InputError(f"{where}: {both} both read as {key}; leave one out with --map THEIRS=")
            sources[key, tag] = heading
            try:
                number = _number(value, column)
            except InputError as error:
                raise InputError(f"{where}, {heading} of {name}: {error}") from None
            if number is None:
                row.broken |= bool(tag)
            elif tag:
                row.views.setdefault(key, {})[tag] = number
            else:
                row.means[key] = number
        tags = {(self.known.columns[key].part, frozenset(views)) for key, views in row.views.items()}
        row.broken |= len(tags) > len(dict(tags))  # a view lacks a metric that the others of its part have
        for key, views in row.views.items():
            # The file's own mean stands, unless one infinite view has made it infinite.
            if key not in row.means or math.isinf(row.means[key]):
                row.means[key] = finite_mean(views.values()).value
        return row

    def _meaning_of(self, keys: tuple[str, ...]) -> tuple[str, str, Column | None]:
        """The heading of the field under these nested keys, its view if it has one, and our column."""
        heading, tag = ".".join(keys), ""
        if len(keys) > 2 and not self.known.column(heading) and not _NOT_VIEWS.fullmatch(bare(keys[-2])):
            # Geometry has no views: its "raw" and "aligned" are variants, and must not be averaged.
            of_views = self.known.column(short := f"{keys[0]}.{keys[-1]}")
            if of_views is None or of_views.part != "geometry":
                heading, tag = short, keys[-2]
        column = self.headings[heading] = self.known.column(heading)
        return heading, tag, column

    def _check_remark(self, row: ImportedRow, heading: str, value: Any) -> None:
        if heading in self.mapping:
            return
        if heading == "status" and str(value).lower().startswith(_FAILED_STATUS):
            row.broken = True
        if heading in _ONE_VALUE_ONLY and value and self.only_values.setdefault(heading, value) != value:
            raise InputError(
                f"{row.where}: {heading} is {value} here and {self.only_values[heading]} above; "
                "import a row for each object, of one method and setting at a time"
            )


def _leaves(data: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(data, list) and all(isinstance(view, dict) for view in data):
        data = {str(view.get("tag", view.get("view", index))): view for index, view in enumerate(data)}
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _leaves(value, (*keys, key))
    else:
        yield keys, data


def _number(value: Any, column: Column) -> float | None:
    metric = column.declaration
    largest = math.inf if metric.function_sha256 else _LARGEST
    if largest > _LARGEST and _THOUSANDS.fullmatch(str(value).strip()):
        raise InputError(f"the comma in {value} may mark thousands or decimals; write the number without it")
    number = value if isinstance(value, float) and not math.isnan(value) else _parse_number(value)
    if number is None or (number == math.inf and metric.may_be_infinite):
        return number
    if not max(metric.low - _ROUNDING, -largest) < number < min(metric.high + _ROUNDING, largest):
        is_percent = metric.high == 1 and number > 0
        remedy = "write 0.85 or 85%, not 85" if is_percent else "correct it or leave it empty"
        raise InputError(f"{value} is out of range for {column.title()}; {remedy}")
    return number


def _parse_number(value: Any) -> float | None:
    text = str(value).strip().lower()
    if text in _NO_VALUE:
        return None
    try:
        number = float(text.replace(",", ".").replace("−", "-").replace("∞", "inf").removesuffix("%"))
    except ValueError:
        raise InputError(f"{value!r} is not a number; correct it or leave it empty") from None
    return number / 100 if text.endswith("%") else number
