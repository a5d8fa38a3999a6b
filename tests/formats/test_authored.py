"""`materials=authored`: alpha masks, emission, colour spaces and doubled faces."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from forgebench.errors import InputError
from forgebench.evaluator.render.mesh import render_views
from forgebench.formats.dataset.rig import look_at
from forgebench.formats.mesh import alpha
from forgebench.formats.mesh.gltf.write import encode_glb
from forgebench.formats.mesh.read import mesh_files, read_mesh, read_shape
from forgebench.formats.mesh.topology import edge_keys
from forgebench.jobs import Camera
from tests.support.mesh_files import (
    BLUE,
    GREEN,
    RED,
    SQUARE,
    SQUARE_UV,
    TOP_LEFT,
    YELLOW,
    Glb,
    area,
    colour_at,
    encoded,
    quadrants,
)

SQUARE_OBJ = "mtllib m.mtl\n" + "".join(f"v {x} {y} 0\nvt {x + 0.5} {y + 0.5}\n" for x, y, _ in SQUARE)
FRONT, BACK = "f 1/1 2/2 3/3 4/4\n", "f 4/4 3/3 2/2 1/1\n"


def with_alpha(opacity):
    return Image.fromarray(np.dstack([np.full((*np.shape(opacity), 3), 200), opacity]).astype(np.uint8))


def masked(opacity, mode="MASK", uv=SQUARE_UV, wrap=33071, factor=1, **material):
    glb = Glb().textured(encoded(with_alpha(opacity)), uv, baseColorFactor=[1, 1, 1, factor])
    glb.json["materials"][0] |= {"alphaMode": mode, **material}
    glb.json["textures"][0]["sampler"] = glb.add("samplers", {"wrapS": wrap, "wrapT": wrap})
    return glb


def obj(folder, faces, mtl):
    (folder / "m.mtl").write_text(mtl)
    (folder / "m.obj").write_text(SQUARE_OBJ + faces)
    return folder / "m.obj"


RAMP = np.arange(256)[None]


@pytest.mark.parametrize(
    ("glb", "visible"),
    [
        (masked(RAMP), 0.5),
        (masked(RAMP, alphaCutoff=0.8), 0.2),
        (masked(RAMP, factor=0.8), 1 - 0.5 / 0.8),
        (masked(RAMP, "OPAQUE"), 1),
        (masked([[0, 0, 0, 9]], "BLEND", factor=0.1), 0.25),
        (masked([[255, 0, 0, 0]], uv=SQUARE_UV * 1.5 - 3, wrap=10497), 0.5 / 1.5),
        (masked([[255, 0, 0, 0]], uv=SQUARE_UV * 1.5, wrap=33648), 0.25 / 1.5),
        (masked([[0], [0], [0], [255]], uv=SQUARE_UV * 2), 1.25 / 2),
    ],
)
def test_what_alpha_hides_is_cut_away(tmp_path, glb, visible):
    path = glb.save(tmp_path / "a.glb")
    assert area(read_shape(path, "authored")) == pytest.approx(visible, abs=0.003)
    assert area(read_shape(path)) == 1


def test_a_cut_out_has_no_cracks_and_keeps_its_colours(tmp_path):
    y, x = np.indices((64, 64)) / 63 - 0.5
    image = quadrants().resize((64, 64), Image.Resampling.NEAREST)
    image.putalpha(Image.fromarray((np.hypot(x, y) < 0.45).astype(np.uint8) * 255))
    glb = Glb().textured(encoded(image))
    glb.json["materials"][0]["alphaMode"] = "MASK"
    mesh = read_mesh(glb.save(tmp_path / "a.glb"), "authored")
    vertices, faces = mesh.geometry()
    edges, uses = np.unique(edge_keys(faces), return_counts=True)
    assert np.linalg.norm(vertices[edges[uses == 1] >> 32], axis=1) == pytest.approx(0.443, abs=0.015)
    assert area(mesh) == pytest.approx(np.mean(np.hypot(x, y) < 0.45), abs=0.002)
    assert colour_at(mesh, TOP_LEFT) == pytest.approx(RED, abs=1)


def test_vertex_alpha_and_instances(tmp_path):
    glb = masked([[255]])
    glb.primitive["attributes"]["COLOR_0"] = glb.accessor(np.c_[np.ones((4, 3)), SQUARE_UV[:, 0]].astype(np.float32))
    shifts = glb.accessor(np.array([[0, 0, 0], [0, 0, 1]], np.float32))
    glb.json["nodes"][0]["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": shifts}}}
    assert area(read_mesh(glb.save(tmp_path / "a.glb"), "authored")) == pytest.approx(2 * 0.5, abs=0.002)


def test_an_invisible_ground_plane_is_gone_and_an_invisible_mesh_is_refused(tmp_path):
    glb = masked([[255]], "BLEND", factor=0)
    with pytest.raises(InputError, match="alpha hides all of it"):
        read_mesh(glb.save(tmp_path / "a.glb"), "authored")
    small = {"attributes": {"POSITION": glb.accessor(SQUARE / 10)}, "indices": glb.primitive["indices"]}
    glb.json["meshes"][0]["primitives"].append(small)
    assert area(read_mesh(glb.save(tmp_path / "a.glb"), "authored")) == pytest.approx(0.01)


def test_a_mask_too_fine_to_follow_is_remarked_on(tmp_path, monkeypatch):
    monkeypatch.setattr(alpha, "_ADDED_FACES", 20_000)
    noise = np.random.default_rng(0).integers(0, 2, (512, 512)) * 255
    mesh = read_mesh(masked(noise).save(tmp_path / "a.glb"), "authored")
    assert "coarse_alpha" in mesh.flags
    assert area(mesh) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("statements", "visible"),
    [("map_d rgba.png", 1.25), ("map_d grey.png", 1.25), ("d 0", 1), ("d 0.3", 2), ("Tr 1", 2), ("map_Kd rgba.png", 2)],
)
def test_obj_opacity(tmp_path, statements, visible):
    with_alpha([[255, 0, 0, 0]]).save(tmp_path / "rgba.png")
    Image.fromarray(np.array([[0, 255, 0, 0]], np.uint8)).save(tmp_path / "grey.png")
    path = obj(tmp_path, f"{FRONT}usemtl a\n{FRONT}", f"newmtl a\n{statements}\n")
    assert area(read_shape(path, "authored")) == pytest.approx(visible, abs=0.003)
    assert len(mesh_files(path)) == 2 + ("png" in statements)


@pytest.mark.parametrize(
    ("base", "emission", "expected"),
    [
        ({"baseColorFactor": [0, 0, 0, 1]}, {"emissiveFactor": [1, 1, 1], "emissiveTexture": {"index": 0}}, RED),
        ({"baseColorTexture": {"index": 1}}, {"emissiveFactor": [1, 1, 1], "emissiveTexture": {"index": 0}}, RED),
        ({"baseColorTexture": {"index": 0}}, {"emissiveFactor": [1, 1, 1], "emissiveTexture": {"index": 0}}, RED),
        # Half the light of sRGB (200, 40, 30).
        ({"baseColorFactor": [0] * 4}, {"emissiveFactor": [0.5] * 3, "emissiveTexture": {"index": 0}}, (146, 26, 19)),
        # 0.2159 is the linear value of sRGB 128.
        ({"baseColorFactor": [0, 0, 0, 1]}, {"emissiveFactor": [0.2159, 0, 1]}, (128, 0, 255)),
        ({"baseColorFactor": [0.2159, 0, 1, 1]}, {"emissiveFactor": [1, 1, 1]}, (128, 0, 255)),
        ({"baseColorFactor": [0.4, 0.4, 0.4, 1], "baseColorTexture": {"index": 0}}, {}, RED),
    ],
)
def test_emission_shows_where_the_base_is_black(tmp_path, base, emission, expected):
    glb = Glb().textured().textured(encoded(Image.new("RGB", (2, 2))))
    glb.json["materials"][1] = {"pbrMetallicRoughness": base} | emission
    assert colour_at(read_mesh(glb.save(tmp_path / "a.glb"), "authored"), TOP_LEFT) == pytest.approx(expected, abs=0.5)


def test_obj_emission_and_its_diffuse_colour_survive_a_glb(tmp_path):
    quadrants().save(tmp_path / "glow.png")
    for statements, expected in (("Kd 0 0 0\nmap_Ke glow.png", RED), ("Kd 0.2 0.4 0.6", (51, 102, 153))):
        mesh = read_mesh(obj(tmp_path, f"usemtl a\n{FRONT}", f"newmtl a\n{statements}\n"), "authored")
        (tmp_path / "a.glb").write_bytes(encode_glb(mesh))
        for each in (mesh, read_mesh(tmp_path / "a.glb"), read_mesh(tmp_path / "a.glb", "authored")):
            assert colour_at(each, TOP_LEFT) == pytest.approx(expected, abs=0.5)


BAKED = np.array([BLUE, YELLOW, GREEN, RED]) / 255


@pytest.mark.parametrize(
    ("colours", "tint"),
    [(BAKED, 1), (BAKED**2.2, 1), (np.full((4, 3), 0.75), 1), (np.tile([1, 0.5, 0.5], (4, 1)), (1, 0.5, 0.5))],
)
def test_vertex_colours_under_a_texture_count_only_as_a_tint(tmp_path, colours, tint):
    glb = Glb().textured(uv=SQUARE_UV * 0.8 + 0.1)
    glb.primitive["attributes"]["COLOR_0"] = glb.accessor(colours.astype(np.float32))
    mesh = read_mesh(glb.save(tmp_path / "a.glb"), "authored")
    assert colour_at(mesh, TOP_LEFT) == pytest.approx(np.multiply(RED, tint), abs=0.5)


@given(st.integers(0, 3), st.booleans(), st.sampled_from([1, -1]))
def test_a_doubled_face_shows_the_side_that_faces_the_camera(tmp_path_factory, turn, front_first, mirror):
    back = "f " + " ".join(np.roll(BACK.split()[1:], turn)) + "\n"
    sides = [f"usemtl red\n{FRONT}", f"usemtl blue\n{back}"][:: 1 if front_first else -1]
    path = obj(tmp_path_factory.mktemp("sides"), "".join(sides), "newmtl red\nKd 1 0 0\nnewmtl blue\nKd 0 0 1\n")
    cameras = [Camera(99, 99, 4, 4, look_at((0.3, 0.2, z)), (8, 8), (0, 8, 0, 8)) for z in (2, -2)]
    above, below = render_views(read_mesh(path, "authored"), cameras, "cpu", transform=np.diag([mirror, 1, 1, 1]))
    assert (above.numpy() == (1, 0, 0, 1)).all()
    assert (below.numpy() == (0, 0, 1, 1)).all()
