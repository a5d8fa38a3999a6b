"""A mesh as the readers hand it on: a list of parts, each with its own material."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Wrap: TypeAlias = Literal["repeat", "clamp", "mirror"]

_WHITE = 0.98


@dataclass(frozen=True, eq=False)
class Texture:
    """Parts that use the same image hold the same `pixels` array."""

    pixels: NDArray[np.uint8]  # (H, W, 4), row 0 on top; the renderer never reads the fourth channel
    wrap: tuple[Wrap, Wrap] = ("repeat", "repeat")  # along u, along v


@dataclass(frozen=True, eq=False)
class AlphaMask:
    """A point is visible where texels / 255 × alpha reaches the cutoff, with both interpolated."""

    texels: NDArray[np.uint8]  # (H, W)
    wrap: tuple[Wrap, Wrap]
    uv: NDArray[np.float32]  # (V, 2)
    alpha: NDArray[np.float32]  # (V,), 0 to 1
    cutoff: float


@dataclass(frozen=True, eq=False)
class Part:
    """Colour is texture × factor × vertex colour. With none of the three, the part has no colour.

    Every vertex is finite and used by a face, and node transforms are applied. Vertices keep the file's sharing,
    since antialiasing finds a triangle's neighbours by vertex index.
    """

    vertices: NDArray[np.floating]  # (V, 3) float32, or float64 in a mesh that is far from the origin for its size
    faces: NDArray[np.int32]  # (F, 3)
    uv: NDArray[np.float32] | None = None  # (V, 2) wherever there is a texture; v = 0 is the top row
    texture: Texture | None = None
    factor: tuple[float, float, float] | None = None
    colours: NDArray[np.float32] | None = None  # (V, 3), 0 to 1
    mask: AlphaMask | None = None  # only while the mesh is being read; what it hides is then cut away

    @property
    def has_colour(self) -> bool:
        return self.texture is not None or self.factor is not None or self.colours is not None


@dataclass(frozen=True, eq=False)
class Mesh:
    parts: tuple[Part, ...]
    sha256: str = ""  # of the bytes decoded, side files included
    # Remarks by code, stored with the score: no_colour, grey_factor_ignored, coarse_alpha.
    flags: dict[str, str] = field(default_factory=dict)
    # Under `authored`, a face that is stored twice counts once, and shows the side that faces the camera.
    materials: str = "stored"
    # Why the colour cannot be known, with the file's name. The shape is sound, but no render of it may be scored.
    colour_error: str | None = None
    trimesh_vertices: NDArray[np.float64] | None = None  # (V, 3), only for a protocol that measures between them
    normals: NDArray[np.float32] | None = None  # (V, 3), only of a point cloud whose file has them

    @property
    def is_cloud(self) -> bool:
        """Tell a point cloud, which is one part with no faces, from a surface."""
        return not any(len(part.faces) for part in self.parts)

    @property
    def is_plain_white(self) -> bool:
        """Tell whether it is white throughout, with no texture, as when an exporter has dropped that."""
        return all(
            part.texture is None
            and part.has_colour
            and min(part.factor or (1,)) >= _WHITE
            and (part.colours is None or part.colours.min(initial=1) >= _WHITE)
            for part in self.parts
        )

    def geometry(self) -> tuple[NDArray[np.floating], NDArray[np.int32]]:
        """All parts' (V, 3) vertices and (F, 3) faces, joined in order."""
        starts = np.cumsum([0] + [len(part.vertices) for part in self.parts[:-1]], dtype=np.int32)
        faces = [part.faces + start for part, start in zip(self.parts, starts, strict=True)]
        return np.concatenate([part.vertices for part in self.parts]), np.concatenate(faces)
