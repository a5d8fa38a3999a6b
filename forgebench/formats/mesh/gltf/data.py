"""glTF's buffers, buffer views and accessors."""

import base64
import struct
from io import BytesIO
from typing import Any, TypeAlias
from urllib.parse import unquote, unquote_to_bytes

import numpy as np

from forgebench.errors import InputError
from forgebench.formats import limits
from forgebench.formats.mesh.parts import check_indices
from forgebench.formats.mesh.side_files import SideFiles, read_gltf_json

Json: TypeAlias = dict[str, Any]

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5124: "<i4", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
MESHOPT = ("EXT_meshopt_compression", "KHR_meshopt_compression")


def unsupported_extension(name: str) -> InputError:
    return InputError(f"unsupported extension {name}; export the mesh without it")


def extension(item: Json, name: str) -> Any:
    return (item.get("extensions") or {}).get(name)


class Document:
    def __init__(self, data: bytes, side_files: SideFiles) -> None:
        stream = BytesIO(data)
        self.json = read_gltf_json(stream)
        self._side_files = side_files
        self._binary_chunk = _binary_chunk(memoryview(data)[stream.tell() :])
        self._buffers: dict[int, memoryview] = {}
        self._decompressed: dict[int, memoryview] = {}
        # Many primitives may index one large accessor.
        self._accessors: dict[tuple[int, tuple[int, ...]], np.ndarray] = {}

    def item(self, table: str, index: Any) -> Json:
        items = self.json.get(table, [])
        if type(index) is not int or not 0 <= index < len(items):
            raise InputError(f"malformed glTF: it refers to {table}[{index!r}], which does not exist")
        return items[index]

    def uri_bytes(self, uri: str) -> bytes | None:
        """None if it names a file that is not there. Nothing is ever downloaded."""
        if uri.startswith("data:"):
            kind, _, payload = uri.partition(",")
            return base64.b64decode(unquote(payload) + "==") if kind.endswith(";base64") else unquote_to_bytes(payload)
        path = self._side_files.find_uri(uri)
        return self._side_files.read(path) if path else None

    def _buffer(self, index: int) -> memoryview:
        if index not in self._buffers:
            uri = self.item("buffers", index).get("uri")
            data = self.uri_bytes(uri) if uri else self._binary_chunk if index == 0 else None
            if data is None:
                raise InputError(f"missing buffer {unquote(uri) if uri else index}; copy it along with the mesh")
            self._buffers[index] = memoryview(data)
        return self._buffers[index]

    def view_bytes(self, index: int) -> memoryview:
        view = self.item("bufferViews", index)
        compressed = next(filter(None, (extension(view, name) for name in MESHOPT)), None)
        if compressed is None:
            return self._slice(view, index)
        if index not in self._decompressed:
            self._decompressed[index] = _decode_meshopt(self._slice(compressed, index), compressed)
        return self._decompressed[index]

    def _slice(self, view: Json, index: int) -> memoryview:
        buffer, start, length = self._buffer(view["buffer"]), view.get("byteOffset", 0), view["byteLength"]
        if min(start, length) < 0 or start + length > len(buffer):
            raise InputError(f"truncated: bufferViews[{index}] ends past its buffer; is it still being written?")
        return buffer[start : start + length]

    def accessor(self, index: int, widths: tuple[int, ...], decoded: np.ndarray | None = None) -> np.ndarray:
        """(count, width), with sparse values applied and normalised integers as floats. `decoded` is from Draco."""
        if decoded is not None or (index, widths) not in self._accessors:
            self._accessors[index, widths] = self._read_accessor(index, widths, decoded)
        return self._accessors[index, widths]

    def _read_accessor(self, index: int, widths: tuple[int, ...], decoded: np.ndarray | None) -> np.ndarray:
        accessor = self.item("accessors", index)
        dtype, width = np.dtype(_COMPONENTS[accessor["componentType"]]), _WIDTHS[accessor["type"]]
        if width not in widths:
            raise InputError(f"malformed glTF: accessors[{index}] is a {accessor['type']}, which does not fit its use")
        count = limits.within_limit(accessor["count"], limits.VERTICES, "values in an accessor")
        if decoded is not None:
            # DracoPy widens 16-bit and signed integers, which would then be normalised by the wrong range.
            values = decoded.reshape(-1, width).astype(dtype, copy=False)
            if dtype.kind != "f" and (values.ravel() != decoded.ravel()).any():
                raise InputError(f"malformed glTF: the Draco data of accessors[{index}] does not fit its type")
        elif "bufferView" in accessor:
            values = self._array(accessor, dtype, count, width)
        else:
            values = np.zeros((count, width), dtype)
        if sparse := accessor.get("sparse"):
            index_type = np.dtype(_COMPONENTS[sparse["indices"]["componentType"]])
            rows = self._array(sparse["indices"], index_type, sparse["count"], 1)[:, 0]
            check_indices(rows, len(values), "sparse values")
            values = values.copy()
            values[rows] = self._array(sparse["values"], dtype, sparse["count"], width)
        return normalised(values) if accessor.get("normalized") else values

    def _array(self, source: Json, dtype: np.dtype, count: int, width: int) -> np.ndarray:
        data, start, row = self.view_bytes(source["bufferView"]), source.get("byteOffset", 0), width * dtype.itemsize
        stride = self.item("bufferViews", source["bufferView"]).get("byteStride") or row
        if start < 0 or stride < row or (count and start + (count - 1) * stride + row > len(data)):
            raise InputError(f"truncated or malformed: an accessor does not fit bufferViews[{source['bufferView']}]")
        return np.ndarray((count, width), dtype, data, start, (stride, dtype.itemsize))


def _decode_meshopt(data: memoryview, compressed: Json) -> memoryview:
    import meshopt

    count, stride, method = compressed["count"], compressed["byteStride"], compressed.get("filter", "NONE")
    limits.within_limit(count * stride, limits.FILE_BYTES, "bytes in a compressed buffer view")
    try:
        rows = meshopt.decode_gltf_buffer(bytes(data), count, stride, compressed["mode"], method)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"its meshopt data is damaged ({error}); export it again") from None
    return memoryview(rows.reshape(-1).view(np.uint8))


def normalised(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        return values
    return np.maximum(np.divide(values, np.iinfo(values.dtype).max, dtype=np.float32), -1)


def _binary_chunk(chunks: memoryview) -> memoryview | None:
    while len(chunks) >= 8:
        length, kind = struct.unpack_from("<I4s", chunks)
        if kind == b"BIN\0":
            return chunks[8 : 8 + length]
        chunks = chunks[8 + length :]
    return None
