"""Point clouds: a PLY with no faces, a NumPy array, or text with a point on each line."""

import re
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from forgebench.errors import InputError
from forgebench.formats import limits
from forgebench.formats.arrays import read_npy
from forgebench.formats.files import PathLike, naming, open_file, read_bytes
from forgebench.formats.hashing import sha256_bytes
from forgebench.formats.mesh.model import Mesh, Part
from forgebench.formats.mesh.parts import finite_floats
from forgebench.formats.mesh.ply.elements import Columns, read_ply
from forgebench.formats.mesh.ply.header import Header, read_header
from forgebench.formats.mesh.ply.read import element_colours, stacked
from forgebench.formats.mesh.splats import describes_splats
from forgebench.formats.text_numbers import number_rows

POINT_SUFFIXES = (".ply", ".npy", ".xyz")
_NORMAL_NAMES = ("nx ny nz", "normal_x normal_y normal_z")
_WIDEST_ROW = 10
_HEADER = re.compile(rb"\A(?:[^\r\n]*[\r\n]+){0,4}?([^\r\n]*\bx\W+y\W+z\b[^\r\n]*)", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(rb"#(?:DIV/0!|N/A|VALUE!|REF!|NUM!|NAME\?)")  # It would pass for a comment.
_DATA_LINE = re.compile(rb'(?:\A|[\r\n])[ \t"]*([-+.\d][^\r\n#]*)')


@dataclass(frozen=True, eq=False)
class PointCloud:
    """At least two distinct, finite points."""

    points: NDArray[np.float64]  # (N, 3); a scan far from the origin needs the precision
    normals: NDArray[np.float32] | None = None  # (N, 3) unit vectors, if the file has one for every point
    colours: NDArray[np.float32] | None = None  # (N, 3), 0 to 1
    sha256: str = ""

    def as_mesh(self) -> Mesh:
        """Give the form in which every shape is placed and scored."""
        part = Part(self.points, np.empty((0, 3), np.int32), colours=self.colours)
        return Mesh((part,), self.sha256, normals=self.normals)


def is_point_cloud(path: PathLike) -> bool:
    """Tell from the suffix, or from a PLY's header, whether a file holds bare points. An unreadable PLY does not."""
    suffix = Path(path).suffix.lower()
    if suffix != ".ply":
        return suffix in POINT_SUFFIXES
    try:
        with open_file(path) as stream:
            return _describes_points(read_header(stream))
    except (InputError, OSError):
        return False


def read_points(path: PathLike) -> PointCloud:
    data, suffix = read_bytes(path), Path(path).suffix.lower()
    with naming(path):
        if suffix not in POINT_SUFFIXES:
            raise InputError(f"not a point cloud that can be read; convert it to one of {', '.join(POINT_SUFFIXES)}")
        columns = {".ply": _ply_columns, ".npy": _npy_columns, ".xyz": _text_columns}[suffix](data)
        points, colours = stacked(columns, "x y z"), element_colours(columns)
        if points is None:
            raise InputError("malformed: a point cloud needs x, y and z; export it again")
        if (reach := np.abs(finite_floats(points, "points")).max(initial=0)) > limits.COORDINATE:
            raise InputError(f"too large: a coordinate is {reach:.3g}, and the limit is {limits.COORDINATE:g}; mend it")
        if (points == points[:1]).all():
            raise InputError("has no extent: it holds no two distinct points; generate or export it again")
        return PointCloud(
            np.array(points, np.float64, order="C"),
            _unit_normals(stacked(columns, *_NORMAL_NAMES)),
            None if colours is None else finite_floats(colours, "colours").clip(0, 1),
            sha256_bytes(data),
        )


def _describes_points(header: Header) -> bool:
    has_faces = any(header.elements[name].count for name in ("face", "tristrips") if name in header.elements)
    return "vertex" in header.elements and not has_faces and not describes_splats(header)


def _ply_columns(data: bytes) -> Columns:
    header, elements = read_ply(data)
    if not _describes_points(header):
        raise InputError("is not a point cloud: it holds faces or splats, or has no vertices")
    return elements["vertex"]


def _npy_columns(data: bytes) -> Columns:
    table = read_npy(BytesIO(data), limits.VERTICES * 3)
    if table.ndim == 3 and len(table) == 1:  # This is a batch of one.
        table = table[0]
    if table.ndim == 2 and table.shape[1] > _WIDEST_ROW >= len(table):
        table = table.T
    if table.ndim != 2:
        raise InputError(f"is not a point cloud: its shape is {table.shape}; save an array of shape (N, 3)")
    return _unnamed_columns(table)


def _text_columns(data: bytes) -> Columns:
    data, names = data.removeprefix(b"\xef\xbb\xbf"), []
    if header := _HEADER.match(data[:4096]):
        # A data frame's index has an empty heading.
        headings = re.split(r"\s*[,;]\s*|\s+", header[1].decode("latin-1").lower().lstrip("/# ").rstrip(",; \t"))
        data, names = data[header.end() :], [heading.strip('"') for heading in headings]
    if (line := _DATA_LINE.search(data)) and re.search(rb";|\d[ \t]+[-+.\d]", line[1]):
        data = data.replace(b",", b".")  # Something else separates the numbers, so a comma is their decimal mark.
    if error := _SPREADSHEET_ERROR.search(data):
        raise InputError(f"malformed: {error[0].decode()} stands where a number should")
    rows = number_rows(data.translate(bytes.maketrans(b',;"', b"   ")))
    counts, values = rows.counts, rows.values
    if len(counts) and counts[0] == 1:
        if values[0] != len(counts) - 1:
            raise InputError(f"truncated or malformed: it declares {values[0]:g} points, and holds {len(counts) - 1:,}")
        counts, values = counts[1:], values[1:]
    width = int(counts[0]) if len(counts) else 3
    if len(odd := np.flatnonzero(counts != width)):
        raise InputError(
            f"truncated or malformed: point {odd[0] + 1:,} has {counts[odd[0]]} numbers, and the first has {width}"
        )
    table = values.reshape(-1, width)
    return dict(zip(names, table.T, strict=True)) if len(names) == width else _unnamed_columns(table)


def _unnamed_columns(table: np.ndarray) -> Columns:
    """Name the columns: x, y and z, then triples. A triple of unit vectors is normals, and another is colours."""
    if not 3 <= table.shape[1] <= _WIDEST_ROW:
        raise InputError(f"is not a point cloud: it has {table.shape[1]} columns; write x, y and z, then any others")
    # Where the rest are not whole triples, their meaning differs from tool to tool, so they are not read.
    starts = range(3, table.shape[1], 3) if table.shape[1] % 3 == 0 else ()
    columns: Columns = dict(zip("xyz", table.T, strict=False))
    for triple in (table[:, start : start + 3] for start in starts):
        lengths = np.linalg.norm(triple.astype(np.float64), axis=1)
        is_unit = np.abs(lengths - 1) < 0.02
        if "nx" not in columns and is_unit.any() and (is_unit | ~(lengths > 0)).all():
            columns |= zip(("nx", "ny", "nz"), triple.T, strict=True)
        elif "r" not in columns and triple.min(initial=0) >= 0 and 0 < triple.max(initial=0) <= 255:
            columns |= zip("rgb", triple.T, strict=True)
    return columns


def _unit_normals(vectors: np.ndarray | None) -> NDArray[np.float32] | None:
    """Normalise the vectors, unless some are zero or NaN, as exporters write where they have none."""
    if vectors is None:
        return None
    with np.errstate(all="ignore"):
        normals = vectors / np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
    return normals.astype(np.float32) if np.isfinite(normals).all() else None
