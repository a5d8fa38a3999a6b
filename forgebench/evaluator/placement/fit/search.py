"""The search for a pose. Every tensor has a fixed shape and nothing is read back, so a GPU can replay it whole."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from forgebench.evaluator.placement.colours import PaintedPoints
from forgebench.evaluator.placement.icp import Matches, improve, match
from forgebench.evaluator.placement.poses import Poses, axes_of, cube_rotations, rotation_about, spins, spread_rotations
from forgebench.evaluator.placement.shapes import SampledShape

# A shape's first CORE_POINTS all belong to its core.
POINTS, CORE_POINTS, PROBES = 16_384, 4096, 2048
_RANDOM_ROTATIONS = 500
X_ROWS = slice(0, 4, 3)  # of a table: the position's and the normal's
_SPINS = 36
_KEPT_SHARE = 2 / 3  # of the GT, in the starts that allow for a missing part
# A correlation of 1 is worth this much overlap.
COLOUR_WORTH = 0.15
# A pose with this share of the best overlap ties with it.
_TIE = 0.8
_SCALES = (0.4, 2.5)


class Stage(NamedTuple):
    """Some ICP steps. Matches much longer than a step's reach hardly count."""

    reaches: tuple[float, ...]
    queries: int
    targets: int | None  # None for the grid


_SCOUT = Stage((0.15, 0.1, 0.07, 0.05), 48, None)
_APPROACH = Stage((0.06, 0.05, 0.04, 0.03, 0.03, 0.02), 128, None)
_AFTER_TURN = Stage((0.03, 0.02), 96, None)
_AFTER_NUDGE = Stage((0.03,) * 4, 192, CORE_POINTS)
_SETTLE = Stage((0.03, 0.02, 0.02, 0.015, 0.015), 256, CORE_POINTS)
_POLISH = Stage((0.015, 0.015, 0.012, 0.01, 0.01, 0.01), 1536, POINTS)


class Rated(NamedTuple):
    poses: Poses
    overlap: Tensor  # (K,)
    correlation: Tensor  # (K,), 0 without colours

    def merit(self) -> Tensor:
        """Rank (K,) by overlap, and by colour among the poses that tie."""
        tied = self.overlap >= _TIE * self.overlap.max()
        return self.overlap + COLOUR_WORTH * torch.where(tied, self.correlation, -1)

    def best(self, count: int = 1) -> "Rated":
        return self.take(self.merit().argsort(descending=True, stable=True)[:count])

    def take(self, which: Tensor | slice) -> "Rated":
        return Rated(self.poses.take(which), self.overlap[which], self.correlation[which])

    def joined(self, other: "Rated") -> "Rated":
        overlap, correlation = (
            torch.cat([self.overlap, other.overlap]),
            torch.cat([self.correlation, other.correlation]),
        )
        return Rated(Poses.joined(self.poses, other.poses), overlap, correlation)

    def packed(self) -> Tensor:
        return torch.cat([self.poses.packed(), self.overlap[:, None], self.correlation[:, None]], 1)


class Found(NamedTuple):
    """Rows are `Rated.packed`."""

    chosen: Tensor  # (C,), true for the core that the poses move
    winner: Tensor  # (1, 15)
    finalists: Tensor  # (K, 15), the best first, before the winner was polished
    mirrored: Tensor  # (1, 15), the mirror image's best, as comparable with the finalists


def search(cores: Tensor, gt_table: Tensor, painted: Tensor | None = None) -> Found:
    """Fit the best of (C, 6 or 10, PROBES + POINTS) cores to the GT, and its mirror image for comparison."""
    gt, colours = shape_of(gt_table), None if painted is None else PaintedPoints(painted)
    fitters = [Fitter(shape_of(core), gt, colours) for core in cores]
    rough = [fitter.rough() for fitter in fitters]
    chosen = torch.stack([each.overlap.max() for each in rough]).argmax(0, keepdim=True)
    table = cores[chosen][0]
    fitter = fitters[0] if len(cores) == 1 else Fitter(shape_of(table), gt, colours)
    starts = Poses(*(torch.stack(field)[chosen][0] for field in zip(*(each.poses for each in rough), strict=True)))
    finalists = fitter.finalists(starts)
    winner = fitter.polished(finalists)

    reflected = table.clone()
    reflected[X_ROWS].neg_()
    mirror = Fitter(shape_of(reflected), gt, colours)
    mirrored = mirror.finalists(mirror.rough().best(3).poses, 2).take(slice(1))
    return Found(
        torch.arange(len(cores), device=chosen.device) == chosen, winner.packed(), finalists.packed(), mirrored.packed()
    )


def shape_of(table: Tensor) -> SampledShape:
    return SampledShape.of(table, PROBES)


class Fitter:
    """Fits one core to the GT. Both have their centroid at the origin, and the same radius."""

    def __init__(self, mesh: SampledShape, gt: SampledShape, colours: PaintedPoints | None) -> None:
        self.mesh, self.gt, self._colours = mesh, gt, colours
        self._origin = gt.table.new_zeros(3)

    def rough(self) -> Rated:
        """Narrow hundreds of starts down to a few different poses, on the grids."""
        poses = self._refined(self._starts(), _SCOUT)
        poses = self._distinct(self.rate(poses, 96, None, 0.05), 96)
        poses = self._refined(poses, _APPROACH)
        poses = self._distinct(self.rate(poses, 384, None, 0.025), 12)
        return self.rate(poses, 1024, CORE_POINTS, 0.02)

    def finalists(self, starts: Poses, turned: int = 6) -> Rated:
        """Settle the starts, and the best one's turns about the GT's axes: a can fits at every angle, a box at four."""
        settled = self._settled(starts)
        points = self.gt.points[:, :CORE_POINTS]
        axes = axes_of(points)
        turns = torch.cat([spins(self._free_axes(), _SPINS), axes @ cube_rotations(axes.device)[1:] @ axes.T])
        poses = self._refined(settled.best().poses.turned(turns, self._origin), _AFTER_TURN)
        both = settled.joined(self._settled(self._distinct(self.rate(poses, 512, None, 0.025), turned)))
        return both.best(len(both.overlap))

    def polished(self, finalists: Rated) -> Rated:
        """Refine the two best finalists, and the best that a nudge of the first leads to."""
        nudged = self._settled(self._refined(self._nudged(finalists.poses.take(slice(1))), _AFTER_NUDGE)).best()
        poses = self._refined(Poses.joined(self._distinct(finalists, 2), nudged.poses), _POLISH)
        best = self.rate(poses, PROBES, POINTS, 0.012).best()
        return best if self._colours is None else self._turned_to_colours(best)

    def rate(self, poses: Poses, queries: int, targets: int | None, reach: float) -> Rated:
        """Measure the overlap, a soft F-score at `reach` that also asks the normals to agree, and compare colours."""
        matches = match(poses, self.mesh, self.gt, queries, targets, probes=True)
        precision, recall = _closeness(matches, reach).unflatten(1, (2, -1)).mean(2).T
        overlap = (2 * precision * recall / (precision + recall)).nan_to_num(0)
        if self._colours is None:
            return Rated(poses, overlap, torch.zeros_like(overlap))
        return Rated(poses, overlap, self._colours.correlation(poses, self.mesh, targets, queries, reach=0.06))

    def _starts(self) -> Poses:
        """Lay the core on the whole GT at many rotations, and by principal axes on parts of it, as if cut short."""
        device = self._origin.device
        points, cube = self.gt.points[:, :1024], cube_rotations(device)
        directions = axes_of(points).T
        directions = torch.cat([directions, _diagonals(directions)])
        kept = (torch.cat([directions, -directions]) @ points).argsort(1)[:, : round(_KEPT_SHARE * points.shape[1])]
        parts = points[:, kept].transpose(0, 1)
        centres = parts.mean(2)
        parts = parts - centres[..., None]
        sizes = (parts.square().mean((1, 2)) / points.square().mean()).sqrt()
        own_axes = axes_of(self.mesh.points[:, :CORE_POINTS]).T
        on_parts = (axes_of(parts)[:, None] @ cube @ own_axes).flatten(0, 1)
        by_axes = axes_of(self.gt.points[:, :CORE_POINTS]) @ cube @ own_axes
        on_whole = torch.cat([spread_rotations(_RANDOM_ROTATIONS, device), by_axes])
        return Poses.joined(
            Poses(on_whole, on_whole.new_ones(len(on_whole)), on_whole.new_zeros(len(on_whole), 3)),
            Poses(on_parts, *(each.repeat_interleave(len(cube), 0) for each in (sizes, centres))),
        )

    def _nudged(self, pose: Poses) -> Poses:
        """Move and resize one pose a little. ICP can stop with a thin part on the wrong face of its twin."""
        axes = axes_of(self.gt.points[:, :CORE_POINTS]).T
        ways = torch.cat([axes, -axes])
        moves = torch.cat([0.04 * ways, 0.04 * ways, 0.12 * ways])
        growth = torch.cat([ways.new_full((len(ways),), each) for each in (1.04, 0.96, 0.82)])
        return Poses(pose.rotation.expand(len(moves), 3, 3), pose.scale * growth, pose.shift * growth[:, None] + moves)

    def _refined(self, poses: Poses, stage: Stage) -> Poses:
        for reach in stage.reaches:
            matches = match(poses, self.mesh, self.gt, stage.queries, stage.targets)
            poses = improve(poses, matches, partial(_pull, reach=reach), scaled=True)
            poses = poses._replace(scale=poses.scale.clamp(*_SCALES))
        return poses

    def _settled(self, poses: Poses) -> Rated:
        return self.rate(self._refined(poses, _SETTLE), 1024, POINTS, 0.015)

    def _distinct(self, rated: Rated, count: int) -> Poses:
        poses = rated.poses
        beside = (poses.shift[:, None] - poses.shift).square().sum(2) < 0.04**2
        return poses.best_apart(-rated.merit(), count, (poses.angles() < 10) & beside)

    def _free_axes(self) -> Tensor:
        """Find the axes about which the GT turns, the most freely first."""
        return axes_of(torch.linalg.cross(self.gt.points[:, :CORE_POINTS], self.gt.normals[:, :CORE_POINTS], dim=0))

    def _turned_to_colours(self, best: Rated) -> Rated:
        """Let colour set the last few degrees that the shape leaves open, as it does on a can or a ball."""
        axes = self._free_axes().T
        for degrees in (6.0, 3.0, 1.5, 0.75):
            vectors = torch.cat([axes[:1] * 0, axes, -axes]) * (degrees * torch.pi / 180)
            best = self.rate(best.poses.turned(rotation_about(vectors), self._origin), 1024, POINTS, 0.012).best()
        return best


def _diagonals(axes: Tensor) -> Tensor:
    """List one of each pair of opposite corners of the cube whose axes are these rows."""
    a, b, c = axes
    return torch.stack([c + a + b, c + a - b, c - a + b, c - a - b])


def _closeness(matches: Matches, reach: float) -> Tensor:
    """Rate each match from 0 to 1. It falls to a half at `reach`."""
    return matches.agreement / (matches.squared_error / reach**2 + 1)


def _pull(matches: Matches, reach: float) -> Tensor:
    """Weigh the matches so that a step raises the sum of their `_closeness`."""
    return matches.agreement / (matches.squared_error / reach**2 + 1).square()
