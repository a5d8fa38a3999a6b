"""OBJ files that were cut short, or whose materials are missing or overwritten."""

import numpy as np
import pytest
import trimesh
from PIL import Image

from forgebench.errors import InputError
from forgebench.formats.mesh.read import mesh_files, read_mesh

BALL = trimesh.creation.icosphere(3)


def export(path, scale=1.0):
    image = Image.new("RGB", (2, 2), (int(99 * scale), 0, 0))
    visual = trimesh.visual.TextureVisuals(BALL.vertices[:, :2], image=image)
    trimesh.Trimesh(BALL.vertices * scale, BALL.faces, visual=visual, process=False).export(path)
    return path


def obj_text(vertices, faces):
    return "".join(f"v {x} {y} {z}\n" for x, y, z in vertices) + "".join(f"f {a} {b} {c}\n" for a, b, c in faces + 1)


@pytest.mark.parametrize("scale", [1, 2])
def test_exports_that_overwrote_one_material_have_no_colour_to_score(tmp_path, scale):
    paths = export(tmp_path / "cup_1.obj"), export(tmp_path / "cup_2.obj", scale)
    for path, other in (paths, paths[::-1]):
        assert f"shares material.mtl with {other.name}" in read_mesh(path, require_colour=False).colour_error
        with pytest.raises(InputError, match=r"add the line `# forgebench: shared` to material\.mtl"):
            read_mesh(path)
    with (tmp_path / "material.mtl").open("a") as library:
        library.write("\n# forgebench: shared\n")
    assert all(read_mesh(path).parts[0].texture for path in paths)


def test_a_shared_library_of_any_name(tmp_path):
    (tmp_path / "out.mtl").write_text("newmtl paint\nKd 1 0 0\n")
    for scale in (1, 2):
        (tmp_path / f"{scale}.obj").write_text("mtllib out.mtl\n" + obj_text(BALL.vertices * scale, BALL.faces))
    with pytest.raises(InputError, match=r"shares out\.mtl with 2\.obj"):
        read_mesh(tmp_path / "1.obj")


def test_libraries_of_their_own_that_name_one_overwritten_image(tmp_path):
    for name, scale in (("a", 1), ("b", 2)):
        path = export(tmp_path / f"{name}.obj", scale)
        path.write_text(path.read_text().replace("material.mtl", f"{name}.mtl"))
        (tmp_path / "material.mtl").rename(tmp_path / f"{name}.mtl")
    with pytest.raises(InputError, match=r"shares material_0\.png with b\.obj"):
        read_mesh(tmp_path / "a.obj")


@pytest.mark.parametrize(("other", "scale"), [("copy.obj", 1), ("textured_simple.obj", 2)])
def test_versions_of_one_mesh_may_share_a_material(tmp_path, other, scale):
    with export(tmp_path / other, scale).open("a") as file:
        file.write("# saved again\n")
    assert read_mesh(export(tmp_path / "textured.obj")).parts[0].texture


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_an_obj_cut_at_a_line_end_is_refused_unless_vouched_for(tmp_path, share):
    faces = BALL.faces[: int(share * len(BALL.faces))]
    # Marching cubes numbers vertices in the order of their first face.
    order = np.argsort(np.unique(BALL.faces, return_index=True)[1])
    (path := tmp_path / "a.obj").write_text(text := obj_text(BALL.vertices[order], np.argsort(order)[faces]))
    with pytest.raises(InputError, match=r"truncated: \d+ of its 642 vertices have no face.*# forgebench: whole"):
        read_mesh(path)
    path.write_text(text + "# forgebench: whole\n")
    assert len(read_mesh(path).parts[0].faces) == len(faces)


def test_removed_faces_and_stray_vertices_are_no_cut(tmp_path):
    (tmp_path / "holed.obj").write_text(obj_text(BALL.vertices, BALL.faces[BALL.triangles_center[:, 0] < 0.5]))
    (tmp_path / "strays.obj").write_text(obj_text(np.vstack([BALL.vertices, BALL.vertices[:99] * 9]), BALL.faces))
    assert all(read_mesh(path).parts for path in tmp_path.iterdir())


def test_an_image_in_the_texture_folder_is_part_of_the_hash(tmp_path):
    for folder in ("meshes", "materials/textures"):
        (tmp_path / folder).mkdir(parents=True)
    path = export(tmp_path / "meshes/model.obj")
    image = (tmp_path / "meshes/material_0.png").rename(tmp_path / "materials/textures/material_0.png")
    before = read_mesh(path).sha256
    Image.new("RGB", (2, 2)).save(image)
    assert mesh_files(path)[-1].samefile(image)
    assert read_mesh(path).sha256 != before
