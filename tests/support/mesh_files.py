"""Building small mesh files for tests, and reading colours off a mesh without the renderer."""

import json
import struct
from io import BytesIO

import numpy as np
from PIL import Image

SQUARE = np.array([[-0.5, -0.5, 0], [0.5, -0.5, 0], [0.5, 0.5, 0], [-0.5, 0.5, 0]], np.float32)
SQUARE_FACES = np.array([0, 1, 2, 0, 2, 3], np.uint16)
SQUARE_UV = np.array([[0, 1], [1, 1], [1, 0], [0, 0]], np.float32)
RED, GREEN, BLUE, YELLOW = (200, 40, 30), (30, 180, 60), (40, 70, 210), (230, 200, 50)
TOP_LEFT, TOP_RIGHT = (-0.3, 0.2, 0), (0.3, 0.2, 0)

_COMPONENTS = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "uint32": 5125, "float32": 5126}


def encoded(image, kind="PNG", **options):
    stream = BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def quadrants():
    """Red and green over blue and yellow."""
    return Image.fromarray(np.array([[RED, GREEN], [BLUE, YELLOW]], np.uint8).repeat(8, 0).repeat(8, 1))


class Glb:
    """One node with one primitive, a square unless given. Change `json` or `primitive`, then `save`."""

    def __init__(self, vertices=SQUARE, faces=SQUARE_FACES):
        self.binary = b""
        self.json = {"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0}]}
        self.primitive = {"attributes": {"POSITION": self.accessor(vertices)}, "indices": self.accessor(faces.ravel())}
        self.json["meshes"] = [{"primitives": [self.primitive]}]

    def add(self, table, item):
        self.json.setdefault(table, []).append(item)
        return len(self.json[table]) - 1

    def view(self, data):
        index = self.add("bufferViews", {"buffer": 0, "byteOffset": len(self.binary), "byteLength": len(data)})
        self.binary += data + b"\0" * (-len(data) % 4)
        return index

    def accessor(self, array, **more):
        kind = "SCALAR" if array.ndim == 1 else "MAT4" if array.ndim == 3 else f"VEC{array.shape[1]}"
        layout = {"componentType": _COMPONENTS[array.dtype.name], "count": len(array), "type": kind}
        return self.add("accessors", {"bufferView": self.view(array.tobytes())} | layout | more)

    def textured(self, image=None, uv=SQUARE_UV, **material):
        source = self.add("images", {"bufferView": self.view(image or encoded(quadrants()))})
        material["baseColorTexture"] = {"index": self.add("textures", {"source": source})}
        self.primitive["material"] = self.add("materials", {"pbrMetallicRoughness": material})
        self.primitive["attributes"]["TEXCOORD_0"] = self.accessor(uv)
        return self

    def save(self, path):
        text = json.dumps({"buffers": [{"byteLength": len(self.binary)}]} | self.json).encode()
        chunks = [(text + b" " * (-len(text) % 4), b"JSON"), (self.binary, b"BIN\0")]
        body = b"".join(struct.pack("<I4s", len(data), kind) + data for data, kind in chunks)
        path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body)
        return path


def face_normals(mesh):
    """Right-hand normals, each as long as its triangle's area."""
    vertices, faces = mesh.geometry()
    a, b, c = vertices[faces].astype(np.float64).transpose(1, 0, 2)
    return np.cross(b - a, c - a) / 2


def area(mesh):
    return np.linalg.norm(face_normals(mesh), axis=1).sum()


def locate(mesh, point):
    """The part and face that hold `point`, and its barycentric weights."""
    for part in mesh.parts:
        for face in part.faces:
            system = np.vstack([part.vertices[face].T, np.ones(3)])
            weights = np.linalg.lstsq(system, [*point, 1], rcond=None)[0]
            if weights.min() > -1e-4 and np.allclose(system @ weights, [*point, 1], atol=2e-3):
                return part, face, weights
    raise AssertionError(f"{point} is not on the surface")


def colour_at(mesh, point):
    """From 0 to 255, with the nearest texel."""
    part, face, weights = locate(mesh, point)
    colour = np.array(part.factor or (1, 1, 1)) * 255.0
    if part.colours is not None:
        colour *= weights @ part.colours[face]
    if part.texture:
        wraps = {"repeat": lambda x: x % 1, "clamp": lambda x: x, "mirror": lambda x: 1 - abs(x % 2 - 1)}
        u, v = (
            np.clip(wraps[w](x), 0, 0.9999) for w, x in zip(part.texture.wrap, weights @ part.uv[face], strict=True)
        )
        height, width = part.texture.pixels.shape[:2]
        colour *= part.texture.pixels[int(v * height), int(u * width), :3] / 255
    return colour
