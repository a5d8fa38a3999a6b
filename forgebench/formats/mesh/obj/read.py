"""Wavefront OBJ, with its material libraries."""

import re

import numpy as np

from forgebench.errors import InputError
from forgebench.formats.mesh.context import ReadContext
from forgebench.formats.mesh.model import Part
from forgebench.formats.mesh.obj.checks import require_whole
from forgebench.formats.mesh.obj.materials import ObjMaterials
from forgebench.formats.mesh.obj.mtl import statement_text
from forgebench.formats.mesh.parts import check_indices, make_part, unit_colours
from forgebench.formats.mesh.polygons import groups, split_vertices, triangulate
from forgebench.formats.text_numbers import Lines, Statements

# Only statements are continued: a comment may end in a Windows folder's backslash.
_CONTINUED = re.compile(rb"^[ \t]*[vf](?:[^\n#\\]*\\[ \t]*\r?\n)+", re.MULTILINE)


def read_parts(data: bytes, context: ReadContext) -> list[Part]:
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
    triangles, polygons = triangulate(vertices, corner_vertices, lengths, match_copies=context.authored)
    has_lines = bool(len(lines.starting(b"l")) or len(lines.starting(b"p")) or (lengths < 3).any())
    all_faces = corner_vertices[triangles]
    require_whole(data, vertices, all_faces, has_lines)

    materials = ObjMaterials(data, context)
    names, labels = _material_labels(lines, f)
    parts = []
    for label, rows in groups(labels[polygons]):
        material = materials.named(names[label], only_one=len(names) == 1)
        faces, part_uv, source = all_faces[rows], None, np.s_[:]
        is_painted = colours is not None and is_coloured[faces].any()
        uv_indices = corner_uvs[triangles[rows]].ravel() if material.map or material.opacity_map else None
        if uv_indices is not None and (uv_indices != -1).all():
            check_indices(uv_indices, len(uv), "UVs")
            split_faces, examples = split_vertices(faces, len(vertices), uv_indices)
            faces, source, part_uv = split_faces, faces.ravel()[examples], uv[uv_indices[examples]]
        part_vertices = vertices[source]
        parts.append(
            make_part(
                part_vertices,
                faces,
                material.map.transformed(part_uv) if material.map else None,
                material.map.texture if material.map else None,
                material.factor,
                colours[source] if colours is not None and is_painted else None,
                materials.mask(material, part_uv, len(part_vertices)),
            )
        )
    return parts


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
