"""The elements of a PLY file, ASCII or binary, as arrays."""

import struct
from dataclasses import dataclass
from io import BytesIO
from typing import TypeAlias

import numpy as np

from forgebench.errors import InputError
from forgebench.formats.mesh.ply.header import Element, Header, read_header
from forgebench.formats.mesh.polygons import positions_in_runs
from forgebench.formats.text_numbers import parse_numbers

_TRUNCATED = "truncated: it holds less than its PLY header declares; is it still being written or copied?"


@dataclass(frozen=True)
class Lists:
    """A list property: every row's values end to end, and each row's length."""

    values: np.ndarray
    lengths: np.ndarray


Columns: TypeAlias = dict[str, np.ndarray | Lists]


def read_ply(data: bytes) -> tuple[Header, dict[str, Columns]]:
    """Each element's properties by name, in their declared types. Binary columns are read-only views of `data`.

    Raises InputError without the file's name: use it inside `files.naming`.
    """
    header = read_header(BytesIO(data))
    if header.byte_order:
        body = np.frombuffer(data, np.uint8, offset=header.size)
    else:
        body = parse_numbers(data[header.size :], np.float64).view(np.uint8)
    elements = {}
    for name, element in header.elements.items():
        elements[name], size = _read_element(body, element, header.byte_order)
        body = body[size:]
    if body.tobytes().strip(b" \r\n\0") if header.byte_order else len(body):
        raise InputError("malformed: it holds more than its PLY header declares; export it again")
    return header, elements


def _read_element(body: np.ndarray, element: Element, byte_order: str | None) -> tuple[Columns, int]:
    """The columns, and their size in bytes. ASCII is read as binary in which every value is a float64."""
    layout = [
        (_stored(item.dtype, byte_order), _stored(item.length_dtype, byte_order) if item.length_dtype else None)
        for item in element.properties.values()
    ]
    if element.count * sum((value if length is None else length).itemsize for value, length in layout) > len(body):
        raise InputError(_TRUNCATED)
    columns, size = _equal_rows(body, element.count, layout) or _unequal_rows(body, element.count, layout)
    if not byte_order:
        columns = [
            _declared(column, item.dtype) for column, item in zip(columns, element.properties.values(), strict=True)
        ]
    return dict(zip(element.properties, columns, strict=True)), size


_Layout: TypeAlias = list[tuple[np.dtype, np.dtype | None]]  # each property's value type and, for a list, length type


def _stored(code: str, byte_order: str | None) -> np.dtype:
    return np.dtype(byte_order + code if byte_order else np.float64)


def _declared(column: np.ndarray | Lists, code: str) -> np.ndarray | Lists:
    if isinstance(column, Lists):
        return Lists(np.asarray(_declared(column.values, code)), column.lengths)
    with np.errstate(invalid="ignore", over="ignore"):
        values = column.astype(code)
    if code[0] != "f" and (values != column).any():
        raise InputError(f"malformed: a value does not fit the type ({values.dtype}) that its PLY header declares")
    return values


def _walk(body: np.ndarray, count: int, layout: _Layout) -> tuple[np.ndarray, int]:
    """The (count, lists) lengths of the lists in `count` rows, and the rows' size, found one row at a time."""
    steps, gap = [], 0
    for value, length in layout:
        if length is None:
            gap += value.itemsize
        else:
            code = f"{length.str[0].replace('|', '<')}{length.char.replace('l', 'q').replace('L', 'Q')}"
            steps.append((gap, struct.Struct(code).unpack_from, length.itemsize, value.itemsize))
            gap = 0
    view, at, lengths = body.data, 0, []
    try:
        for _ in range(count):
            for skipped, unpack, length_size, value_size in steps:
                (size,) = unpack(view, at + skipped)
                if size < 0 or size % 1:
                    raise InputError(f"malformed: a PLY list has length {size}; export it again")
                lengths.append(size)
                at += skipped + length_size + int(size) * value_size
            at += gap
    except (struct.error, OverflowError):
        raise InputError(_TRUNCATED) from None
    if at > len(body):
        raise InputError(_TRUNCATED)
    return np.array(lengths, np.int64).reshape(count, len(steps)), at


def _equal_rows(body: np.ndarray, count: int, layout: _Layout) -> tuple[list[np.ndarray | Lists], int] | None:
    """Views of the columns, if every row's lists are as long as the first row's."""
    first, row_size = _walk(body, min(count, 1), layout)
    if not count or count * row_size > len(body):
        return None
    columns: list[np.ndarray | Lists] = []
    sizes, at = iter(first[0].tolist()), 0
    for value, length in layout:
        if length is None:
            columns.append(np.ndarray(count, value, body, at, (row_size,)))
            at += value.itemsize
            continue
        size = next(sizes)
        if (np.ndarray(count, length, body, at, (row_size,)) != size).any():
            return None
        values = np.ndarray((count, size), value, body, at + length.itemsize, (row_size, value.itemsize))
        columns.append(Lists(values.ravel(), np.full(count, size)))
        at += length.itemsize + size * value.itemsize
    return columns, count * row_size


def _unequal_rows(body: np.ndarray, count: int, layout: _Layout) -> tuple[list[np.ndarray | Lists], int]:
    lengths, size = _walk(body, count, layout)
    list_sizes = np.array([value.itemsize for value, length in layout if length is not None], np.int64)
    row_sizes = lengths @ list_sizes + sum((value if length is None else length).itemsize for value, length in layout)
    at = np.cumsum(row_sizes) - row_sizes
    columns: list[np.ndarray | Lists] = []
    lists = iter(lengths.T)
    for value, length in layout:
        # A value at every byte offset, so that one index gathers them whatever their alignment.
        anywhere = np.ndarray(max(size - value.itemsize + 1, 0), value, body, 0, (1,))
        if length is None:
            columns.append(anywhere[at])
            at = at + value.itemsize
        else:
            sizes = next(lists)
            offsets = np.repeat(at + length.itemsize, sizes) + positions_in_runs(sizes) * value.itemsize
            columns.append(Lists(anywhere[offsets], sizes))
            at = at + length.itemsize + sizes * value.itemsize
    return columns, size
