"""Faults of the same kinds as in ../shared/mesh-cases, in other files."""

import struct

import DracoPy
import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from forgebench.errors import InputError
from forgebench.formats.hashing import bundle_sha256, sha256_file
from forgebench.formats.mesh.read import MESH_SUFFIXES, mesh_files, read_mesh
from tests.support.mesh_files import (
    BLUE,
    GREEN,
    RED,
    SQUARE,
    SQUARE_FACES,
    SQUARE_UV,
    TOP_LEFT,
    TOP_RIGHT,
    Glb,
    area,
    colour_at,
    encoded,
    face_normals,
    quadrants,
)

OBJ_VERTICES = "v -.5 -.5 0\nv .5 -.5 0\nv .5 .5 0\nv -.5 .5 0\n"
OBJ_UVS = "vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
TEXTURED_OBJ = f"mtllib m.mtl\n{OBJ_VERTICES}{OBJ_UVS}usemtl m\nf 1/1 2/2 3/3 4/4\n"


def written(folder, name, content):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def textured_obj(folder, obj=TEXTURED_OBJ, mtl="newmtl m\nmap_Kd quad.png\n"):
    written(folder, "m.mtl", mtl)
    written(folder, "quad.png", encoded(quadrants()))
    return written(folder, "mesh.obj", obj)


def corners(mesh):
    vertices, faces = mesh.geometry()
    return vertices[faces]


@pytest.mark.parametrize("kind", ["glb", "obj", "ply", "ascii.ply", "stl", "ascii.stl"])
def test_a_scan_exported_by_trimesh(shared, tmp_path, kind):
    scan = trimesh.load_mesh(shared / "scans/spot.glb", process=False)
    options = {"ascii.ply": {"encoding": "ascii"}, "ascii.stl": {"file_type": "stl_ascii"}}.get(kind, {})
    scan.export(tmp_path / f"spot.{kind}", **options)
    mesh = read_mesh((tmp_path / f"spot.{kind}").rename(tmp_path / f"spöt [1].{kind.upper()}"))
    np.testing.assert_allclose(corners(mesh), scan.triangles, atol=1e-6)
    if kind in ("glb", "obj"):
        (part,) = mesh.parts
        assert len(part.vertices) == len(scan.vertices)
        np.testing.assert_allclose(part.uv[part.faces], (scan.visual.uv * (1, -1) + (0, 1))[scan.faces], atol=1e-6)


@given(st.integers(0, 999))
def test_nested_nodes_and_winding(tmp_path_factory, seed):
    rng, glb, expected = np.random.default_rng(seed), Glb(), SQUARE.astype(float)
    mirrored = False
    for depth in range(3):
        rotation, scale, shift = Rotation.from_rotvec(rng.normal(size=3)), rng.uniform(-2, 2, 3), rng.normal(size=3)
        node = {"rotation": rotation.as_quat().tolist(), "scale": scale.tolist(), "translation": shift.tolist()}
        glb.json["scenes"][0]["nodes"] = [glb.add("nodes", node | {"children": [depth]})]
        expected, mirrored = rotation.apply(expected * scale) + shift, mirrored ^ (scale.prod() < 0)
    faces = SQUARE_FACES.reshape(2, 3)[:, [0, 2, 1] if mirrored else [0, 1, 2]]
    mesh = read_mesh(glb.save(tmp_path_factory.mktemp("glb") / "m.glb"))
    np.testing.assert_allclose(corners(mesh), expected[faces], atol=1e-5)


def test_a_skin_blends_joints_after_their_inverse_binds(tmp_path):
    glb = Glb()
    joints = [glb.add("nodes", {"translation": [0, 0, z]}) for z in (1, 5)]
    inverse_binds = np.tile(np.eye(4, dtype=np.float32), (2, 1, 1))
    inverse_binds[1, 3, 2] = -2
    glb.json["nodes"][0]["skin"] = glb.add(
        "skins", {"joints": joints, "inverseBindMatrices": glb.accessor(inverse_binds)}
    )
    glb.primitive["attributes"]["JOINTS_0"] = glb.accessor(np.tile(np.uint8([0, 1, 0, 0]), (4, 1)))
    glb.primitive["attributes"]["WEIGHTS_0"] = glb.accessor(np.tile(np.float32([0.25, 0.75, 0, 0]), (4, 1)))
    np.testing.assert_allclose(read_mesh(glb.save(tmp_path / "m.glb")).geometry()[0], np.add(SQUARE, (0, 0, 2.5)))


def test_draco_attributes_are_found_by_their_ids(tmp_path):
    glb = Glb().textured()
    colours = np.full((4, 3), (255, 0, 255), np.uint8)
    glb.primitive["attributes"]["COLOR_0"] = glb.accessor(colours, normalized=True)
    data = DracoPy.encode(SQUARE, SQUARE_FACES.reshape(2, 3), tex_coord=SQUARE_UV.astype(float), colors=colours)
    names = {0: "POSITION", 2: "COLOR_0", 3: "TEXCOORD_0"}
    ids = {names[item["attribute_type"]]: item["unique_id"] for item in DracoPy.decode(data).attributes}
    glb.primitive["extensions"] = {"KHR_draco_mesh_compression": {"bufferView": glb.view(data), "attributes": ids}}
    for accessor in glb.json["accessors"]:
        del accessor["bufferView"]
    assert colour_at(read_mesh(glb.save(tmp_path / "m.glb")), TOP_LEFT) == pytest.approx((200, 0, 30))


def test_draco_keeps_the_range_of_sixteen_bit_and_signed_attributes(tmp_path):
    """The stream is gltf-pipeline's, of a square at ±30000 in int16 with the uint16 colour (51, 153, 204) × 257."""
    data = bytes.fromhex(
        "445241434f02020101000000040201020000011fff0111ff011102ff000000000001000303000001010204040001010101010011030120"
        "011033011003000c905fea5fea00001300d08affff30750000010101001103013037011003001c820000cccc67660100000033330000ff"
        "ff0000"
    )
    glb = Glb(np.zeros((4, 3), np.int16))
    glb.json["accessors"][0]["normalized"] = True
    glb.primitive["attributes"]["COLOR_0"] = glb.accessor(np.zeros((4, 4), np.uint16), normalized=True)
    ids = {"POSITION": 0, "COLOR_0": 1}
    glb.primitive["extensions"] = {"KHR_draco_mesh_compression": {"bufferView": glb.view(data), "attributes": ids}}
    mesh = read_mesh(glb.save(tmp_path / "m.glb"))
    assert area(mesh) == pytest.approx((60000 / 32767) ** 2)
    assert colour_at(mesh, TOP_LEFT) == pytest.approx((51, 153, 204))


@pytest.mark.parametrize(("kind", "scale"), [("float32", 1), ("uint8", 1), ("uint16", 1), ("uint16", 257)])
def test_gltf_colours_that_were_left_unnormalised(tmp_path, kind, scale):
    glb = Glb()
    glb.primitive["attributes"]["COLOR_0"] = glb.accessor(np.full((4, 4), (*RED, 255), kind) * scale)
    assert colour_at(read_mesh(glb.save(tmp_path / "m.glb")), TOP_LEFT) == pytest.approx(RED)


def test_an_attribute_of_the_wrong_length_is_refused_before_it_is_read(tmp_path):
    glb = Glb()
    zeros = {"componentType": 5126, "count": 150_000_000, "type": "VEC4"}
    glb.primitive["attributes"]["COLOR_0"] = glb.add("accessors", zeros)
    with pytest.raises(InputError, match="150,000,000 values of COLOR_0 for 4 vertices"):
        read_mesh(glb.save(tmp_path / "m.glb"))


def test_a_mesh_coloured_by_emission_alone_is_not_scored_as_black(tmp_path):
    glb = Glb().textured(baseColorFactor=[0, 0, 0, 1])
    material = glb.json["materials"][0]
    material["emissiveTexture"] = material["pbrMetallicRoughness"].pop("baseColorTexture")
    with pytest.raises(InputError, match="only in an emissive texture"):
        read_mesh(glb.save(tmp_path / "m.glb"))
    glb.json["meshes"][0]["primitives"].append({key: glb.primitive[key] for key in ("attributes", "indices")})
    assert len(read_mesh(glb.save(tmp_path / "m.glb")).parts) == 2


def test_only_the_base_colour_is_decoded_and_only_once(tmp_path):
    glb = Glb().textured()
    broken = glb.add("textures", {"source": glb.add("images", {"bufferView": glb.view(b"not an image")})})
    glb.json["materials"][0]["normalTexture"] = {"index": broken}
    glb.json["meshes"][0]["primitives"].append(glb.primitive)
    first, second = read_mesh(glb.save(tmp_path / "m.glb")).parts
    assert first.texture.pixels is second.texture.pixels


@pytest.mark.parametrize(("grey", "flags"), [(1, []), (0.4, ["grey_factor_ignored"])])
def test_a_grey_factor_is_ignored_only_beside_a_texture(tmp_path, grey, flags):
    glb = Glb().textured(baseColorFactor=[grey, grey, grey, 0.5])
    mesh = read_mesh(glb.save(tmp_path / "m.glb"))
    assert (mesh.parts[0].factor, list(mesh.flags)) == (None, flags)
    del glb.json["materials"][0]["pbrMetallicRoughness"]["baseColorTexture"]
    assert read_mesh(glb.save(tmp_path / "m.glb")).parts[0].factor == pytest.approx((grey,) * 3)


def test_an_unstated_gltf_colour_is_white_beside_a_stated_one(tmp_path):
    glb = Glb().textured()
    glb.json["meshes"][0]["primitives"].append(glb.primitive | {"material": glb.add("materials", {"name": "white"})})
    mesh = read_mesh(glb.save(tmp_path / "m.glb"))
    assert (mesh.parts[1].factor, mesh.flags) == ((1, 1, 1), {})


@pytest.mark.parametrize(
    ("table", "index", "changes", "cause"),
    [
        ("nodes", 0, {"children": [0]}, "its own ancestor"),
        ("nodes", 0, {"mesh": -1}, r"meshes\[-1\]"),
        ("nodes", 0, {"scale": [1e39, 1, 1]}, "non-finite"),
        ("nodes", 0, {"scale": [0, 1, 1]}, "zero area"),
        ("nodes", 0, {"matrix": (np.eye(4) + np.eye(4, k=3)).ravel().tolist()}, "row by row"),
        ("accessors", 0, {"count": 5}, "does not fit"),
        ("accessors", 0, {"count": 10**12}, "too large"),
        ("accessors", 1, {"count": 3 * 10**11}, "too large"),
        ("accessors", 1, {"count": 5}, "whole triangles"),
        ("accessors", 2, {"count": 3}, "3 values of TEXCOORD_0 for 4 vertices"),
        ("buffers", 0, {"uri": "gone.bin"}, "missing buffer gone.bin"),
    ],
)
def test_a_bad_gltf_is_refused(tmp_path, table, index, changes, cause):
    glb = Glb().textured()
    glb.json.setdefault(table, [{}])[index].update(changes)
    with pytest.raises(InputError, match=f"m.glb: .*{cause}"):
        read_mesh(glb.save(tmp_path / "m.glb"))


@pytest.mark.parametrize(
    "obj",
    [
        "\ufeff" + TEXTURED_OBJ.replace("\n", "\r\n"),
        TEXTURED_OBJ.replace("\n", "\r"),
        pytest.param(TEXTURED_OBJ.replace("\n", "\n" + "  \n" * 9 + " " * 999), id="deep indentation"),
        TEXTURED_OBJ.replace("\n", " # note\n\t "),
        TEXTURED_OBJ.replace(" 3/3", " \\\n3/3").rstrip(),
        "# from C:\\scans\\\n# mtllib old.mtl\n" + TEXTURED_OBJ,
        TEXTURED_OBJ.replace("f 1/1 2/2 3/3 4/4", "vn 0 0 1\nl 1 2\nf -4/-4/-1 2/2 3/3/1 -1/-1/1\nv 9 9 nan"),
        TEXTURED_OBJ.replace(OBJ_UVS, "vt 0\nvt 1 0 0\nvt 1 1\nvt 0 1e0\n").replace("v .5 .5 0", "v +.5 5e-1 0 1"),
    ],
)
def test_obj_as_it_is_really_written(tmp_path, obj):
    mesh = read_mesh(textured_obj(tmp_path, obj))
    np.testing.assert_array_equal(corners(mesh), SQUARE[SQUARE_FACES.reshape(2, 3)])
    assert colour_at(mesh, TOP_LEFT) == pytest.approx(RED)


@pytest.mark.parametrize(
    ("line", "colour"),
    [
        ("map_Kd QUAD.PNG", RED),
        ('map_kd -bm 1.0 -blendu on "quad.png"', RED),
        ("map_Kd /home/someone/quad.png", RED),
        ("map_Kd -o 0.5 quad.png", GREEN),
        ("map_Kd -o 0 -1 -clamp on quad.png", BLUE),
        ("Kd 0.2", (51, 51, 51)),
    ],
)
def test_mtl_lines(tmp_path, line, colour):
    assert colour_at(read_mesh(textured_obj(tmp_path, mtl=f"newmtl m\r\n\t{line}\r\n")), TOP_LEFT) == pytest.approx(
        colour
    )


def test_a_vertex_is_split_only_at_a_uv_seam(tmp_path):
    obj = f"mtllib m.mtl\n{OBJ_VERTICES}{OBJ_UVS}vt 0 0.1\nusemtl m\nf 1/1 2/2 3/3\nf 1/5 3/3 4/4\n"
    (part,) = read_mesh(textured_obj(tmp_path, obj)).parts
    assert len(part.vertices) == 5
    np.testing.assert_allclose(part.uv[part.faces[:, 0]], [[0, 1], [0, 0.9]])


def test_the_hash_covers_side_files_even_one_that_arrives_late(tmp_path):
    path = textured_obj(tmp_path, TEXTURED_OBJ.replace("m.mtl", "maps/my m.mtl"))
    assert mesh_files(path) == [path]
    library = written(tmp_path, "maps/my m.mtl", "newmtl m\nmap_Kd quad.png")
    texture = written(tmp_path, "maps/quad.png", encoded(quadrants()))
    assert mesh_files(path) == [path, library, texture]
    before = read_mesh(path).sha256
    texture.write_bytes(encoded(Image.new("RGB", (1, 1))))
    assert before != read_mesh(path).sha256 == bundle_sha256([sha256_file(file) for file in (path, library, texture)])


@settings(max_examples=100)
@given(st.lists(st.integers(1, 5), min_size=4, max_size=16), st.integers(0, 99), st.booleans())
def test_any_star_or_comb_keeps_its_outline(tmp_path_factory, sizes, seed, star):
    if star:
        points = sizes * np.exp(2j * np.pi * np.arange(len(sizes)) / len(sizes))
    else:
        teeth = [x + step + 1j * size for x, size in enumerate(sizes) for step in (0, 1)]
        points = np.array([0, len(sizes), *teeth[::-1]])
    points = np.roll(points, seed)
    shoelace = (points.conj() * np.roll(points, -1)).imag.sum() / 2
    rotation = Rotation.random(random_state=seed if seed % 2 else 0) if seed % 3 else Rotation.identity()
    vertices = rotation.apply(np.c_[points.real, points.imag, np.zeros(len(points))])
    text = "".join(f"v {x} {y} {z}\n" for x, y, z in vertices) + "f " + " ".join(str(i + 1) for i in range(len(points)))
    mesh = read_mesh(written(tmp_path_factory.mktemp("obj"), "m.obj", text))
    assert area(mesh) == pytest.approx(shoelace, rel=1e-4)
    assert face_normals(mesh).sum(0) == pytest.approx(rotation.apply([0, 0, shoelace]), abs=1e-3)


def ply(encoding, header, rows):
    """`rows` are (struct format, values)."""
    order = {"binary_little_endian": "<", "binary_big_endian": ">"}.get(encoding)
    body = [
        struct.pack(order + code, *row) if order else f"{' '.join(map(str, row))}\r\n".encode() for code, row in rows
    ]
    return f"ply\r\nformat {encoding} 1.0\r\n{header}end_header\n".encode() + b"".join(body)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_with_mixed_polygons_and_two_textures(tmp_path, encoding):
    header = (
        "comment TextureFile quad.png\ncomment TextureFile all blue.png\n"
        "element face 2\nproperty short flags\nproperty list ushort uint vertex_index\n"
        "property list uchar float texcoord\nproperty int texnumber\nelement edge 0\nproperty int vertex1\n"
        "element vertex 5\nproperty double z\nproperty float x\nproperty float y\n"
    )
    faces = [
        ("hH3IB6fi", (7, 3, 1, 4, 2, 6, *[0.5] * 6, 1)),
        ("hH4IB8fi", (7, 4, 0, 1, 2, 3, 8, 0, 0, 1, 0, 1, 1, 0, 1, 0)),
    ]
    vertices = [("dff", (z, x, y)) for x, y, z in [*SQUARE.tolist(), (1.5, 0, 0)]]
    written(tmp_path, "quad.png", encoded(quadrants()))
    written(tmp_path, "all blue.png", encoded(Image.new("RGB", (2, 2), BLUE)))
    mesh = read_mesh(written(tmp_path, "m.ply", ply(encoding, header, faces + vertices)))
    assert area(mesh) == pytest.approx(1.5)
    np.testing.assert_allclose([colour_at(mesh, at) for at in (TOP_LEFT, TOP_RIGHT, (1, 0, 0))], [RED, GREEN, BLUE])


@pytest.mark.parametrize(
    ("kind", "value"), [("uchar", 51), ("ushort", 51 * 257), ("int", 51), ("double", 0.2), ("float", 51)]
)
def test_ply_colour_types(tmp_path, kind, value):
    properties = [*(f"float {axis}" for axis in "xyz"), *(f"{kind} {name}" for name in ("red", "green", "blue"))]
    header = "element vertex 4\n" + "".join(f"property {item}\n" for item in properties)
    rows = [("", (*vertex, value, 0, value)) for vertex in SQUARE] + [("", (4, 0, 1, 2, 3))]
    data = ply("ascii", f"{header}element face 1\nproperty list uchar int vertex_indices\n", rows)
    assert colour_at(read_mesh(written(tmp_path, "m.ply", data)), TOP_LEFT) == pytest.approx((51, 0, 51))


def square_ply(vertex_properties, vertex_values, face_properties=(), face_values=(), comment=""):
    vertex = ["float x", "float y", "float z", *vertex_properties]
    face = ["list uchar int vertex_indices", *face_properties]
    header = "\nproperty ".join(["element vertex 4", *vertex]) + "\nproperty ".join(["\nelement face 1", *face])
    rows = [("", (*corner, *vertex_values)) for corner in SQUARE] + [("", (4, 0, 1, 2, 3, *face_values))]
    return ply("ascii", f"{comment}{header}\n", rows)


def test_face_colours_as_meshlab_writes_them(tmp_path):
    rgb = ["uchar red", "uchar green", "uchar blue"]
    unpainted_vertices = square_ply(rgb, (255, 255, 255), rgb, RED)
    assert colour_at(read_mesh(written(tmp_path, "m.ply", unpainted_vertices)), TOP_LEFT) == pytest.approx(RED)
    written(tmp_path, "quad.png", encoded(quadrants()))
    grey_kd = square_ply(["float s", "float t"], (0.2, 0.8), rgb, (102, 102, 102), "comment TextureFile quad.png\n")
    mesh = read_mesh(written(tmp_path, "m.ply", grey_kd))
    assert colour_at(mesh, TOP_LEFT) == pytest.approx(RED)
    assert list(mesh.flags) == ["grey_factor_ignored"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.obj", OBJ_VERTICES + "f 0 1 2\n", "index out of range"),
        ("m.obj", OBJ_VERTICES + "f -5 1 2\n", "index out of range"),
        ("m.obj", OBJ_VERTICES + "f 1 2 3\nf 1 3", "truncated"),
        ("m.obj", "v 0,5 0 0\n" + OBJ_VERTICES + "f 1 2 3\n", "'0,5' stands where a number should"),
        pytest.param("m.obj", OBJ_VERTICES + "f 1 2 3\n" + "\0" * 99, "still being copied", id="preallocated"),
        pytest.param("m.obj", OBJ_VERTICES * 9 + "f 1 2 3\nf 1 3 2", "stops within a line", id="cut-in-an-index"),
        pytest.param("m.obj", (OBJ_VERTICES + "f 1 2 3").rjust(8192), "stops within a line", id="cut-at-a-buffer"),
        ("m.obj", "v 1e20 0 0\n" + OBJ_VERTICES + "f 1 2 3\nf 2 3 4\n", "a coordinate is 1e.20"),
        ("m.obj", OBJ_VERTICES.replace("\n", " 0 0 -1\n") + "f 1 2 3\n", "many values are negative"),
        pytest.param("m.ply", square_ply(["uint rgba"], [255]), "rgba is not read", id="packed-colour"),
        ("m.obj", "v 1 2\n" + OBJ_VERTICES + "f 1 2 3\n", "line 1"),
        ("m.obj", OBJ_VERTICES.replace("\n", " 900 0 0\n") + "f 1 2 3\n", "colour out of range"),
        ("m.obj", OBJ_VERTICES + "usemtl wood\nf 1 2 3\n", "missing material wood"),
        ("m.ply", ply("binary_big_endian", "element vertex 99999999999\nproperty float x\n", []), "truncated"),
        ("m.ply", ply("ascii", "element vertex 1\nproperty float x\n", [("", (1, 2))]), "more than"),
        ("m.stl", bytes(80) + b"\xff" * 54, "truncated"),
        ("m.glb", "<!DOCTYPE html>", "not a mesh"),
        ("m.fbx", "anything", "convert it"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_mesh(written(tmp_path, name, content))


@pytest.mark.parametrize("name", ["gltf/baseline.glb", "ply/big_endian.ply", "stl/binary_solid_header.stl"])
def test_a_file_still_being_written_is_refused_at_every_length(shared, tmp_path, name):
    data = (shared / "mesh-cases" / name).read_bytes()
    for length in range(len(data)):
        with pytest.raises(InputError):
            read_mesh(written(tmp_path, name, data[:length]))


def test_damage_never_gives_a_traceback(shared, tmp_path):
    rng = np.random.default_rng(0)
    textured_obj(tmp_path)
    for source in sorted(path for path in (shared / "mesh-cases").glob("*/*") if path.suffix in MESH_SUFFIXES):
        for _ in range(8):
            data = np.frombuffer(source.read_bytes() or b" ", np.uint8).copy()
            data[rng.integers(len(data), size=2)] = rng.choice(list(b"0129-. \n/\xff"), 2)
            path = written(tmp_path, source.name, data.tobytes())
            assert mesh_files(path)[0] == path
            try:
                vertices, faces = read_mesh(path).geometry()
            except InputError as error:
                assert str(error).startswith(str(path))
            else:
                assert np.isfinite(vertices[faces]).all()
