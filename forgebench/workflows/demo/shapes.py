"""The demo's textured shapes, and what its stand-in methods make of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from forgebench.formats.mesh.model import Mesh, Part, Texture

Grid: TypeAlias = NDArray[np.float64]


def _vase(around: Grid, along: Grid) -> tuple[Grid, Grid, Grid]:
    radius = np.sin(along) ** 0.4 * (0.3 + 0.11 * np.sin(2.5 * along + 3))
    return radius * np.cos(around), radius * np.sin(around), 0.5 * np.cos(along)


def _ring(around: Grid, along: Grid) -> tuple[Grid, Grid, Grid]:
    tube = 0.15 + 0.05 * np.cos(around + 1)
    radius = 0.35 + tube * np.cos(2 * along)
    return radius * np.cos(around), tube * np.sin(2 * along), radius * np.sin(around)


def _brick(around: Grid, along: Grid) -> tuple[Grid, Grid, Grid]:
    def squared_off(wave: Grid) -> Grid:
        return np.sign(wave) * np.abs(wave.round(9)) ** 0.35

    radius = squared_off(np.sin(along))
    x, y = radius * squared_off(np.cos(around)), radius * squared_off(np.sin(around))
    z = squared_off(np.cos(along))
    return 0.45 * x, 0.25 * y * (1 - 0.4 * z) + 0.12 * x**2, 0.3 * z * (1 + 0.3 * x)


def _gourd(around: Grid, along: Grid) -> tuple[Grid, Grid, Grid]:
    radius = np.sin(along) * (0.2 + 0.08 * along) * (1 + 0.12 * np.cos(5 * around + along))
    return radius * np.cos(around), radius * np.sin(around), 0.5 * np.cos(along)


# A surface over (0..2π, 0..π), and the two colours of its pattern.
_SHAPES = {
    "brick": (_brick, (190, 70, 50), (240, 220, 180)),
    "gourd": (_gourd, (230, 150, 30), (50, 110, 50)),
    "ring": (_ring, (130, 60, 160), (250, 210, 90)),
    "vase": (_vase, (30, 80, 170), (210, 230, 240)),
}
OBJECTS = tuple(_SHAPES)


def shape(name: str, steps: int = 48) -> Mesh:
    """Centred, with largest extent 1."""
    u, v = (axis.ravel() for axis in np.meshgrid(*[np.linspace(0, 1, steps + 1)] * 2))
    x, y, z = _SHAPES[name][0](2 * np.pi * u, np.pi * v)
    # The bend leaves no symmetry, so `align` has one right answer.
    points = np.stack([x + 0.5 * z**2, y + 0.4 * x * z, z], axis=1)
    points = (points - (points.min(0) + points.max(0)) / 2) / np.ptp(points, axis=0).max()
    corner = np.arange(len(points)).reshape(steps + 1, -1)[:-1, :-1].reshape(-1, 1)
    faces = (corner + np.array([0, steps + 1, 1, 1, steps + 1, steps + 2])).reshape(-1, 3)
    texture = Texture(_pattern(name, *np.meshgrid(*[(np.arange(256) + 0.5) / 256] * 2)), ("repeat", "clamp"))
    uv = np.stack([u, v], axis=1).astype(np.float32)
    return Mesh((Part(points.astype(np.float32), faces.astype(np.int32), uv, texture),))


def _pattern(name: str, u: Grid, v: Grid) -> NDArray[np.uint8]:
    _, dark, light = _SHAPES[name]
    mix = np.clip(0.5 + 3 * np.sin(12 * np.pi * u) * np.sin(6 * np.pi * v), 0, 1)[..., None]
    return (mix * np.array([*light, 255]) + (1 - mix) * np.array([*dark, 255])).round().astype(np.uint8)


def dented(name: str, depth: float) -> Mesh:
    (part,) = shape(name).parts
    vertices = part.vertices + depth * np.sin(9 * part.vertices[:, [1, 2, 0]])
    return Mesh((replace(part, vertices=vertices.astype(np.float32)),))


def _coarse_and_turned(name: str) -> Mesh:
    """As many generators give it: vertex colours, in a frame and at a scale of their own."""
    (part,) = shape(name, steps=16).parts
    assert part.uv is not None
    turned = Rotation.from_euler("xyz", [90, 25, 40 * OBJECTS.index(name)], degrees=True).apply(part.vertices)
    colours = (_pattern(name, *part.uv.astype(np.float64).T)[:, :3] / 255).astype(np.float32)
    return Mesh((Part((1.8 * turned + 0.3).astype(np.float32), part.faces, colours=colours),))


# Each method's placement, and its mesh of an object.
STAND_INS: dict[str, tuple[str, Callable[[str], Mesh]]] = {
    "dented": ("none", lambda name: dented(name, 0.008)),
    "coarse": ("align", _coarse_and_turned),
    "unfinished": ("none", lambda name: dented(name, 0.02)),
}
