"""glTF 2.0, as .glb or .gltf: the default scene, at rest."""

from dataclasses import replace

import numpy as np

from forgebench.errors import InputError
from forgebench.formats import limits
from forgebench.formats.mesh.context import ReadContext
from forgebench.formats.mesh.gltf.data import MESHOPT, Document, Json, extension, unsupported_extension
from forgebench.formats.mesh.gltf.materials import MappedTexture, Transparency, is_lit_by_emission_alone, read_material
from forgebench.formats.mesh.gltf.scene import (
    instance_accessors,
    instance_matrices,
    scene_roots,
    skinned,
    world_matrices,
)
from forgebench.formats.mesh.model import AlphaMask, Part
from forgebench.formats.mesh.parts import (
    OPAQUE_TEXELS,
    TextureImages,
    finite_positions,
    make_part,
    missing_uvs,
    unit_colours,
)

_TRIANGLES, _STRIP, _FAN = 4, 5, 6
_JUST_ABOVE_ZERO = 1e-3
_DRACO = "KHR_draco_mesh_compression"
# Prefixes of extensions that are applied, that change neither shape nor base colour, or that are refused where used.
_KNOWN_EXTENSIONS = (
    _DRACO, "KHR_mesh_quantization", "KHR_texture_transform", "EXT_texture_webp", "EXT_mesh_gpu_instancing",
    "KHR_node_visibility", "KHR_materials_", "KHR_lights_", "EXT_lights_", "KHR_xmp", "KHR_animation_pointer",
    "KHR_texture_basisu", "EXT_texture_avif", *MESHOPT,
)  # fmt: skip


def read_parts(data: bytes, context: ReadContext) -> list[Part]:
    try:
        # NaN and overflow are caught in the finished vertices.
        with np.errstate(all="ignore"):
            parts = _read_scene(Document(data, context.side_files), context)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"malformed glTF ({type(error).__name__}: {error}); export it again") from None
    if not any(part.has_colour for part in parts):
        return parts
    # Beside coloured parts, an unstated colour is glTF's default: exporters leave white out.
    return [part if part.has_colour else replace(part, factor=(1.0, 1.0, 1.0)) for part in parts]


def _read_scene(document: Document, context: ReadContext) -> list[Part]:
    version = str(document.json.get("asset", {}).get("version", "2.0"))
    if version.partition(".")[0] != "2":
        raise InputError(f"not a mesh in glTF 2.0 but in glTF {version}; export it as glTF 2.0")
    for name in document.json.get("extensionsRequired", []):
        if not name.startswith(_KNOWN_EXTENSIONS):
            raise unsupported_extension(name)
    drawn = []
    for index, world in world_matrices(document, scene_roots(document), visible_only=True).items():
        node = document.item("nodes", index)
        primitives = document.item("meshes", node["mesh"])["primitives"] if "mesh" in node else []
        drawn += [(node, world, item) for item in primitives if _face_count(document, item)]
    face_count = sum(_face_count(document, item) * _copy_count(document, node) for node, _, item in drawn)
    limits.within_limit(face_count, limits.FACES, "faces")
    parts = [_read_primitive(document, node, world, item, context) for node, world, item in drawn]
    if (
        parts
        and not context.authored
        and all(is_lit_by_emission_alone(document, item.get("material")) for _, _, item in drawn)
    ):
        raise InputError(
            "its colour is only in an emissive texture, which this protocol does not draw; export it as the base "
            "colour, or use --set materials=authored"
        )
    return [part for part in parts if len(part.faces)]


def _face_count(document: Document, primitive: Json) -> int:
    mode, attributes = primitive.get("mode", _TRIANGLES), primitive["attributes"]
    if mode not in range(_FAN + 1):
        raise InputError(f"malformed glTF: a primitive has mode {mode!r}")
    if mode < _TRIANGLES or "POSITION" not in attributes:
        return 0
    corners = document.item("accessors", primitive.get("indices", attributes["POSITION"]))["count"]
    if corners < 0 or (mode == _TRIANGLES and corners % 3 and not extension(primitive, _DRACO)):
        raise InputError(f"malformed glTF: {corners:,} corners do not make whole triangles; export it again")
    return corners // 3 if mode == _TRIANGLES else max(corners - 2, 0)


def _copy_count(document: Document, node: Json) -> int:
    return max((document.item("accessors", index)["count"] for index in instance_accessors(node).values()), default=1)


class _Primitive:
    """A primitive's attributes and faces, from plain accessors or from Draco, with morph targets applied."""

    def __init__(self, document: Document, primitive: Json, morph_weights: list[float]) -> None:
        self._document, self._json = document, primitive
        self._morphs = list(zip(primitive.get("targets", []), morph_weights, strict=False))
        self._draco_faces, self._decoded = _decode_draco(document, extension(primitive, _DRACO))

    def has(self, name: str) -> bool:
        return name in self._json["attributes"]

    def uv(self, mapped: MappedTexture) -> np.ndarray:
        if not self.has(mapped.uv_name):
            raise missing_uvs()
        return mapped.transformed(self.attribute(mapped.uv_name, 2))

    def alpha(self) -> np.ndarray | None:
        """Read the vertex colours' fourth channel, if they have one."""
        if not self.has("COLOR_0"):
            return None
        values = self._document.accessor(self._json["attributes"]["COLOR_0"], (3, 4), self._decoded.get("COLOR_0"))
        return unit_colours(values[:, 3]) if values.shape[1] == 4 else None

    def attribute(self, name: str, *widths: int) -> np.ndarray:
        index = self._json["attributes"][name]
        stored = name in self._decoded or self._document.item("accessors", index).keys() & {"bufferView", "sparse"}
        # An accessor with no data is zeros by the specification, but beside an extension the data is in there.
        if not stored and (unknown := set(self._json.get("extensions", {})) - {_DRACO, "KHR_materials_variants"}):
            raise unsupported_extension(", ".join(sorted(unknown)))
        count, vertex_count = (
            self._document.item("accessors", each)["count"] for each in (index, self._json["attributes"]["POSITION"])
        )
        if count != vertex_count and name not in self._decoded:
            raise InputError(f"malformed glTF: {count:,} values of {name} for {vertex_count:,} vertices")
        values = self._document.accessor(index, widths, self._decoded.get(name))
        if name.startswith("COLOR"):
            values = unit_colours(values[:, :3])
        for target, weight in self._morphs:
            if weight and name in target:
                values = values + weight * self._document.accessor(target[name], widths)[:, : values.shape[1]]
        return values

    def faces(self, vertex_count: int) -> np.ndarray:
        if self._draco_faces is not None:
            return self._draco_faces
        if "indices" in self._json:
            corners = self._document.accessor(self._json["indices"], (1,))[:, 0]
        else:
            corners = np.arange(vertex_count, dtype=np.int32)
        if corners.dtype.kind == "f":
            raise InputError("malformed glTF: its indices are not integers; export it again")
        mode = self._json.get("mode", _TRIANGLES)
        if mode == _TRIANGLES:
            return corners.reshape(-1, 3)
        if mode == _FAN:
            return np.stack([corners[1:-1], corners[2:], np.full_like(corners[2:], corners[0])], axis=1)
        faces = np.stack([corners[:-2], corners[1:-1], corners[2:]], axis=1)
        faces[1::2] = faces[1::2][:, [0, 2, 1]]
        # Strips are joined by repeating a vertex, and those joins are not surface.
        return faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]


def _decode_draco(document: Document, compressed: Json | None) -> tuple[np.ndarray | None, dict[str, np.ndarray]]:
    if not compressed:
        return None, {}
    import DracoPy

    data = bytes(document.view_bytes(compressed["bufferView"]))
    try:
        mesh = DracoPy.decode(data)
        decoded = {name: mesh.get_attribute_by_unique_id(key)["data"] for name, key in compressed["attributes"].items()}
        return np.asarray(mesh.faces).reshape(-1, 3), decoded
    except Exception as error:  # DracoPy's errors share no narrower base.
        raise InputError(f"its {_DRACO} data is damaged ({error}); export it again") from None


def _read_primitive(document: Document, node: Json, world: np.ndarray, item: Json, context: ReadContext) -> Part:
    morph_weights = node.get("weights") or document.item("meshes", node["mesh"]).get("weights") or []
    primitive = _Primitive(document, item, morph_weights)
    vertices = primitive.attribute("POSITION", 3)
    faces = primitive.faces(len(vertices))
    if "skin" in node and primitive.has("JOINTS_0"):
        sets = [name.removeprefix("JOINTS_") for name in item["attributes"] if name.startswith("JOINTS_")]
        influences = [(primitive.attribute(f"JOINTS_{n}", 4), primitive.attribute(f"WEIGHTS_{n}", 4)) for n in sets]
        # The joints place a skinned mesh, and its own node does not.
        vertices, world = skinned(document, node["skin"], vertices, influences), np.eye(4)
    material = read_material(document, item.get("material"), context)
    uv, texture = (primitive.uv(material.map), material.map.texture) if material.map else (None, None)
    # Vertex colours multiply the base colour, and leave emission alone.
    colours = primitive.attribute("COLOR_0", 3, 4) if primitive.has("COLOR_0") and not material.is_emissive else None
    mask = _mask(primitive, material.transparency, len(vertices), context.images) if material.transparency else None
    part = make_part(vertices, faces, uv, texture, material.factor, colours, mask)
    return _placed(part, instance_matrices(document, node, world))


def _mask(primitive: _Primitive, transparency: Transparency, vertex_count: int, images: TextureImages) -> AlphaMask:
    by_vertex, cutoff, mapped = primitive.alpha(), transparency.cutoff, transparency.map
    alpha: np.ndarray = (np.ones(vertex_count) if by_vertex is None else by_vertex) * transparency.factor
    if cutoff is None:
        # Nothing is blended, so any alpha above zero is opaque, right up to a corner whose alpha is zero.
        alpha, cutoff = (alpha > 0).astype(np.float32), _JUST_ABOVE_ZERO if mapped is None else 0.5
    if mapped is None:
        return AlphaMask(OPAQUE_TEXELS, ("clamp", "clamp"), np.zeros((vertex_count, 2), np.float32), alpha, cutoff)
    texels = images.mask_texels(mapped.texture.pixels, 3, only_zero_hides=transparency.cutoff is None)
    return AlphaMask(texels, mapped.texture.wrap, primitive.uv(mapped), alpha, cutoff)


def _placed(part: Part, matrices: np.ndarray) -> Part:
    """One copy of the part under each (4, 4) matrix. A mirrored copy has its winding reversed."""
    if len(matrices) == 1 and (matrices[0] == np.eye(4)).all():
        return part
    linear = matrices[:, :3, :3]
    vertices = finite_positions(
        part.vertices @ linear.transpose(0, 2, 1) + matrices[:, None, :3, 3], "vertex positions"
    )
    mirrored = np.linalg.det(linear) < 0
    if len(matrices) == 1:
        return replace(part, vertices=vertices[0], faces=part.faces.take([0, 2, 1], 1) if mirrored[0] else part.faces)
    faces = np.where(mirrored[:, None, None], part.faces[:, [0, 2, 1]], part.faces)
    faces += np.arange(len(matrices), dtype=np.int32)[:, None, None] * len(part.vertices)
    uv, colours = (None if array is None else np.tile(array, (len(matrices), 1)) for array in (part.uv, part.colours))
    if mask := part.mask:
        mask = replace(mask, uv=np.tile(mask.uv, (len(matrices), 1)), alpha=np.tile(mask.alpha, len(matrices)))
    vertices, faces = vertices.reshape(-1, 3), faces.reshape(-1, 3)
    return replace(part, vertices=vertices, faces=faces, uv=uv, colours=colours, mask=mask)
