"""Guesses at which of a prediction's points are the object itself. The search tries each, and keeps the best."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from forgebench.errors import InputError
from forgebench.evaluator.placement.samples import Samples

Mask = NDArray[np.bool_]

_FAR = 4.0  # median distances from the middle
_CELLS = 40
_SMALL_PIECE = 0.2  # of the largest piece
_PLANE_TRIALS, _PLANE_VOTERS = 64, 2048
_PLANE_THICKNESS = 0.04  # radii
_SLAB_THICKNESS = 0.4
_PARALLEL = 0.9  # a cosine
_SMALLEST_PLANE = 0.1  # of the points
_FEWEST_POINTS = 100


@dataclass(frozen=True, eq=False)
class Core:
    members: Mask
    centre: NDArray[np.float64]  # (3,)
    radius: float  # the root mean square distance from the centre

    @staticmethod
    def of(points: NDArray[np.float64], members: Mask) -> "Core":
        chosen = points.compress(members, 1)
        return Core(members, chosen.mean(1), float(np.sqrt(chosen.var(1).sum())))

    def resembles(self, other: "Core") -> bool:
        """Tell whether ICP would bridge the difference, so that one search serves for both."""
        moved = np.linalg.norm(self.centre - other.centre) / other.radius
        return bool(moved < 0.2 and 0.92 < self.radius / other.radius < 1.1)


def whole(samples: Samples) -> Core:
    """Take all but the far specks."""
    core = Core.of(samples.points, _near(samples.points, np.ones(samples.points.shape[1], bool)))
    if not core.radius > 0:
        raise InputError("nearly all of its points coincide, so it has no size to fit; use --place none")
    return core


def cores(samples: Samples) -> list[Core]:
    """List the whole, its main pieces and its largest, and the same of what stands on its ground, where they differ."""
    points, everything = samples.points, whole(samples)
    guesses = _pieces(points, everything.members)
    standing = everything.members & ~_ground(samples, Core.of(points, guesses[0]))
    if _FEWEST_POINTS <= standing.sum() < everything.members.sum():
        guesses += _pieces(points, _near(points, standing))
    found: list[Core] = []
    for core in [*(Core.of(points, members) for members in guesses), everything]:
        if core.radius > 0 and not any(core.resembles(other) for other in found):
            found.append(core)
    return found


def _near(points: NDArray[np.float64], members: Mask) -> Mask:
    middle = np.median(points.compress(members, 1)[:, :4096], axis=1, keepdims=True)
    squares = np.square(points - middle).sum(0)
    return members & (squares <= _FAR**2 * np.median(squares[members][:4096]))


def _pieces(points: NDArray[np.float64], members: Mask) -> list[Mask]:
    """Mark the connected pieces that are not small, and then the largest alone."""
    chosen = points.compress(members, 1)
    low, side = chosen.min(1, keepdims=True), np.ptp(chosen, axis=1).max()
    cells = tuple(((chosen - low) * ((_CELLS - 1) / (side or 1))).astype(np.intp))
    occupied = np.zeros((_CELLS,) * 3, bool)
    occupied[cells] = True
    pieces = ndimage.label(occupied, np.ones((3, 3, 3)))[0][cells]
    sizes = np.bincount(pieces)
    shares = np.zeros(len(members))
    shares[members] = sizes[pieces] / sizes.max()
    return [shares >= _SMALL_PIECE, shares == 1]


def _ground(samples: Samples, core: Core) -> Mask:
    """Mark the plane that holds the most points, unless it is small. If it is a face of a slab, mark the whole slab."""
    points, normals = ((samples.points - core.centre[:, None]) / core.radius).astype(np.float32), samples.normals
    voters = np.flatnonzero(core.members)[:_PLANE_VOTERS]
    voting, across = points[:, voters], normals[:, voters]
    heights = across[:, :_PLANE_TRIALS].T @ voting - (across * voting).sum(0)[:_PLANE_TRIALS, None]
    votes = (np.abs(heights) < _PLANE_THICKNESS) & (np.abs(across[:, :_PLANE_TRIALS].T @ across) > _PARALLEL)
    plane = voting[:, votes[votes.sum(1).argmax()]]
    if plane.shape[1] < max(3, _SMALLEST_PLANE * len(voters)):
        return np.zeros_like(core.members)
    up = np.linalg.eigh(np.cov(plane))[1][:, 0].astype(np.float32)
    heights, parallel = up @ points - up @ plane.mean(1), np.abs(up @ normals) > _PARALLEL
    marked = parallel & (np.abs(heights) < _PLANE_THICKNESS)
    others = heights[voters][(parallel & ~marked & (np.abs(heights) < _SLAB_THICKNESS))[voters]]
    depth = np.median(others) if len(others) else 0
    if (np.abs(others - depth) < _PLANE_THICKNESS).sum() < 0.6 * plane.shape[1]:
        return marked
    return np.abs(heights - depth / 2) < abs(depth) / 2 + _PLANE_THICKNESS
