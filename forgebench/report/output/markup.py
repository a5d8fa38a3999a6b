"""Users' text, made safe for Markdown, LaTeX and CSV; and JSON that stays valid with an infinite PSNR."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from forgebench.formats.csv_rows import FORMULA_STARTS

_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
# An underscore between letters or digits is never emphasis, and names are full of those.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX_SPECIAL = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}",
    "<": r"\textless{}", ">": r"\textgreater{}", '"': r"{\ttfamily\char34}", "`": r"\textasciigrave{}",
    # At the start of a row, `\\` would take these as its own arguments.
    "[": "{[}", "]": "{]}", "*": "{*}",
    "↑": r"$\uparrow$", "↓": r"$\downarrow$", "−": "$-$", "∞": r"$\infty$",
}  # fmt: skip
_PDFLATEX_SYMBOLS = "ßøØæÆœŒłŁ×°±²³µ·–—‘’“”…†"
_PDFLATEX_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", _BLANKS.sub(" ", text)).translate(_HTML_ENTITIES)


def latex_text(text: str) -> str:
    characters = unicodedata.normalize("NFC", _BLANKS.sub(" ", text))
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_character, characters)))


def _latex_character(character: str) -> str:
    if character in _LATEX_SPECIAL or character.isascii() or character in _PDFLATEX_SYMBOLS:
        return _LATEX_SPECIAL.get(character, character)
    apart = unicodedata.normalize("NFD", character)
    if ord(character) < 0x180 and apart[0].isascii() and apart[1] in _PDFLATEX_ACCENTS:
        return character
    # pdfLaTeX stops at a character that it has no glyph for. XeLaTeX and LuaLaTeX, which define \Umathcode, do not.
    return rf"\ifdefined\Umathcode {character}\else{{[}}U+{ord(character):04X}{{]}}\fi{{}}"


def csv_text(records: Sequence[Mapping[str, Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers keep every digit."""
    text = io.StringIO()
    rows = [records[0], *(record.values() for record in records)]
    csv.writer(text, lineterminator="\n").writerows(map(_csv_field, row) for row in rows)
    return text.getvalue()


def _csv_field(field: str | float | None) -> str | float | None:
    if not isinstance(field, str):
        return field
    return ("'" if field.startswith(FORMULA_STARTS) else "") + field.replace("\r", " ")


def json_text(data: Any) -> str:
    return json.dumps(_spell_infinity(data), indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def json_by_line(data: Mapping[str, Any]) -> str:
    """Write a large mapping with an entry on each line. Python indents JSON several times more slowly."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
    return "{" + ",".join(f"\n{encode(key)}: {encode(_spell_infinity(data[key]))}" for key in data) + "\n}\n"


def _spell_infinity(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _spell_infinity(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_spell_infinity(value) for value in data]
    return str(data) if isinstance(data, float) and math.isinf(data) else data
