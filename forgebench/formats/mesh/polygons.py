"""Polygons to triangles, and values held by corners to values held by vertices."""

from collections.abc import Iterator

import numpy as np

from forgebench.errors import InputError
from forgebench.formats import limits
from forgebench.formats.mesh.parts import used_vertices
from forgebench.formats.mesh.topology import first_copies, position_keys


def positions_in_runs(lengths: np.ndarray) -> np.ndarray:
    """Lengths 2, 3 give 0, 1, 0, 1, 2."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def triangulate(
    vertices: np.ndarray, corners: np.ndarray, lengths: np.ndarray, match_copies: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """(T, 3) indices into `corners`, and each triangle's polygon. Polygons of one or two corners give nothing.

    `corners` holds all the polygons' vertex indices, end to end. Concave outlines and winding are kept. With
    `match_copies`, the copies of a repeated polygon start at the same corner, and so split into the same triangles.
    """
    counts = np.maximum(lengths - 2, 0)
    limits.within_limit(int(counts.sum()), limits.FACES, "faces")
    if (lengths == 3).all():
        return np.arange(len(corners)).reshape(-1, 3), np.arange(len(lengths))
    if match_copies and (order := _copies_aligned(vertices, corners, lengths)) is not None:
        triangles, polygons = triangulate(vertices, corners[order], lengths)
        return order[triangles], polygons
    polygons = np.repeat(np.arange(len(lengths)), counts)
    apex, step = (np.cumsum(lengths) - lengths)[polygons], positions_in_runs(counts)
    triangles = np.stack([apex, apex + step + 1, apex + step + 2], axis=1)
    first_triangle = np.cumsum(counts) - counts
    with np.errstate(all="ignore"):  # Non-finite vertices are refused later.
        a, b, c = (vertices[corners[column]].astype(np.float64) for column in triangles.T)
        normals = np.cross(b - a, c - a)
        outward = np.stack([np.bincount(polygons, axis, len(lengths)) for axis in normals.T], axis=1)
        facing = np.einsum("tk,tk->t", normals, outward[polygons])
        # A fan has left the outline where one of its triangles faces backwards.
        concave = np.unique(polygons[facing < -1e-6 * np.square(outward).sum(axis=1)[polygons]])
    quads = first_triangle[concave[lengths[concave] == 4]]
    triangles[quads, 2] += 1
    triangles[quads + 1, 0] += 1
    for polygon in concave[lengths[concave] > 4]:
        rows, start = first_triangle[polygon], apex[first_triangle[polygon]]
        outline = vertices[corners[start : start + lengths[polygon]]]
        triangles[rows : rows + counts[polygon]] = start + np.array(_clip_ears(_flattened(outline, outward[polygon])))
    return triangles, polygons


def _copies_aligned(vertices: np.ndarray, corners: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
    """Order the corners so that each polygon starts where its first copy does. Return None if none repeats."""
    lengths = lengths[lengths > 0]
    keys, starts = position_keys(vertices)[corners], np.cumsum(lengths) - lengths
    first = first_copies(np.add.reduceat(keys, starts))
    if first is None:
        return None
    owner, position = np.repeat(np.arange(len(lengths)), lengths), positions_in_runs(lengths)
    turns = np.minimum.reduceat(np.where(keys == keys[starts[first]][owner], position, len(keys)), starts)
    return starts[owner] + (position + turns[owner]) % lengths[owner]


def _flattened(outline: np.ndarray, normal: np.ndarray) -> list[complex]:
    """The outline in its own plane, anticlockwise."""
    axis = int(np.abs(normal).argmax())
    x, y = outline[:, (axis + 1) % 3].astype(np.float64), outline[:, (axis + 2) % 3] * np.sign(normal[axis])
    return (x + 1j * y).tolist()


def _turn(a: complex, b: complex, c: complex) -> float:
    """Positive to the left."""
    return ((b - a).conjugate() * (c - b)).imag


def _clip_ears(points: list[complex]) -> list[tuple[int, int, int]]:
    limits.within_limit(len(points), limits.POLYGON_CORNERS, "corners in one concave face")
    left, triangles, at, failures = list(range(len(points))), [], 0, 0
    # Only a corner that does not turn left can be the first to enter an ear.
    inward = {i for i in left if _turn(points[i - 1], points[i], points[(i + 1) % len(points)]) <= 0}
    while len(left) > 3:
        at %= len(left)
        ear = left[at - 1], left[at], left[(at + 1) % len(left)]
        a, b, c = (points[i] for i in ear)
        if _is_ear(a, b, c, (points[i] for i in inward)):
            triangles.append(ear)
            inward.discard(left.pop(at))
            failures = 0
        elif (failures := failures + 1) > len(left):
            raise InputError("has a concave polygon that crosses itself; export the mesh as triangles")
        at += 1
    return [*triangles, (left[0], left[1], left[2])]


def _is_ear(a: complex, b: complex, c: complex, others: Iterator[complex]) -> bool:
    turn = _turn(a, b, c)
    if turn <= 0:
        return turn == 0
    return not any(
        _turn(c, a, p) >= 0 and _turn(a, b, p) >= 0 and _turn(b, c, p) >= 0 and p not in (a, b, c) for p in others
    )


def split_vertices(faces: np.ndarray, vertex_count: int, *keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split a vertex only where its corners differ in a key, such as a UV index. Each key has a value for a corner.

    Returns the new (T, 3) faces and, for each new vertex, one of its corners as an index into `faces.ravel()`.
    """
    kept, faces = used_vertices(faces, vertex_count)
    corners = faces.flatten()
    example = np.empty(vertex_count if kept is None else len(kept), np.intp)
    example[corners] = np.arange(len(corners))
    seam = np.flatnonzero(np.logical_or.reduce([key != key[example][corners] for key in keys]))
    if not len(seam):
        return faces, example
    seam = seam[np.lexsort([key[seam] for key in (*keys, corners)])]
    differs = np.logical_or.reduce([key[seam[1:]] != key[seam[:-1]] for key in (*keys, corners)])
    is_new = np.concatenate([[True], differs])
    corners[seam] = len(example) + np.cumsum(is_new) - 1
    return corners.reshape(-1, 3), np.concatenate([example, seam[is_new]])


def groups(labels: np.ndarray) -> list[tuple[int, np.ndarray | slice]]:
    """Each label, with the rows that have it, in order."""
    if not len(labels):
        return []
    if (labels == labels[0]).all():
        return [(int(labels[0]), slice(None))]
    order = np.argsort(labels, kind="stable")
    return [(int(labels[rows[0]]), rows) for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)]
