"""Cutting away what an alpha mask hides, so that it is neither drawn nor sampled.

Faces that a mask's outline may cross are halved until they are tiny, and then clipped. Neighbours are always split
at the same point of their common edge, so no crack opens between them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from forgebench.errors import InputError
from forgebench.formats.mesh.colours import look_up
from forgebench.formats.mesh.model import AlphaMask, Part
from forgebench.formats.mesh.parts import make_part
from forgebench.formats.mesh.topology import edge_ends, edge_keys

# The length of a face on an outline, as a share of the mesh's size. Only texels that are as small need the finest.
_COARSEST, _FINEST = 1 / 64, 1 / 1024
_ADDED_FACES = 2_000_000
_BISECTIONS = 12
# Halving puts vertices on the borders between texels, where alpha ties with the cutoff. This shift breaks the ties.
_NUDGE = np.array([1e-3, 1.7e-3])
# The columns of a cutter's vertex table. The part's own UVs and colours follow them.
_POSITION, _MASK_UV, _ALPHA, _REST = slice(0, 3), slice(3, 5), 5, 6


def cut_hidden(parts: Sequence[Part]) -> tuple[list[Part], dict[str, str]]:
    """Return what is visible of the parts, and a remark if a mask was too fine to follow."""
    tables: dict[tuple, _VisibleTexels] = {}
    cutters = {part: _Cutter(part, part.mask, tables) for part in parts if part.mask}
    opaque = [_bounds(part.vertices) for part in parts if not part.mask]
    most_faces, share, flags = sum(len(part.faces) for part in cutters) + _ADDED_FACES, 1.0, {}
    while share >= _FINEST and any(len(cutter.undecided) for cutter in cutters.values()):
        if sum(len(cutter.visible) + 4 * len(cutter.undecided) for cutter in cutters.values()) > most_faces:
            flags["coarse_alpha"] = f"its alpha mask is very fine, and is followed to {2 * share:.2%} of its size"
            break
        # The size is measured again each time, since a wide hidden plane must not set it.
        boxes = opaque + [cutter.bounds() for cutter in cutters.values()]
        size = np.ptp(np.concatenate(boxes), axis=0).max()
        halved = [cutter.halve(size * share, size * _COARSEST) for cutter in cutters.values()]
        if not any(halved):
            share /= 2
    kept = [cutters[part].clipped() if part.mask else part for part in parts]
    visible = [part for part in kept if len(part.faces)]
    if parts and not visible:
        raise InputError("its alpha hides all of it; export it opaque, or ignore alpha with --set materials=stored")
    return visible, flags


def _bounds(points: np.ndarray) -> np.ndarray:
    return np.array([(axis.min(), axis.max()) for axis in points.T]).T if len(points) else points


class _VisibleTexels:
    """A summed-area table of the texels that pass the cutoff, which tells at once whether a face has any."""

    def __init__(self, mask: AlphaMask) -> None:
        passes = mask.texels >= 255 * mask.cutoff
        self.faintest = mask.texels.min(where=passes, initial=255) / 255
        self._wrap, self.size = mask.wrap, np.array(passes.shape[::-1])
        for axis, wrap in zip((1, 0), mask.wrap, strict=True):
            if wrap == "mirror":
                passes = np.concatenate([passes, np.flip(passes, axis)], axis)
        if passes.all():
            passes = passes[:1, :1]
        self._sums = np.pad(passes.cumsum(1, dtype=np.int32).cumsum(0, dtype=np.int32), (1, 0))

    def share(self, uv: np.ndarray) -> np.ndarray:
        """Measure the share that passes among the texels which lookups within (F, 3, 2) triangles can touch."""
        period = np.array(self._sums.shape[::-1]) - 1
        first, last = (np.floor(ends * self.size - 0.5) for ends in (uv.min(1), uv.max(1)))
        clamps = np.array(self._wrap) == "clamp"
        first, last = (np.where(clamps, ends.clip(0, period - 1), ends) for ends in (first, last + 1))
        span = np.minimum(last + 1 - first, period).astype(np.intp)
        (x0, y0), (x1, y1) = (start := (first % period).astype(np.intp)).T, (start + span).T
        count = self._before(x1, y1) - self._before(x0, y1) - self._before(x1, y0) + self._before(x0, y0)
        return count / span.prod(axis=1)

    def _before(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Count the passing texels above and to the left of each point, with the image tiled."""
        sums = self._sums
        (tiles_y, y), (tiles_x, x) = np.divmod(y, sums.shape[0] - 1), np.divmod(x, sums.shape[1] - 1)
        return sums[y, x] + tiles_x * sums[y, -1] + tiles_y * (sums[-1, x] + tiles_x * sums[-1, -1])


class _Cutter:
    """One part's faces, sorted into those that are wholly visible and those that the outline may cross."""

    def __init__(self, part: Part, mask: AlphaMask, tables: dict[tuple, _VisibleTexels]) -> None:
        self._part, self._mask = part, mask
        if (key := (id(mask.texels), mask.wrap, mask.cutoff)) not in tables:
            tables[key] = _VisibleTexels(mask)
        self._texels = tables[key]
        columns = [part.vertices, mask.uv, mask.alpha, part.uv, part.colours]
        self._vertices = np.column_stack([each for each in columns if each is not None]).astype(np.float64)
        self.visible = self.undecided = part.faces[:0]
        self._sort(part.faces)

    def bounds(self) -> np.ndarray:
        used = np.zeros(len(self._vertices), bool)
        used[self.visible] = used[self.undecided] = True
        return _bounds(self._vertices[used, _POSITION])

    def halve(self, length: float, coarsest: float) -> bool:
        """Split the undecided faces' edges that exceed `length`, and return whether there were any."""
        keys = edge_keys(self.undecided)
        corners = self._vertices[:, :_ALPHA][self.undecided]
        steps = np.roll(corners, -1, axis=1) - corners
        lengths = np.linalg.norm(steps[..., _POSITION], axis=2)
        spans_texels = (np.abs(steps[..., _MASK_UV]) * self._texels.size > 1).any(axis=2)
        keys = np.unique(keys[(lengths > length) & (spans_texels | (lengths > coarsest))])
        if len(keys):
            self._split(keys, self._vertices[edge_ends(keys)].mean(axis=1))
            self._sort(self.undecided)
        return bool(len(keys))

    def clipped(self) -> Part:
        """Cut the undecided faces along the outline, and return the visible side."""
        used = np.unique(self.undecided)
        side = np.zeros(len(self._vertices), np.int8)
        side[used] = np.where(self._shows(self._vertices[used]), 1, -1)
        sides = side[self.undecided]
        keys = np.unique(edge_keys(self.undecided)[sides != np.roll(sides, -1, axis=1)])
        ends = edge_ends(keys)
        shown, hidden = self._vertices[np.where(side[ends[:, :1]] > 0, ends, ends[:, ::-1]).T]
        for _ in range(_BISECTIONS):
            middle = (shown + hidden) / 2
            shows = self._shows(middle)[:, None]
            shown, hidden = np.where(shows, middle, shown), np.where(shows, hidden, middle)
        self._split(keys, (shown + hidden) / 2)
        side = np.pad(side, (0, len(keys)))
        faces = np.concatenate([self.visible, self.undecided[(side[self.undecided] >= 0).all(axis=1)]])
        part, rest = self._part, self._vertices[:, _REST:]
        if not len(faces):
            return replace(part, faces=faces)
        uv, colours = None if part.uv is None else rest[:, :2], None if part.colours is None else rest[:, -3:]
        return make_part(self._vertices[:, _POSITION], faces, uv, part.texture, part.factor, colours)

    def _shows(self, vertices: np.ndarray) -> np.ndarray:
        uv = vertices[:, _MASK_UV] + _NUDGE / self._texels.size
        texels = look_up(self._mask.texels[..., None], self._mask.wrap, uv)[:, 0]
        return texels * vertices[:, _ALPHA] >= 255 * self._mask.cutoff - 1e-9

    def _sort(self, faces: np.ndarray) -> None:
        share, alpha = self._texels.share(self._vertices[:, _MASK_UV][faces]), self._vertices[:, _ALPHA][faces]
        is_visible = (share == 1) & (alpha.min(axis=1) * self._texels.faintest >= self._mask.cutoff)
        is_hidden = (share == 0) | (alpha.max(axis=1) < self._mask.cutoff)
        self.visible = np.concatenate([self.visible, faces[is_visible]])
        self.undecided = faces[~is_visible & ~is_hidden]

    def _split(self, keys: np.ndarray, points: np.ndarray) -> None:
        """Add a vertex on each of the sorted edges `keys`, and split every face that has one of them."""
        first_new = len(self._vertices)
        self._vertices = np.concatenate([self._vertices, points])
        is_end = np.zeros(len(self._vertices), bool)
        is_end[edge_ends(keys)] = True

        def split(faces: np.ndarray) -> np.ndarray:
            near = np.count_nonzero(is_end[faces], axis=1) > 1
            done, faces = [faces[~near]], faces[near]
            while len(faces):
                edges = edge_keys(faces)
                number = np.searchsorted(keys, edges).clip(max=len(keys) - 1)
                marked = keys[number] == edges
                has_one = marked.any(axis=1)
                done.append(faces[~has_one])
                faces, number, marked = faces[has_one], number[has_one], marked[has_one]
                # The longest edge goes first, which keeps the pieces from growing thin.
                corners = self._vertices[:, _POSITION][faces]
                lengths = np.square(np.roll(corners, -1, axis=1) - corners).sum(axis=2)
                edge, rows = np.where(marked, lengths, -1).argmax(axis=1), np.arange(len(faces))
                a, b, c = (faces[rows, (edge + step) % 3] for step in range(3))
                middle = first_new + number[rows, edge]
                faces = np.concatenate([np.stack([a, middle, c], axis=1), np.stack([middle, b, c], axis=1)])
            return np.concatenate(done)

        self.visible, self.undecided = split(self.visible), split(self.undecided)
