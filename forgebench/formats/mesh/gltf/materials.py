"""The base colour of a glTF material. No other image is decoded."""

import math
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np

from forgebench.errors import InputError
from forgebench.formats.mesh.gltf.data import Document, Json, extension, unsupported_extension
from forgebench.formats.mesh.model import Texture, Wrap
from forgebench.formats.mesh.parts import TextureImages, missing_texture

WRAPS: dict[int, Wrap] = {10497: "repeat", 33071: "clamp", 33648: "mirror"}


@dataclass(frozen=True)
class BaseColour:
    factor: list[float] | None = None
    texture: Texture | None = None
    uv_set: int = 0
    uv_transform: Json | None = None

    def transformed(self, uv: np.ndarray) -> np.ndarray:
        """KHR_texture_transform: scale, then rotate, then offset."""
        if not self.uv_transform:
            return uv
        angle = self.uv_transform.get("rotation", 0)
        rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        return (uv * self.uv_transform.get("scale", (1, 1))) @ rotation.T + self.uv_transform.get("offset", (0, 0))


def base_colour(document: Document, index: int | None, images: TextureImages) -> BaseColour:
    material = {} if index is None else document.item("materials", index)
    if (glossy := extension(material, "KHR_materials_pbrSpecularGlossiness")) is not None:
        factor, reference = glossy.get("diffuseFactor"), glossy.get("diffuseTexture")
    else:
        metallic = material.get("pbrMetallicRoughness") or {}
        factor, reference = metallic.get("baseColorFactor"), metallic.get("baseColorTexture")
    if factor is not None:
        if len(factor) not in (3, 4) or max(factor[:3]) > 1.001:
            raise InputError(f"colour out of range: materials[{index}] has the factor {factor}; glTF's run from 0 to 1")
        factor = factor[:3]
    if reference is None:
        return BaseColour(factor)
    transform = extension(reference, "KHR_texture_transform") or {}
    uv_set = transform.get("texCoord", reference.get("texCoord", 0))
    return BaseColour(factor, _texture(document, reference["index"], images), uv_set, transform)


def is_lit_by_emission_alone(document: Document, index: int | None) -> bool:
    """Blender writes an Emission shader's image this way, over a black base colour."""
    material = {} if index is None else document.item("materials", index)
    base = material.get("pbrMetallicRoughness") or {}
    is_black = base.get("baseColorFactor", [])[:3] == [0, 0, 0] and "baseColorTexture" not in base
    return is_black and "emissiveTexture" in material


def _texture(document: Document, index: int, images: TextureImages) -> Texture:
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
    return Texture(images.pixels(source, label, read), wrap)
