"""STL, binary or ASCII. It has no colour and no shared vertices."""

import re

import numpy as np

from forgebench.errors import InputError
from forgebench.formats import limits
from forgebench.formats.mesh.context import ReadContext
from forgebench.formats.mesh.model import Part
from forgebench.formats.mesh.parts import make_part
from forgebench.formats.text_numbers import Lines

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


def read_parts(data: bytes, _context: ReadContext) -> list[Part]:
    # Binary files may start with "solid" too, but their face count has a zero byte or matches their size.
    count = int.from_bytes(data[80:_HEADER_BYTES], "little")
    is_text = b"\0" not in data[:1024] and len(data) != _HEADER_BYTES + count * _FACET.itemsize
    vertices = _ascii_vertices(data) if is_text else _binary_vertices(data, count)
    return [make_part(vertices, np.arange(len(vertices), dtype=np.int32).reshape(-1, 3))] if len(vertices) else []


def _binary_vertices(data: bytes, count: int) -> np.ndarray:
    room = (len(data) - _HEADER_BYTES) // _FACET.itemsize
    if room < count:
        raise InputError(f"truncated: it declares {count:,} triangles and holds fewer; is it still being written?")
    if room > count:
        raise InputError(f"malformed: it declares {count:,} triangles and holds {room:,}; is it still being written?")
    limits.within_limit(count, limits.FACES, "faces")
    return np.frombuffer(data, _FACET, count, _HEADER_BYTES)["corners"].reshape(-1, 3)


def _ascii_vertices(data: bytes) -> np.ndarray:
    if not re.match(rb"(?i)(\xef\xbb\xbf)?\s*solid", data):
        raise InputError("not a mesh: it is neither binary STL nor text that starts with `solid`; check its suffix")
    lines = Lines(data)
    facets, ends = lines.starting(b"facet"), lines.starting(b"endsolid")
    if not len(ends) or (len(facets) and ends[-1] < facets[-1]):
        raise InputError("truncated: it does not end with `endsolid`; is it still being written or copied?")
    vertex = lines.statements(b"vertex", np.float64)
    per_facet = np.diff(np.searchsorted(vertex.lines, facets), append=len(vertex.lines))
    if (vertex.counts != 3).any() or (per_facet != 3).any() or len(vertex.lines) != 3 * len(facets):
        raise InputError("malformed: each facet needs three `vertex x y z` lines; export it again")
    return vertex.values.reshape(-1, 3)
