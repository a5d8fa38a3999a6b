"""Where glTF's nodes, instances and skins put a mesh."""

import numpy as np

from forgebench.errors import InputError
from forgebench.formats.mesh.gltf.data import Document, Json, extension
from forgebench.formats.mesh.parts import check_indices


def scene_roots(document: Document) -> list[int]:
    if document.json.get("scenes"):
        return document.item("scenes", document.json.get("scene", 0)).get("nodes", [])
    return _parentless(document)


def _parentless(document: Document) -> list[int]:
    nodes = document.json.get("nodes", [])
    children = {child for node in nodes for child in node.get("children", [])}
    return [index for index in range(len(nodes)) if index not in children]


def world_matrices(document: Document, roots: list[int], visible_only: bool = False) -> dict[int, np.ndarray]:
    """The 4×4 of each node under `roots`, depth first."""
    matrices: dict[int, np.ndarray] = {}
    pending = [(index, np.eye(4)) for index in reversed(roots)]
    while pending:
        index, parent = pending.pop()
        node = document.item("nodes", index)
        if index in matrices:
            raise InputError(f"malformed glTF: nodes[{index}] has two parents, or is its own ancestor")
        if visible_only and not (extension(node, "KHR_node_visibility") or {}).get("visible", True):
            continue
        matrices[index] = parent @ _local_matrix(node)
        pending += [(child, matrices[index]) for child in reversed(node.get("children", []))]
    return matrices


def _local_matrix(node: Json) -> np.ndarray:
    matrix = np.array(node["matrix"], np.float64).reshape(4, 4).T if "matrix" in node else np.eye(4)
    if np.abs(matrix[3] - (0, 0, 0, 1)).max() > 1e-5:
        raise InputError("malformed glTF: a node's matrix is not affine; was it written row by row?")
    if not node.keys() & {"translation", "rotation", "scale"}:
        return matrix
    composed = _compose(node.get("translation"), node.get("rotation"), node.get("scale"))[0]
    if np.allclose(matrix, np.eye(4)) or np.allclose(matrix, composed, atol=1e-6):
        return composed
    if np.allclose(composed, np.eye(4)):
        return matrix
    raise InputError("malformed glTF: a node has both a matrix and a translation, rotation or scale")


def _compose(translation: np.ndarray | None, rotation: np.ndarray | None, scale: np.ndarray | None) -> np.ndarray:
    """(N, 4, 4) from N translations, quaternions (x, y, z, w) and scales, any of which may be absent."""
    translation, rotation, scale = (
        np.array(default if given is None else given, np.float64).reshape(-1, len(default))
        for given, default in ((translation, (0, 0, 0)), (rotation, (0, 0, 0, 1)), (scale, (1, 1, 1)))
    )
    x, y, z, w = (rotation / np.linalg.norm(rotation, axis=1, keepdims=True)).T
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]
    matrices = np.tile(np.eye(4), (max(len(translation), len(rotation), len(scale)), 1, 1))
    matrices[:, :3, :3] = np.moveaxis(np.array(rows), 2, 0) * scale[:, None]
    matrices[:, :3, 3] = translation
    return matrices


def instance_accessors(node: Json) -> Json:
    return (extension(node, "EXT_mesh_gpu_instancing") or {}).get("attributes", {})


def instance_matrices(document: Document, node: Json, world: np.ndarray) -> np.ndarray:
    """(N, 4, 4), one for each copy of the node's mesh."""
    accessors = instance_accessors(node)
    if not accessors:
        return world[None]
    widths = {"TRANSLATION": 3, "ROTATION": 4, "SCALE": 3}
    arrays = [
        document.accessor(accessors[key], (width,)) if key in accessors else None for key, width in widths.items()
    ]
    return world @ _compose(*arrays)


def skinned(
    document: Document, skin_index: int, positions: np.ndarray, influences: list[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Positions in the pose that the joints' nodes hold. `influences` are (V, 4) joints and weights."""
    skin = document.item("skins", skin_index)
    world = world_matrices(document, _parentless(document))
    joints = np.array([world[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" in skin:
        inverse_binds = document.accessor(skin["inverseBindMatrices"], (16,))[: len(joints)]
        joints = joints @ inverse_binds.reshape(-1, 4, 4).transpose(0, 2, 1)
    posed, total = np.zeros(positions.shape), np.zeros((len(positions), 1))
    for indices, weights in influences:
        for index, weight in zip(indices.T, weights.T[..., None], strict=True):
            index = np.where(weight[:, 0] > 0, index, 0)
            check_indices(index, len(joints), "joints")
            posed += weight * (np.einsum("vij,vj->vi", joints[index, :3, :3], positions) + joints[index, :3, 3])
            total += weight
    return posed / total
