"""The colour and the alpha mask of a glTF material. Only the images that these need are decoded."""

import math
from dataclasses import dataclass, replace
from urllib.parse import unquote

import numpy as np

from forgebench.errors import InputError
from forgebench.formats.mesh.colours import is_black, scaled_in_linear_light, srgb
from forgebench.formats.mesh.context import ReadContext
from forgebench.formats.mesh.gltf.data import Document, Json, extension, unsupported_extension
from forgebench.formats.mesh.model import Texture, Wrap
from forgebench.formats.mesh.parts import TextureImages, missing_texture

WRAPS: dict[int, Wrap] = {10497: "repeat", 33071: "clamp", 33648: "mirror"}


@dataclass(frozen=True)
class MappedTexture:
    texture: Texture
    uv_name: str
    uv_transform: Json

    def transformed(self, uv: np.ndarray) -> np.ndarray:
        """Apply KHR_texture_transform: scale, then rotate, then offset."""
        if not self.uv_transform:
            return uv
        angle = self.uv_transform.get("rotation", 0)
        rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        return (uv * self.uv_transform.get("scale", (1, 1))) @ rotation.T + self.uv_transform.get("offset", (0, 0))


@dataclass(frozen=True)
class Transparency:
    cutoff: float | None  # None for BLEND, under which only an alpha of zero hides
    factor: float
    map: MappedTexture | None


@dataclass(frozen=True)
class GltfMaterial:
    factor: list[float] | None
    map: MappedTexture | None
    transparency: Transparency | None = None
    is_emissive: bool = False


def read_material(document: Document, index: int | None, context: ReadContext) -> GltfMaterial:
    material = {} if index is None else document.item("materials", index)
    if (glossy := extension(material, "KHR_materials_pbrSpecularGlossiness")) is not None:
        rgba, reference = glossy.get("diffuseFactor"), glossy.get("diffuseTexture")
    else:
        metallic = material.get("pbrMetallicRoughness") or {}
        rgba, reference = metallic.get("baseColorFactor"), metallic.get("baseColorTexture")
    if rgba is not None and (len(rgba) not in (3, 4) or max(rgba[:3]) > 1.001):
        raise InputError(f"colour out of range: materials[{index}] has the factor {rgba}; glTF's run from 0 to 1")
    mode = material.get("alphaMode") if context.authored else None
    has_alpha = mode in ("MASK", "BLEND")
    base = _mapped(document, reference, context.images, shapes_mesh=has_alpha)
    if not context.authored:
        return GltfMaterial(None if rgba is None else rgba[:3], base)
    transparency = None
    if has_alpha:
        cutoff = float(material.get("alphaCutoff", 0.5)) if mode == "MASK" else None
        transparency = Transparency(cutoff, float(rgba[3]) if rgba and len(rgba) == 4 else 1.0, base)
    # Factors are linear, while textures and the images that are scored are sRGB.
    factor = None if rgba is None else srgb(rgba[:3]).tolist()
    strength = (extension(material, "KHR_materials_emissive_strength") or {}).get("emissiveStrength", 1)
    emission = np.multiply(material.get("emissiveFactor", (0, 0, 0)), strength)
    if emission.any() and not context.images.blank and is_black(factor, base.texture if base else None):
        glow = _mapped(document, material.get("emissiveTexture"), context.images)
        if glow is None:
            return GltfMaterial(srgb(emission).tolist(), None, transparency, is_emissive=True)
        # The factor goes into the texture, since beside it a grey one would be taken for an exporter's default.
        glow = replace(glow, texture=scaled_in_linear_light(glow.texture, emission))
        return GltfMaterial(None, glow, transparency, is_emissive=True)
    return GltfMaterial(factor, base, transparency)


def is_lit_by_emission_alone(document: Document, index: int | None) -> bool:
    """Recognise how Blender writes an Emission shader's image: over a black base colour."""
    material = {} if index is None else document.item("materials", index)
    base = material.get("pbrMetallicRoughness") or {}
    has_black_base = base.get("baseColorFactor", [])[:3] == [0, 0, 0] and "baseColorTexture" not in base
    return has_black_base and "emissiveTexture" in material


def _mapped(
    document: Document, reference: Json | None, images: TextureImages, shapes_mesh: bool = False
) -> MappedTexture | None:
    if reference is None:
        return None
    transform = extension(reference, "KHR_texture_transform") or {}
    uv_set = transform.get("texCoord", reference.get("texCoord", 0))
    return MappedTexture(_texture(document, reference["index"], images, shapes_mesh), f"TEXCOORD_{uv_set}", transform)


def _texture(document: Document, index: int, images: TextureImages, shapes_mesh: bool) -> Texture:
    texture = document.item("textures", index)
    source = (extension(texture, "EXT_texture_webp") or texture).get("source")
    if source is None:
        if texture.get("extensions"):
            raise unsupported_extension(", ".join(texture["extensions"]))
        raise InputError(f"missing texture: textures[{index}] names no image; export it again")
    image = document.item("images", source)
    uri = image.get("uri") or "data:"
    label = f"images[{source}]" if uri.startswith("data:") else unquote(uri)

    def read() -> bytes:
        data = bytes(document.view_bytes(image["bufferView"])) if "bufferView" in image else document.uri_bytes(uri)
        if data is None:
            raise missing_texture(label)
        return data

    sampler = document.item("samplers", texture["sampler"]) if "sampler" in texture else {}
    wrap = WRAPS[sampler.get("wrapS", 10497)], WRAPS[sampler.get("wrapT", 10497)]
    return Texture(images.pixels(source, label, read, shapes_mesh), wrap)
