"""CSV files with a row for each object, as scripts and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median_high

from forgebench.errors import InputError
from forgebench.formats.files import naming, read_text

OBJECT_HEADINGS = ("object", "obj", "objectname", "objname", "objectid", "objid", "name", "scene", "uid", "id")
# A spreadsheet runs text that starts so as a formula, unless an apostrophe guards it.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+−]?\d*(?:[.,](\d*))?([eE][-+]?\d*)?")
_AMPLE_DECIMALS = 6


@dataclass(frozen=True)
class CsvFile:
    header: list[str]
    rows: list[tuple[int, list[str]]]  # line number, fields
    above: list[list[str]]  # the filled rows before the header, such as a title
    ends_in_line_break: bool

    def seems_cut(self, line: int) -> bool:
        """Tell whether the row on `line` ends the file within a number: one with fewer digits than those like it."""
        if self.ends_in_line_break or line != self.rows[-1][0]:
            return False
        *before, last = self.rows[-1][1]
        if not (number := _NUMBER.fullmatch(last)) or not last:
            return False
        column = [fields[len(before)] for _, fields in self.rows[:-1] if len(fields) > len(before)]
        alike = [match for field in column or before if field and (match := _NUMBER.fullmatch(field))]
        if exponent := number[2]:
            return len(exponent) < max((len(match[2] or "") for match in alike), default=0) or not last[-1].isdigit()
        if not alike:
            return False
        usual = median_high(len(match[1] or "") for match in alike)
        return len(number[1] or "") < min(usual, _AMPLE_DECIMALS) or all(match[2] for match in alike)


def bare(heading: str) -> str:
    """Strip a heading of case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", heading.lower())


def without_formula_guard(field: str) -> str:
    return field[1:] if field.startswith("'") and field[1:].startswith(FORMULA_STARTS) else field


def read_csv(path: Path, is_header: Callable[[list[str]], bool]) -> CsvFile | None:
    text = read_text(path)
    with naming(path):
        return parse_csv(text, is_header)


def parse_csv(text: str, is_header: Callable[[list[str]], bool]) -> CsvFile | None:
    """Find the first row that `is_header` accepts. The delimiter is the one that makes it a header."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [without_formula_guard(field.strip()) for field in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"line {reader.line_num}: {error}; check its quotes") from None
        rows = [row for row in rows if any(row[1])]
        for index, (_, header) in enumerate(rows):
            if is_header(header):
                # Shards joined with `cat` repeat the header.
                below = [row for row in rows[index + 1 :] if row[1] != header]
                is_ended = not below or below[-1][0] <= text.count("\n")
                return CsvFile(header, below, [fields for _, fields in rows[:index]], is_ended)
    return None


def object_column(header: list[str], names: Iterable[str] = OBJECT_HEADINGS) -> int | None:
    headings = [bare(heading) for heading in header]
    return next((headings.index(name) for name in names if name in headings), None)
