"""Which vertices and faces coincide. Files repeat a vertex at every UV seam, so indices alone do not tell."""

import numpy as np
from numpy.typing import NDArray


def position_keys(vertices: np.ndarray) -> NDArray[np.uint64]:
    """Hash each position to 64 well-mixed bits. A sum of keys then names a face, whatever its corners' order."""
    keys = np.zeros(len(vertices), np.uint64)
    size = max(vertices.dtype.itemsize, 4)
    for axis in np.add(vertices.T, 0, dtype=f"f{size}").view(f"u{size}"):  # Adding zero turns −0 into 0.
        keys += axis
        keys += np.uint64(0x9E3779B97F4A7C15)
        # These steps are SplitMix64's finaliser.
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            keys ^= keys >> np.uint64(shift)
            keys *= np.uint64(multiplier)
        keys ^= keys >> np.uint64(31)
    return keys


def first_copies(keys: NDArray[np.uint64]) -> np.ndarray | None:
    """Give each key the index of its first occurrence, or return None if no key is repeated."""
    ordered = np.sort(keys)
    if not (ordered[1:] == ordered[:-1]).any():
        return None
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


def pair_sides(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Keep one copy of each repeated face, and find the vertices that colour each face's back, corner for corner.

    The back is the first copy that is wound the other way, or else the face itself. None means that no face repeats.
    """
    corners = position_keys(vertices)[faces]
    first = first_copies(corners[:, 0] + corners[:, 1] + corners[:, 2])
    if first is None:
        return faces, None
    # Rotating a face's corners leaves its winding, and the number of rising steps between their keys, unchanged.
    winding = np.count_nonzero(corners < np.roll(corners, 1, axis=1), axis=1)
    reversed_copies = np.flatnonzero(winding != winding[first])
    fronts, earliest = np.unique(first[reversed_copies], return_index=True)
    copies = reversed_copies[earliest]
    matching_corner = (corners[fronts, :, None] == corners[copies, None, :]).argmax(axis=2)
    backs = faces.copy()
    backs[fronts] = np.take_along_axis(faces[copies], matching_corner, axis=1)
    is_first = first == np.arange(len(faces))
    return faces[is_first], backs[is_first]


def edge_keys(faces: np.ndarray) -> NDArray[np.int64]:
    """Number the (F, 3) edges, each from a corner to the next, by their two vertices in either order."""
    ends = np.roll(faces, -1, axis=1)
    return np.minimum(faces, ends).astype(np.int64) << 32 | np.maximum(faces, ends)


def edge_ends(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Turn (E,) edge keys back into (E, 2) vertices."""
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1)
