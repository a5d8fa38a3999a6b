"""The Object File Format, as ModelNet, MeshLab and Geomview write it."""

import re

import numpy as np

from forgebench.errors import InputError
from forgebench.formats.mesh.context import ReadContext
from forgebench.formats.mesh.model import Part
from forgebench.formats.mesh.parts import check_indices, make_part, unit_colours
from forgebench.formats.mesh.polygons import positions_in_runs, split_vertices, triangulate
from forgebench.formats.text_numbers import number_rows

# Many of ModelNet's files have no break between the keyword and the counts, as in `OFF490 518 0`.
_KEYWORD = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*[\r\n])*(?:ST)?(C?)(N?)(C?)OFF(\s+BINARY)?", re.IGNORECASE)


def read_parts(data: bytes, _context: ReadContext) -> list[Part]:
    keyword = _KEYWORD.match(data)
    if keyword is None:
        raise InputError("not a mesh: it does not start with `OFF` or `COFF`; check its suffix")
    if keyword[4]:
        raise InputError("is binary OFF, which is not read; export it as text")
    rows = number_rows(data[keyword.end() :])
    sizes = rows.values[:2]
    if not len(rows.counts) or rows.counts[0] not in (2, 3) or not _are_counts(sizes):
        raise InputError("malformed: `OFF` must be followed by the numbers of vertices, faces and edges")
    vertex_count, face_count = map(int, sizes)
    if len(rows.counts) != 1 + vertex_count + face_count:
        fault = "truncated" if len(rows.counts) <= vertex_count + face_count else "malformed"
        raise InputError(
            f"{fault}: it declares {vertex_count:,} vertices and {face_count:,} faces, and holds "
            f"{len(rows.counts) - 1:,} lines for them; export it again"
        )
    if not face_count:
        return []
    vertex_starts, face_starts = np.split((np.cumsum(rows.counts) - rows.counts)[1:], [vertex_count])
    vertex_widths, face_widths = np.split(rows.counts[1:], [vertex_count])
    lengths, first_colour = rows.values[face_starts], 6 if keyword[2] else 3
    is_coloured = bool(keyword[1] or keyword[3])
    if (vertex_widths < first_colour + 3 * is_coloured).any() or not (lengths < face_widths).all():
        raise InputError("truncated or malformed: a vertex or face has too few numbers; export it again")
    if not _are_counts(lengths):
        raise InputError("malformed: a face does not start with its number of corners; export it again")
    lengths = lengths.astype(np.intp)
    corners = rows.values[np.repeat(face_starts + 1, lengths) + positions_in_runs(lengths)]
    check_indices(corners, vertex_count)
    if not _are_counts(corners):
        raise InputError("malformed: a face's vertex is not a whole number; export it again")

    def triples(starts: np.ndarray) -> np.ndarray:
        return rows.values[starts[:, None] + np.arange(3)]

    vertices, corners = triples(vertex_starts), corners.astype(np.intp)
    triangles, polygons = triangulate(vertices, corners, lengths)
    faces = corners[triangles]
    if is_coloured:
        return [make_part(vertices, faces, colours=unit_colours(triples(vertex_starts + first_colour)))]
    # A single number after a face's corners points into a colour map, which the file does not hold.
    is_painted = (face_widths - 1 - lengths >= 3)[polygons]
    parts = [] if is_painted.all() else [make_part(vertices, faces[~is_painted])]
    if is_painted.any():
        colours = unit_colours(triples((face_starts + 1 + lengths)[polygons[is_painted]])).repeat(3, axis=0)
        split_faces, examples = split_vertices(faces[is_painted], vertex_count, *colours.T)
        parts.append(make_part(vertices[faces[is_painted].ravel()[examples]], split_faces, colours=colours[examples]))
    return parts


def _are_counts(values: np.ndarray) -> bool:
    return bool((np.isfinite(values) & (values >= 0) & (values == np.floor(values))).all())
