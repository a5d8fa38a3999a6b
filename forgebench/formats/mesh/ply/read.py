"""A PLY file as a mesh, coloured by vertex, by face or by texture."""

import numpy as np

from forgebench.errors import InputError
from forgebench.formats.mesh.context import ReadContext
from forgebench.formats.mesh.model import Part, Texture
from forgebench.formats.mesh.parts import check_indices, make_part, missing_texture, unit_colours
from forgebench.formats.mesh.ply.elements import Columns, Lists, read_ply
from forgebench.formats.mesh.polygons import groups, split_vertices, triangulate

_COLOUR_NAMES = ("red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b")
_OTHER_COLOUR_NAMES = ("red", "rgb", "rgba", "color", "colour")
_UV_NAMES = ("s t", "u v", "texture_u texture_v", "texture_s texture_t")


def read_parts(data: bytes, context: ReadContext) -> list[Part]:
    header, elements = read_ply(data)
    vertex, face = elements.get("vertex", {}), elements.get("face", {})
    polygons = face.get("vertex_indices", face.get("vertex_index"))
    if not isinstance(polygons, Lists) or not len(polygons.values):
        if "f_dc_0" in vertex or "packed_position" in vertex:
            raise InputError("has no triangles: it holds Gaussian splats, not a mesh")
        if "tristrips" in elements:
            raise InputError("has no triangles but triangle strips, which are not read from PLY; export plain faces")
        return []
    vertices = stacked(vertex, "x y z")
    if vertices is None or polygons.values.dtype.kind == "f":
        raise InputError("malformed: a PLY mesh needs x, y and z, and faces of whole numbers; export it again")
    check_indices(polygons.values, len(vertices))
    triangles, owners = triangulate(vertices, polygons.values, polygons.lengths, match_copies=context.authored)
    all_faces = polygons.values[triangles].astype(np.int32, copy=False)
    vertex_colours, face_colours = _choose_colours(elements)
    vertex_uv, corner_uv = stacked(vertex, *_UV_NAMES), _corner_uv(face, polygons)

    parts = []
    for number, rows in groups(_texture_numbers(face, len(header.texture_files), len(polygons.lengths))[owners]):
        texture = None if number < 0 else _texture(header.texture_files[number], context)
        faces, source = all_faces[rows], np.s_[:]
        by_corner, factor = {}, None
        if texture and corner_uv is not None:
            by_corner["uv"] = corner_uv[triangles[rows].ravel()]
        if face_colours is not None and texture and _is_uniform(face_colours[owners[rows]]):
            # MeshLab keeps a material's Kd here, so the rule for a grey factor must reach it.
            factor = face_colours[owners[rows][0]].tolist()
        elif face_colours is not None:
            by_corner["colours"] = face_colours[np.repeat(owners[rows], 3)]
        if by_corner:
            keys = [column for values in by_corner.values() for column in values.T]
            split_faces, examples = split_vertices(faces, len(vertices), *keys)
            faces, source = split_faces, faces.ravel()[examples]
            by_corner = {name: values[examples] for name, values in by_corner.items()}
        uv = by_corner.get("uv", None if vertex_uv is None else vertex_uv[source])
        colours = by_corner.get("colours", None if vertex_colours is None else vertex_colours[source])
        # PLY's v = 0 is the bottom row.
        uv = uv * (1, -1) + (0, 1) if texture and uv is not None else None
        parts.append(make_part(vertices[source], faces, uv, texture, factor, colours))
    return parts


def stacked(columns: Columns, *spellings: str) -> np.ndarray | None:
    """The first set of scalar properties that the element has, side by side."""
    for spelling in spellings:
        found = [column for name in spelling.split() if isinstance(column := columns.get(name), np.ndarray)]
        if len(found) == len(spelling.split()):
            return np.stack(found, axis=1)
    return None


def element_colours(columns: Columns) -> np.ndarray | None:
    values = stacked(columns, *_COLOUR_NAMES)
    if values is None and (unread := [name for name in columns if name.lower() in _OTHER_COLOUR_NAMES]):
        raise InputError(f"its colour property {unread[0]} is not read; export separate red, green and blue")
    return None if values is None else unit_colours(values)


def _choose_colours(elements: dict[str, Columns]) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Vertex colours or face colours, never both."""
    by_vertex, by_face = element_colours(elements["vertex"]), element_colours(elements["face"])
    palette = element_colours(elements.get("material", {}))
    for element in ("vertex", "face") if palette is not None and by_vertex is None and by_face is None else ():
        if palette is not None and (indices := stacked(elements[element], "material_index")) is not None:
            check_indices(indices, len(palette), "materials")
            chosen = palette[indices[:, 0].astype(np.intp)]
            return (chosen, None) if element == "vertex" else (None, chosen)
    # MeshLab writes both kinds, and fills the one that was never painted with a single colour.
    if by_face is not None and (
        by_vertex is None or (by_vertex == 1).all() or (_is_uniform(by_vertex) and not _is_uniform(by_face))
    ):
        return None, by_face
    return by_vertex, None


def _is_uniform(colours: np.ndarray) -> bool:
    return bool((colours == colours[0]).all())


def _corner_uv(face: Columns, polygons: Lists) -> np.ndarray | None:
    """A (u, v) for each corner of each polygon. NaN, which is refused if a texture needs it, marks a face with none."""
    texcoord = face.get("texcoord")
    if not isinstance(texcoord, Lists) or not len(texcoord.values):
        return None
    complete = texcoord.lengths == 2 * polygons.lengths
    if complete.all():
        return texcoord.values.reshape(-1, 2)
    uv = np.full((len(polygons.values), 2), np.nan)
    uv[np.repeat(complete, polygons.lengths)] = texcoord.values[np.repeat(complete, texcoord.lengths)].reshape(-1, 2)
    return uv


def _texture_numbers(face: Columns, texture_count: int, face_count: int) -> np.ndarray:
    """Each face's TextureFile, or a negative number for none."""
    numbers = face.get("texnumber")
    if not texture_count or not isinstance(numbers, np.ndarray):
        if texture_count > 1:
            raise InputError("missing material: it names several textures, and its faces have no texnumber")
        return np.full(face_count, texture_count - 1, np.int8)
    check_indices(np.maximum(numbers, 0), texture_count, "textures")
    return numbers


def _texture(name: str, context: ReadContext) -> Texture:
    path = context.side_files.find_image(name)
    if path is None:
        raise missing_texture(name)
    return Texture(context.images.pixels(path, name, lambda: context.side_files.read(path)))
