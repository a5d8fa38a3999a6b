"""The checks and colour rules that every mesh format shares."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from io import BytesIO

import numpy as np
from numpy.typing import NDArray

from forgebench.errors import InputError
from forgebench.formats import limits
from forgebench.formats.files import naming
from forgebench.formats.image.decode import open_image, rgba_pixels
from forgebench.formats.mesh.model import AlphaMask, Mesh, Part, Texture
from forgebench.metrics.remarks import WHOLE_MESH

_GREY_TOLERANCE = 1e-6
_FAR = 100  # times its own size
OPAQUE_TEXELS = np.full((1, 1), 255, np.uint8)


class TextureImages:
    """Decodes each of a mesh's images once, within one limit for them all. With `blank`, each is one black texel."""

    def __init__(self, blank: bool) -> None:
        self.blank = blank
        self._decoded: dict[Hashable, NDArray[np.uint8]] = {}
        self._channels: dict[Hashable, NDArray[np.uint8]] = {}
        self._pixel_count = 0

    def pixels(
        self, source: Hashable, label: str, read: Callable[[], bytes], shapes_mesh: bool = False
    ) -> NDArray[np.uint8]:
        """Decode an image. One that `shapes_mesh`, by hiding some of it, is never left blank."""
        blank = self.blank and not shapes_mesh
        if (key := (source, blank)) not in self._decoded:
            data = read()
            with naming(f"texture {label}"):
                image = open_image(BytesIO(data))
                self._pixel_count += image.width * image.height
                limits.within_limit(self._pixel_count, limits.TEXTURE_PIXELS, "texture pixels in all")
                self._decoded[key] = np.zeros((1, 1, 4), np.uint8) if blank else rgba_pixels(image)
        return self._decoded[key]

    def mask_texels(self, pixels: NDArray[np.uint8], channel: int, only_zero_hides: bool) -> NDArray[np.uint8]:
        """Take one channel of a decoded image as an alpha mask, once for all the parts that use it."""
        if (key := (id(pixels), channel, only_zero_hides)) not in self._channels:
            values = pixels[..., channel]
            self._channels[key] = (values > 0) * np.uint8(255) if only_zero_hides else values.copy()
        return self._channels[key]


def missing_texture(name: str) -> InputError:
    return InputError(f"missing texture {name}; put it where the mesh names it, or export a GLB that embeds it")


def missing_uvs() -> InputError:
    return InputError("missing UVs: a textured material is on faces with no texture coordinates; export them too")


def check_indices(indices: np.ndarray, count: int, what: str = "vertices") -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        raise InputError(f"index out of range: a face points outside its {count:,} {what}; export it again")


def make_part(
    vertices: np.ndarray,
    faces: np.ndarray,
    uv: np.ndarray | None = None,
    texture: Texture | None = None,
    factor: Sequence[float] | None = None,
    colours: np.ndarray | None = None,
    mask: AlphaMask | None = None,
) -> Part:
    """Check a part, and copy it without the vertices that no face uses."""
    limits.within_limit(len(faces), limits.FACES, "faces")
    check_indices(faces, len(vertices))
    if texture is not None and uv is None:
        raise missing_uvs()
    kept, faces = used_vertices(faces, len(vertices))

    def per_vertex(values: np.ndarray, what: str, convert: Callable[..., NDArray] = finite_floats) -> NDArray:
        if len(values) != len(vertices):
            raise InputError(f"malformed: {len(values):,} {what} for {len(vertices):,} vertices; export it again")
        return convert(values if kept is None else values[kept], what)

    rgb = (
        None if factor is None else finite_floats(np.array(factor, np.float64), "material colours").clip(0, 1).tolist()
    )
    return Part(
        vertices=per_vertex(vertices, "vertex positions", finite_positions),
        faces=np.array(faces, np.int32, order="C"),
        uv=None if texture is None or uv is None else per_vertex(uv, "UVs"),
        texture=texture,
        factor=None if rgb is None else (rgb[0], rgb[1], rgb[2]),
        colours=None if colours is None else per_vertex(colours, "vertex colours").clip(0, 1),
        mask=mask and replace(mask, uv=per_vertex(mask.uv, "UVs"), alpha=per_vertex(mask.alpha, "alphas").clip(0, 1)),
    )


def used_vertices(faces: np.ndarray, count: int) -> tuple[np.ndarray | None, np.ndarray]:
    """The vertices that faces use (None if they use all `count`), and the faces renumbered to them."""
    if faces.size * 32 < count:
        # Many small parts of one large vertex list must not each pay for the whole list.
        kept, renumbered = np.unique(faces, return_inverse=True)
        return kept, renumbered.reshape(faces.shape)
    used = np.zeros(count, bool)
    used[faces.ravel()] = True
    if used.all():
        return None, faces
    return np.flatnonzero(used), (np.cumsum(used, dtype=np.int32) - 1).take(faces)


def unit_colours(values: np.ndarray) -> np.ndarray:
    """Colours from 0 to 1, whether they were written from 0 to 1, as bytes or in 16 bits."""
    if values.dtype.itemsize == 1:
        return np.divide(values.view(np.uint8), 255, dtype=np.float32)
    # Predicted colours overshoot either end by a little, or in a few places.
    if np.count_nonzero(values < -0.1) > values.size / 4:
        raise InputError("colour out of range: many values are negative, as normals are; export them from 0 to 1")
    top = np.max(values, initial=0, where=np.isfinite(values))
    if top < 2 and values.dtype.kind == "f":
        return values
    # Wider types are often declared for plain bytes; true 16-bit colour that dark would be black throughout.
    if top > 255 and values.dtype == np.uint16:
        return np.divide(values, 65535, dtype=np.float32)
    if top > 256 or (top < 32 and (values[np.isfinite(values)] % 1).any()):
        raise InputError(f"colour out of range: values reach {top:g}; export them from 0 to 1 or from 0 to 255")
    return values / 255


def finite_floats(values: np.ndarray, what: str) -> NDArray[np.float32]:
    with np.errstate(over="ignore", invalid="ignore"):
        floats = np.array(values, np.float32, order="C")
    if not np.isfinite(floats).all():
        raise InputError(f"non-finite {what} (NaN or infinity); generate or export it again")
    return floats


def finite_positions(values: np.ndarray, what: str) -> NDArray[np.floating]:
    """Keep doubles as they are, until `assemble` can tell whether the mesh needs them."""
    floats = finite_floats(values, what)
    return np.array(values, np.float64, order="C") if values.dtype.itemsize == 8 else floats


def _rounded(parts: Sequence[Part]) -> list[Part]:
    """Round the vertices to float32, unless the mesh lies so far from the origin that this would blur it."""
    if all(part.vertices.dtype == np.float32 for part in parts):
        return list(parts)
    sample = np.concatenate([part.vertices[:: 1 + len(part.vertices) // 1000] for part in parts])
    is_far = np.abs(sample).max(initial=0) > _FAR * np.ptp(sample, axis=0).max() if len(sample) else False
    return [replace(part, vertices=part.vertices.astype("f8" if is_far else "f4", copy=False)) for part in parts]


def assemble(parts: Sequence[Part], sha256: str) -> Mesh:
    """Refuse a mesh with no surface, and apply the protocol's colour rules."""
    if not parts:
        raise InputError("has no triangles; points, lines and empty scenes cannot be scored as a mesh")
    limits.within_limit(sum(len(part.faces) for part in parts), limits.FACES, "faces")
    parts = _rounded(parts)
    if (reach := max(np.abs(part.vertices).max(initial=0) for part in parts)) > limits.COORDINATE:
        raise InputError(f"too large: a coordinate is {reach:.3g}, and the limit is {limits.COORDINATE:g}; mend it")
    if not any(map(_has_area, parts)):
        raise InputError("has zero area: every triangle is a point or a line; generate or export it again")
    flags = {}
    if greys := {part.factor[0] for part in parts if part.factor and _has_grey_factor(part)} - {1.0}:
        values = ", ".join(f"{grey:.3g}" for grey in sorted(greys))
        flags["grey_factor_ignored"] = f"a grey factor ({values}) beside a texture is an exporter's default: ignored"
    if bare := sum(not part.has_colour for part in parts):
        subject = WHOLE_MESH if bare == len(parts) else f"{bare} of the mesh's {len(parts)} parts have"
        flags["no_colour"] = f"{subject} no colour: drawn in grey 0.5"
    return Mesh(tuple(replace(part, factor=None) if _has_grey_factor(part) else part for part in parts), sha256, flags)


def _has_grey_factor(part: Part) -> bool:
    return bool(part.texture and part.factor and max(part.factor) - min(part.factor) <= _GREY_TOLERANCE)


def _has_area(part: Part) -> bool:
    # Nearly always, the first few faces settle it.
    starts = [0, *range(64, len(part.faces), 2**18)]
    for start, stop in zip(starts, [*starts[1:], None], strict=True):
        corners = part.vertices[part.faces[start:stop]].astype(np.float64)
        if np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]).any():
            return True
    return False
