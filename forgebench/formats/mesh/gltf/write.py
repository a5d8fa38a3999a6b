"""Write a mesh as one .glb. trimesh's exporter would lose wrap modes, and vertex colours beside a texture."""

import io
import json
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from forgebench.formats.mesh.gltf.materials import WRAPS
from forgebench.formats.mesh.model import Mesh, Part, Texture

_WRAPS = {wrap: code for code, wrap in WRAPS.items()}
_FLOAT, _UNSIGNED_INT = 5126, 5125


def encode_glb(mesh: Mesh, shift: Sequence[float] = ()) -> bytes:
    """Encode the parts so that `read_mesh` reads the same mesh back, under either `materials` option.

    `shift` moves the whole mesh. It keeps double precision, which glTF's vertices cannot.
    """
    writer, parts = _Writer(), list(mesh.parts)
    if any(part.has_colour for part in parts):
        # Beside coloured parts, glTF would make a bare one white.
        parts = [part if part.has_colour else replace(part, factor=(0.5, 0.5, 0.5)) for part in parts]
    primitives = [writer.primitive(part) for part in parts]
    document = writer.lists | {
        "asset": {"version": "2.0", "generator": "forgebench"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0} | ({"translation": list(shift)} if shift else {})],
        "meshes": [{"primitives": primitives}],
        "buffers": [{"byteLength": len(writer.binary)}],
    }
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    header = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(writer.binary), len(text), b"JSON")
    return b"".join([header, text, struct.pack("<I4s", len(writer.binary), b"BIN\0"), writer.binary])


class _Writer:
    def __init__(self) -> None:
        self.lists: dict[str, Any] = {}
        self.binary = bytearray()
        self._images: dict[int, int] = {}  # by the identity of their pixels

    def primitive(self, part: Part) -> dict[str, Any]:
        colours: np.ndarray | None = part.colours
        if part.factor is not None:
            # glTF's factor is linear, and ours is not. Vertex colours are read as they stand under every protocol.
            colours = np.multiply(part.factor, np.ones_like(part.vertices) if colours is None else colours)
        arrays = {"POSITION": part.vertices, "TEXCOORD_0": part.uv, "COLOR_0": colours}
        primitive: dict[str, Any] = {
            "attributes": {name: self._floats(array) for name, array in arrays.items() if array is not None},
            "indices": self._accessor(part.faces.astype("<u4").ravel(), componentType=_UNSIGNED_INT, type="SCALAR"),
        }
        if part.has_colour:
            texture = {"baseColorTexture": {"index": self._texture(part.texture)}} if part.texture else {}
            material = {"pbrMetallicRoughness": texture | {"metallicFactor": 0.0}, "doubleSided": True}
            primitive["material"] = self._add("materials", **material)
        return primitive

    def _texture(self, texture: Texture) -> int:
        if id(texture.pixels) not in self._images:
            png = io.BytesIO()
            Image.fromarray(texture.pixels).convert("RGB").save(png, "PNG", compress_level=2)
            view = self._view(png.getvalue())
            self._images[id(texture.pixels)] = self._add("images", bufferView=view, mimeType="image/png")
        sampler = self._add("samplers", wrapS=_WRAPS[texture.wrap[0]], wrapT=_WRAPS[texture.wrap[1]])
        return self._add("textures", source=self._images[id(texture.pixels)], sampler=sampler)

    def _floats(self, array: np.ndarray) -> int:
        array = array.astype("<f4")
        bounds = {"min": array.min(0).tolist(), "max": array.max(0).tolist()}
        return self._accessor(array, componentType=_FLOAT, type=f"VEC{array.shape[1]}", **bounds)

    def _accessor(self, array: np.ndarray, **fields: Any) -> int:
        return self._add("accessors", bufferView=self._view(array.tobytes()), count=len(array), **fields)

    def _view(self, data: bytes) -> int:
        index = self._add("bufferViews", buffer=0, byteOffset=len(self.binary), byteLength=len(data))
        self.binary += data + bytes(-len(data) % 4)
        return index

    def _add(self, kind: str, **entry: Any) -> int:
        self.lists.setdefault(kind, []).append(entry)
        return len(self.lists[kind]) - 1
