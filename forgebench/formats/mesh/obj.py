"""Wavefront OBJ, with its material libraries."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from forgebench.errors import InputError
from forgebench.formats.mesh.model import Part, Texture, Wrap
from forgebench.formats.mesh.mtl import Material, TextureMap, library_names, parse_mtl, statement_text
from forgebench.formats.mesh.parts import TextureImages, check_indices, make_part, missing_texture, unit_colours
from forgebench.formats.mesh.polygons import groups, split_vertices, triangulate
from forgebench.formats.mesh.side_files import SideFiles
from forgebench.formats.text_numbers import Lines, Statements

# Only statements are continued: a comment may end in a Windows folder's backslash.
_CONTINUED = re.compile(rb"^[ \t]*[vf](?:[^\n#\\]*\\[ \t]*\r?\n)+", re.MULTILINE)
# What Blender, MeshLab and others write for faces that have no material.
_NO_MATERIAL = ("", "(null)", "None", "_", "off")
_FEW_UNUSED = 16
_WRITE_BUFFER_BYTES = 4096


@dataclass(frozen=True)
class _Colour:
    factor: list[float] | None = None
    texture: Texture | None = None
    uv_scale: tuple[float, float] = (1, 1)
    uv_offset: tuple[float, float] = (0, 0)


def read_parts(data: bytes, side_files: SideFiles, images: TextureImages) -> list[Part]:
    if b"\\" in data:
        data = _CONTINUED.sub(lambda match: re.sub(rb"[\\\r\n]", b" ", match[0]), data)
    lines = Lines(data)
    if len(lines.starting(b"surf")):
        raise InputError("holds free-form surfaces, which are not read; export the mesh as polygons")
    v, vt, f = lines.statements(b"v", np.float64), lines.statements(b"vt", np.float64), lines.statements(b"f", np.int64)
    if not len(f.lines):
        return []
    if len(odd := v.lines[~np.isin(v.counts, (3, 4, 6, 7))]):
        raise InputError(
            f"truncated or malformed: the vertex on line {odd[0] + 1} is neither `x y z` nor `x y z r g b`"
        )
    vertices, uv = v.columns(0, 3, 0), vt.columns(0, 2, 0)
    is_coloured = v.counts >= 6
    colours = np.where(is_coloured[:, None], unit_colours(v.columns(3, 6, 0)), 1) if is_coloured.any() else None
    corner_vertices, corner_uvs, lengths = _corners(f, v, vt)
    check_indices(corner_vertices, len(vertices))
    _require_whole(data, corner_vertices, len(vertices))
    triangles, polygons = triangulate(vertices, corner_vertices, lengths)

    materials = _Materials(data, side_files, images)
    names, labels = _material_labels(lines, f)
    parts = []
    for label, rows in groups(labels[polygons]):
        colour = materials.colour(names[label], only_one=len(names) == 1)
        faces, part_uv, source = corner_vertices[triangles[rows]], None, np.s_[:]
        is_painted = colours is not None and is_coloured[faces].any()
        uv_indices = corner_uvs[triangles[rows]].ravel() if colour.texture else None
        if uv_indices is not None and (uv_indices != -1).all():
            check_indices(uv_indices, len(uv), "UVs")
            split_faces, examples = split_vertices(faces, len(vertices), uv_indices)
            faces, source = split_faces, faces.ravel()[examples]
            # OBJ's v = 0 is the bottom row.
            part_uv = (uv[uv_indices[examples]] * colour.uv_scale + colour.uv_offset) * (1, -1) + (0, 1)
        part_colours = colours[source] if colours is not None and is_painted else None
        parts.append(make_part(vertices[source], faces, part_uv, colour.texture, colour.factor, part_colours))
    return parts


def _require_whole(data: bytes, corners: np.ndarray, vertex_count: int) -> None:
    """OBJ has no end mark. A last line with no line break was cut if a write buffer ends there, or faces are absent."""
    if data.endswith((b"\n", b"\r")):
        return
    unused = vertex_count - np.count_nonzero(np.bincount(corners))
    if len(data) % _WRITE_BUFFER_BYTES == 0 or unused > max(_FEW_UNUSED, vertex_count / 100):
        raise InputError(
            "truncated: it stops within a line; is it still being written or copied? If it is whole, end it with a "
            "line break"
        )


def _corners(f: Statements, v: Statements, vt: Statements) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each corner's vertex and UV (−1 for none), from 0, and each face's number of corners."""
    starts = np.flatnonzero(f.slashes == 0)
    lengths = np.diff(np.searchsorted(starts, np.cumsum(f.counts)), prepend=0)
    if lengths[-1] < 3:
        raise InputError("truncated: its last face is unfinished; is it still being written or copied?")
    has_uv = np.append(f.slashes, 0)[starts + 1] == 1

    def from_zero(indices: np.ndarray, table: Statements) -> np.ndarray:
        if indices.min() >= 0:
            return indices - 1
        # A negative index counts back from the face's own line. One that goes too far must not read as "none".
        counted_back = indices + np.repeat(np.searchsorted(table.lines, f.lines), lengths)
        return np.where(indices >= 0, indices - 1, np.where(counted_back < 0, -2, counted_back))

    return from_zero(f.values[starts], v), from_zero(f.values.take(starts + 1, mode="clip") * has_uv, vt), lengths


def _material_labels(lines: Lines, f: Statements) -> tuple[list[str | None], np.ndarray]:
    """The material names, None first for faces before any `usemtl`, and each face's index among them."""
    switches = lines.starting(b"usemtl")
    names: dict[str | None, int] = {None: 0}
    labels = [names.setdefault(statement_text(lines.argument(line, b"usemtl")), len(names)) for line in switches]
    return list(names), np.array([0, *labels])[np.searchsorted(switches, f.lines)]


class _Materials:
    def __init__(self, data: bytes, side_files: SideFiles, images: TextureImages) -> None:
        self._side_files, self._images = side_files, images
        self._defined: dict[str, tuple[Material, Path]] = {}
        for line in library_names(data):
            libraries = side_files.find_libraries(line)
            if libraries is None:
                raise InputError(f"missing material library {line}; copy it along with the mesh")
            for library in libraries:
                # The format searches libraries in order, so the first definition stands.
                for name, material in parse_mtl(side_files.read(library)).items():
                    self._defined.setdefault(name, (material, library))

    def colour(self, name: str | None, only_one: bool) -> _Colour:
        """`only_one` says that the file has no `usemtl` at all."""
        if name is None and only_one and self._defined:
            if len(self._defined) > 1:
                raise InputError("missing material: its library defines several, and no usemtl line picks one")
            name = next(iter(self._defined))
        if name is None or (name in _NO_MATERIAL and name not in self._defined):
            return _Colour()
        if name not in self._defined:
            raise InputError(f"missing material {name}: no library that an mtllib line names defines it")
        material, library = self._defined[name]
        factor = None if material.kd is None else _diffuse(name, material.kd)
        return self._textured(factor, material.map, library) if material.map else _Colour(factor)

    def _textured(self, factor: list[float] | None, texture_map: TextureMap, library: Path) -> _Colour:
        options = texture_map.options
        for option, neutral in (("t", (0, 0)), ("mm", (0, 1))):
            if _pair(options.get(option, []), neutral) != neutral:
                raise InputError(f"unsupported map option -{option} in {library.name}; bake it into the texture")
        path = self._side_files.find_map(texture_map.name, library)
        if path is None:
            raise missing_texture(texture_map.name)
        wrap: Wrap = "clamp" if options.get("clamp") == ["on"] else "repeat"
        texture = Texture(self._images.pixels(path, path.name, lambda: self._side_files.read(path)), (wrap, wrap))
        return _Colour(factor, texture, _pair(options.get("s", []), (1, 1)), _pair(options.get("o", []), (0, 0)))


def _pair(words: list[str], default: tuple[float, float]) -> tuple[float, float]:
    first, second, *_ = *map(float, words), *default[len(words) :]
    return first, second


def _diffuse(name: str, words: list[str]) -> list[float]:
    try:
        rgb = np.broadcast_to(np.array(words[:3], np.float64), 3)
    except ValueError:
        raise InputError(f"material {name} has `Kd {' '.join(words)}`; expected one number or three") from None
    return unit_colours(rgb).tolist()
