"""Scans laid out as Google Scanned Objects are, and three generators' outputs as they would write them."""

import numpy as np
import trimesh

GT = "gso/{obj}/meshes/model.obj"
# From the best to the worst: each has more noise on its surface than the one before.
METHODS = {"sharp": "sharp/{obj}/mesh.obj", "grey": "grey/{obj}/0/mesh.glb", "rough": "rough/{obj}_textured.glb"}
_Z_UP_TO_Y_UP = trimesh.transformations.rotation_matrix(-np.pi / 2, [1, 0, 0])


def write_trees(folder, scans, names, failed=None):
    """All are Y-up, at own scales. `sharp` has floaters, `grey` no colour, and `rough` lacks the object `failed`."""
    for number, name in enumerate(names):
        scan = trimesh.load(scans / f"{name}.glb", force="mesh", process=False)
        scan.visual.material = trimesh.visual.material.SimpleMaterial(
            scan.visual.material.baseColorTexture.resize((128, 128)), diffuse=(255, 255, 255, 255)
        )
        _write_gso(folder / "gso" / name, scan.copy().apply_scale(0.1 + 0.05 * number).apply_translation([0, 0, 0.1]))
        sharp, grey, rough = (
            _generated(scan, noise, scale) for noise, scale in ((0.004, 2.0), (0.015, 0.7), (0.04, 37.0))
        )
        grey.visual = trimesh.visual.ColorVisuals(grey)
        for method, mesh in (("sharp", _with_floaters(sharp)), ("grey", grey), ("rough", rough)):
            path = folder / METHODS[method].format(obj=name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if (method, name) != ("rough", failed):
                mesh.export(path)


def _write_gso(folder, mesh):
    (folder / "meshes").mkdir(parents=True)
    (folder / "materials/textures").mkdir(parents=True)
    mesh.export(folder / "meshes/model.obj")
    for image in (folder / "meshes").glob("*.png"):
        image.rename(folder / "materials/textures" / image.name)


def _generated(scan, noise, scale):
    """The noise is a function of position, so that the surface stays joined at its UV seams."""
    mesh = scan.copy()
    mesh.vertices = mesh.vertices + noise * np.sin(18 * mesh.vertices[:, [1, 2, 0]])
    return mesh.apply_transform(_Z_UP_TO_Y_UP).apply_scale(scale).apply_translation([0, 0.3 * scale, 0])


def _with_floaters(mesh):
    """Add two specks, more than the object's own size away from it."""
    speck = trimesh.creation.icosphere(0, 0.004 * mesh.scale)
    vertices, faces, uv = [mesh.vertices], [mesh.faces], [mesh.visual.uv]
    for direction in ([1.2, 0, 0], [0, 1, 0.8]):
        faces.append(speck.faces + sum(map(len, vertices)))
        vertices.append(speck.vertices + mesh.centroid + mesh.scale * np.array(direction))
        uv.append(np.full((len(speck.vertices), 2), 0.5))
    visual = trimesh.visual.TextureVisuals(np.vstack(uv), mesh.visual.material)
    return trimesh.Trimesh(np.vstack(vertices), np.vstack(faces), visual=visual, process=False)
