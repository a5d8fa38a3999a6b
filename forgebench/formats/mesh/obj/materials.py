"""The colour and the alpha mask that an OBJ's material gives its faces."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from forgebench.errors import InputError
from forgebench.formats.mesh.colours import is_black
from forgebench.formats.mesh.context import ReadContext
from forgebench.formats.mesh.model import AlphaMask, Texture, Wrap
from forgebench.formats.mesh.obj.checks import overwritten_material
from forgebench.formats.mesh.obj.mtl import Material, TextureMap, library_names, parse_mtl
from forgebench.formats.mesh.parts import OPAQUE_TEXELS, missing_texture, missing_uvs, unit_colours

# What Blender, MeshLab and others write for faces that have no material.
_NO_MATERIAL = ("", "(null)", "None", "_", "off")


@dataclass(frozen=True)
class _Map:
    texture: Texture
    path: Path
    scale: tuple[float, float]
    offset: tuple[float, float]

    def transformed(self, uv: np.ndarray | None) -> np.ndarray:
        if uv is None:
            raise missing_uvs()
        # OBJ's v = 0 is the bottom row.
        return (uv * self.scale + self.offset) * (1, -1) + (0, 1)


@dataclass(frozen=True)
class ObjMaterial:
    factor: list[float] | None = None
    map: _Map | None = None
    opacity_map: _Map | None = None
    is_invisible: bool = False


class ObjMaterials:
    """The materials of all the libraries that an OBJ names. If they cannot be trusted, no face has one."""

    def __init__(self, data: bytes, context: ReadContext) -> None:
        self._context = context
        self._defined: dict[str, tuple[Material, Path]] = {}
        side_files, libraries = context.side_files, []
        for line in library_names(data):
            if (found := side_files.find_libraries(line)) is None:
                context.colour_error = f"missing material library {line}; copy it along with the mesh"
                return
            libraries += found
        context.colour_error = overwritten_material(data, side_files, libraries)
        for library in libraries:
            # The format searches libraries in order, so the first definition stands.
            for name, material in parse_mtl(side_files.read(library)).items():
                self._defined.setdefault(name, (material, library))

    def named(self, name: str | None, only_one: bool) -> ObjMaterial:
        """Read a material. `only_one` says that the file has no `usemtl` at all."""
        if self._context.colour_error:
            return ObjMaterial()
        if name is None and only_one and self._defined:
            if len(self._defined) > 1:
                raise InputError("missing material: its library defines several, and no usemtl line picks one")
            name = next(iter(self._defined))
        if name is None or (name in _NO_MATERIAL and name not in self._defined):
            return ObjMaterial()
        if name not in self._defined:
            raise InputError(f"missing material {name}: no library that an mtllib line names defines it")
        material, library = self._defined[name]
        stored = ObjMaterial(_rgb(name, "Kd", material.kd), self._map(material.map, library))
        return self._as_authored(stored, name) if self._context.authored else stored

    def mask(self, material: ObjMaterial, uv: np.ndarray | None, vertex_count: int) -> AlphaMask | None:
        alpha = np.full(vertex_count, not material.is_invisible, np.float32)
        if (image := material.opacity_map) is None:
            no_uv = np.zeros((vertex_count, 2), np.float32)
            return AlphaMask(OPAQUE_TEXELS, ("clamp", "clamp"), no_uv, alpha, 0.5) if material.is_invisible else None
        pixels = image.texture.pixels
        # An image of its own with no alpha holds the opacity as grey. The colour image never does.
        is_grey = (material.map is None or material.map.path != image.path) and pixels[..., 3].min() == 255
        texels = self._context.images.mask_texels(pixels, 0 if is_grey else 3, only_zero_hides=True)
        return AlphaMask(texels, image.texture.wrap, image.transformed(uv), alpha, 0.5)

    def _as_authored(self, stored: ObjMaterial, name: str) -> ObjMaterial:
        material, library = self._defined[name]
        opacity = _rgb(name, "d", material.opacity[-1:]) if material.opacity else None
        opacity_map = self._map(material.opacity_map, library, shapes_mesh=True)
        authored = replace(stored, opacity_map=opacity_map, is_invisible=opacity is not None and not any(opacity))
        # Exporters write `Kd 0 0 0` beside a texture that they mean to show.
        has_black_base = is_black(None, stored.map.texture) if stored.map else is_black(stored.factor, None)
        if has_black_base and not self._context.images.blank:
            emission = _rgb(name, "Ke", material.ke)
            if material.emission_map or (emission and any(emission)):
                return replace(authored, factor=emission, map=self._map(material.emission_map, library))
        return authored

    def _map(self, texture_map: TextureMap | None, library: Path, shapes_mesh: bool = False) -> _Map | None:
        if texture_map is None:
            return None
        options, side_files = texture_map.options, self._context.side_files
        for option, neutral in (("t", (0, 0)), ("mm", (0, 1))):
            if _pair(options.get(option, []), neutral) != neutral:
                raise InputError(f"unsupported map option -{option} in {library.name}; bake it into the texture")
        path = side_files.find_image(texture_map.name, library)
        if path is None:
            raise missing_texture(texture_map.name)
        wrap: Wrap = "clamp" if options.get("clamp") == ["on"] else "repeat"
        pixels = self._context.images.pixels(path, path.name, lambda: side_files.read(path), shapes_mesh)
        scale, offset = _pair(options.get("s", []), (1, 1)), _pair(options.get("o", []), (0, 0))
        return _Map(Texture(pixels, (wrap, wrap)), path, scale, offset)


def _pair(words: list[str], default: tuple[float, float]) -> tuple[float, float]:
    first, second, *_ = *map(float, words), *default[len(words) :]
    return first, second


def _rgb(name: str, keyword: str, words: list[str] | None) -> list[float] | None:
    if words is None:
        return None
    try:
        rgb = np.broadcast_to(np.array(words[:3], np.float64), 3)
    except ValueError:
        raise InputError(f"material {name} has `{keyword} {' '.join(words)}`; expected one number or three") from None
    # Emission may be brighter than white.
    return (rgb.clip(0, 1) if keyword == "Ke" else unit_colours(rgb)).tolist()
