"""Guesses at which of a prediction's points are the object itself. The search tries each, and keeps the best."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from forgebench.errors import InputError
from forgebench.evaluator.placement.fit.samples import Samples

Mask = NDArray[np.bool_]

MOST_CORES = 3
_FAR = 4.0  # median distances from the middle
_CELLS = 40
_SMALL_PIECE = 0.2  # of the largest piece
_PLANE_TRIALS, _PLANE_VOTERS = 64, 2048
_PLANE_THICKNESS = 0.04  # radii
_SLAB_THICKNESS = 0.2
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
        return bool(moved < 0.2 and 0.92 < self.radius / other.radius < 1.2)


def whole(samples: Samples) -> Core:
    """Take all but the far specks."""
    core = Core.of(samples.points, _near(samples.points, np.ones(samples.points.shape[1], bool)))
    if not core.radius > 0:
        raise InputError("nearly all of its points coincide, so it has no size to fit; use --place none")
    return core


def cores(samples: Samples) -> list[Core]:
    """List the whole, its main pieces, and what stands on its largest plane, where those differ."""
    points, found = samples.points, [whole(samples)]
    main = _main_pieces(points, found[0].members, _SMALL_PIECE)
    standing = found[0].members & ~_largest_plane(samples, Core.of(points, main))
    guesses = [main]
    if standing.sum() >= _FEWEST_POINTS:
        guesses.append(_main_pieces(points, _near(points, standing), _SMALL_PIECE))
    guesses.append(_main_pieces(points, guesses[-1], 1))
    for index, members in enumerate(guesses):
        core = Core.of(points, members)
        if core.radius > 0 and not any(core.resembles(other) for other in found):
            found.append(core)
        elif index == 0 and core.radius > 0:
            found[0] = core
    return found[-MOST_CORES:]


def _near(points: NDArray[np.float64], members: Mask) -> Mask:
    middle = np.median(points.compress(members, 1)[:, :4096], axis=1, keepdims=True)
    squares = np.square(points - middle).sum(0)
    return members & (squares <= _FAR**2 * np.median(squares[members][:4096]))


def _main_pieces(points: NDArray[np.float64], members: Mask, least: float) -> Mask:
    """Keep the connected pieces that hold at least `least` times the largest one's points."""
    chosen = points.compress(members, 1)
    low, side = chosen.min(1, keepdims=True), np.ptp(chosen, axis=1).max()
    cells = tuple(((chosen - low) * ((_CELLS - 1) / (side or 1))).astype(np.intp))
    occupied = np.zeros((_CELLS,) * 3, bool)
    occupied[cells] = True
    pieces = ndimage.label(occupied, np.ones((3, 3, 3)))[0][cells]
    sizes = np.bincount(pieces)
    kept = members.copy()
    kept[members] = sizes[pieces] >= least * sizes.max()
    return kept


def _largest_plane(samples: Samples, core: Core) -> Mask:
    """Mark the plane that holds the most points, unless it is small, and its other face if it is a slab."""
    points, normals = np.float32((samples.points - core.centre[:, None]) / core.radius), samples.normals
    voters = np.flatnonzero(core.members)[:_PLANE_VOTERS]

    def on_planes(through: NDArray, across: NDArray, among: NDArray | slice) -> Mask:
        heights = across.T @ points[:, among] - (across * through).sum(0)[:, None]
        return (np.abs(heights) < _PLANE_THICKNESS) & (np.abs(across.T @ normals[:, among]) > 0.9)

    marked = np.zeros(len(core.members), bool)
    trials = voters[:_PLANE_TRIALS]
    for _ in range(2):
        votes = on_planes(points[:, trials], normals[:, trials], voters) & ~marked[voters]
        best = voters[votes[votes.sum(1).argmax()]]
        if len(best) < max(3, _SMALLEST_PLANE * len(voters)):
            break
        through = points[:, best].mean(1, keepdims=True)
        across = np.linalg.eigh(np.cov(points[:, best]))[1][:, :1].astype(np.float32)
        marked |= on_planes(through, across, slice(None))[0]
        close = np.abs(across.T @ (points[:, voters] - through))[0] < _SLAB_THICKNESS
        trials = voters[close & (np.abs(across.T @ normals[:, voters])[0] > 0.9) & ~marked[voters]][:_PLANE_TRIALS]
        if not len(trials):
            break
    return marked
