"""The header of a PLY file."""

import os
from dataclasses import dataclass, field
from typing import BinaryIO

from forgebench.errors import InputError

_BYTE_ORDERS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4",
    "int8": "i1", "uint8": "u1", "int16": "i2", "uint16": "u2", "int32": "i4", "uint32": "u4",
    "int64": "i8", "uint64": "u8", "float": "f4", "double": "f8", "float16": "f2", "float32": "f4", "float64": "f8",
}  # fmt: skip
_LONGEST_HEADER = 2**20


@dataclass(frozen=True)
class Property:
    name: str
    dtype: str  # NumPy's code, without a byte order
    length_dtype: str | None = None  # for a list


@dataclass(frozen=True)
class Element:
    count: int
    properties: dict[str, Property] = field(default_factory=dict)


@dataclass(frozen=True)
class Header:
    byte_order: str | None  # None for ASCII
    elements: dict[str, Element]
    comments: tuple[str, ...]
    size: int  # in bytes

    @property
    def texture_files(self) -> list[str]:
        comments = [comment.split(maxsplit=1) for comment in self.comments]
        return [words[1].strip('"') for words in comments if len(words) == 2 and words[0].lower() == "texturefile"]


def read_header(stream: BinaryIO) -> Header:
    """Raises InputError without the file's name: use it inside `files.naming`."""
    if stream.readline(16).removeprefix(b"\xef\xbb\xbf").strip().lower() != b"ply":
        raise InputError("not a mesh: it does not start with `ply`; check its suffix")
    encoding, comments = None, []
    elements: dict[str, Element] = {}
    element = None
    while (raw := stream.readline(_LONGEST_HEADER)).endswith(b"\n") and stream.tell() < _LONGEST_HEADER:
        line = os.fsdecode(raw).strip()
        match line.split():
            case ["end_header"] if encoding:
                return Header(_BYTE_ORDERS[encoding], elements, tuple(comments), stream.tell())
            case ["format", name, _] if name in _BYTE_ORDERS:
                encoding = name
            case ["comment", *_]:
                comments.append(line.removeprefix("comment").strip())
            case ["element", name, count] if count.isdecimal() and len(count) < 20 and name not in elements:
                element = elements[name] = Element(int(count))
            case ["property", *types, name] if element and name not in element.properties and _are_types(types):
                element.properties[name] = Property(name, *(_TYPES[word] for word in reversed(types[-2:])))
            case ["end_header" | "format" | "element" | "property", *_]:
                raise InputError(f"malformed PLY header line {line[:80]!r}")
    raise InputError("truncated: its PLY header has no end; is it still being written or copied?")


def _are_types(words: list[str]) -> bool:
    if len(words) == 3 and words[0] == "list":
        return _TYPES.get(words[1], "f")[0] in "iu" and words[2] in _TYPES
    return len(words) == 1 and words[0] in _TYPES
