"""Full frames are made by pasting the fixtures' crops back, so their ray-cast visibilities are the expected ones."""

import json
import random
import shlex
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image

from forgebench.errors import InputError
from forgebench.formats.dataset.cameras import read_camera
from forgebench.formats.mesh.gltf.write import encode_glb
from forgebench.formats.mesh.model import Mesh, Part, Texture
from forgebench.formats.mesh.read import read_mesh
from forgebench.workflows.prepare.frames import choose_inputs
from forgebench.workflows.prepare.run import prepare

COLOUR = (200, 80, 40)
DRILL = "power_drill_000"
INPUTS = ("front", "side", "back", "oside")
HELD_OUT = ("cam00", "cam01", "cam02", "cam03")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def listed(out):
    return {entry["object"]: entry for entry in json.loads((out / "exp/selection.json").read_text())["selections"]}


def edit_camera(path, change):
    arrays = dict(np.load(path))
    np.savez(path, **arrays | change(arrays))


@pytest.fixture(scope="module")
def drill_frames(shared, tmp_path_factory):
    folder, fb = tmp_path_factory.mktemp("frames"), shared / "fixtures/fb"
    for part in ("frames", "masks", "cameras"):
        (folder / part).mkdir()
    shutil.copyfile(fb / f"exp/gt/{DRILL}/canon.glb", folder / "scan.glb")
    for tag in INPUTS + HELD_OUT:
        root = fb / ("exp" if tag in INPUTS else "heldout")
        camera = dict(np.load(root / f"renders/{DRILL}_{tag}.npz"))
        top, _, left, _ = camera.pop("bbox")
        frame = Image.new("RGBA", (int(camera.pop("res")),) * 2)
        frame.paste(Image.open(root / f"inputs/{DRILL}_{tag}.png"), (left, top))
        frame.convert("RGB").save(folder / f"frames/{tag}.png", compress_level=1)
        frame.getchannel("A").save(folder / f"masks/{tag}.png")
        np.savez(folder / f"cameras/{tag}.npz", **camera)
    return folder


@pytest.fixture
def capture(drill_frames, tmp_path):
    return shutil.copytree(drill_frames, tmp_path / "captures" / DRILL)


@pytest.fixture
def meshes(tmp_path):
    folder = tmp_path / "my scans"
    folder.mkdir()
    ball, box = trimesh.creation.icosphere(4, 30).apply_translation((5, 6, 7)), trimesh.creation.box((0.25, 1, 0.5))
    for mesh, name in ((ball, "ball_1.ply"), (box, "it's a box.glb")):
        mesh.visual.vertex_colors = (*COLOUR, 255)  # `check` faults a GT with no colour.
        mesh.export(folder / name)
    return folder


def visibilities(out):
    entry = listed(out)[DRILL]
    heldout = json.loads((out / "heldout_index.json").read_text())[DRILL]
    chosen = dict(zip(entry["cameras"], entry["vis"], strict=True))
    return chosen | {view["tag"].removeprefix("cam-"): view["vis"] for view in heldout}


def assert_ray_cast_visibilities(shared, out):
    found = visibilities(out)
    assert sorted(found) == sorted(INPUTS + HELD_OUT)
    for view in json.loads((shared / "fixtures/fb/heldout_index.json").read_text())[DRILL]:
        assert found[view["tag"]] == pytest.approx(view["vis"], abs=0.015)


def test_frames_become_crops_visibilities_and_a_seeded_choice(shared, capture, tmp_path):
    out = tmp_path / "out"
    assert prepare(capture.parent, out).objects == [DRILL]
    assert_ray_cast_visibilities(shared, out)
    eligible = sorted({*INPUTS, *HELD_OUT} - {"front", "cam01"})
    chosen = ["front", *random.Random(f"{DRILL}/4v/0").sample(eligible, 3)]
    assert listed(out)[DRILL]["cameras"] == chosen
    for tag, key in zip(INPUTS, chosen, strict=True):
        camera = read_camera(out / f"exp/renders/{DRILL}_{tag}.npz")
        y0, y1, x0, x1 = camera.bbox
        frame, mask = (np.array(Image.open(capture / f"{kind}/{key}.png")) for kind in ("frames", "masks"))
        crop = np.array(Image.open(out / f"exp/inputs/{DRILL}_{tag}.png"))
        np.testing.assert_array_equal(crop, np.dstack([frame, mask])[y0:y1, x0:x1])
        assert crop[..., 3].sum() == mask.sum()
        np.testing.assert_array_equal(camera.c2w, np.load(capture / f"cameras/{key}.npz")["c2w_cv"])
    assert (out / f"exp/gt/{DRILL}/canon.glb").read_bytes() == (capture / "scan.glb").read_bytes()


def test_scene_units_wide_frames_and_other_mask_styles_give_the_same_dataset(shared, capture, tmp_path):
    gt = trimesh.load_mesh(capture / "scan.glb", process=False)
    gt.apply_scale(200).apply_translation((50, -70, 900)).export(capture / "scan.glb")
    for index, tag in enumerate(INPUTS + HELD_OUT):
        path = capture / f"cameras/{tag}.npz"
        c2w = np.load(path)["c2w_cv"]
        c2w[:3, 3] = c2w[:3, 3] * 200 + (50, -70, 900)
        edit_camera(path, lambda arrays, c2w=c2w: {"c2w_cv": c2w})
        frame, mask = (
            Image.open(capture / f"{kind}/{tag}.png").crop((0, 0, 1500, 1440)) for kind in ("frames", "masks")
        )
        (capture / f"frames/{tag}.png").unlink()
        frame.save(capture / f"frames/{tag}.JPG")
        styles = [
            mask.point(lambda value: value // 255),
            mask.convert("1"),
            Image.merge("LA", [mask.point([9] * 256), mask]),
        ]
        styles[index % 3].save(capture / f"masks/{tag}.png")
    prepare(capture.parent, tmp_path / "out")
    assert_ray_cast_visibilities(shared, tmp_path / "out")
    written = trimesh.load_mesh(tmp_path / f"out/exp/gt/{DRILL}/canon.glb")
    np.testing.assert_allclose(
        written.bounds, trimesh.load_mesh(shared / f"fixtures/fb/exp/gt/{DRILL}/canon.glb").bounds, atol=1e-5
    )


def test_what_the_frame_cuts_off_counts_as_hidden(shared, capture, tmp_path):
    mask = np.array(Image.open(capture / "masks/cam02.png"))
    edge = int(np.median(np.nonzero(mask)[1]))
    for kind in ("frames", "masks"):
        Image.open(capture / f"{kind}/cam02.png").crop((0, 0, edge, 1440)).save(capture / f"{kind}/cam02.png")
    Image.new("L", (1440, 1440)).save(capture / "masks/cam01.png")
    prepare(capture.parent, tmp_path / "out")
    found = visibilities(tmp_path / "out")
    assert found["cam02"] == pytest.approx(0.8162 * mask[:, :edge].sum() / mask.sum(), abs=0.01)
    assert "cam01" not in found


def test_a_camera_that_repeats_another_is_left_out(capture, tmp_path):
    for name in ("frames/front.png", "masks/front.png", "cameras/front.npz"):
        shutil.copyfile(capture / name, capture / name.replace("front", "again"))
    prepare(capture.parent, tmp_path / "out")
    assert sorted(visibilities(tmp_path / "out")) == sorted(INPUTS + HELD_OUT)


def opengl_axes(folder):
    edit_camera(folder / "cameras/cam00.npz", lambda arrays: {"c2w_cv": arrays["c2w_cv"] @ np.diag([1, -1, -1, 1])})


def inverted_mask(folder):
    Image.open(folder / "masks/cam00.png").point(lambda value: 255 - value).save(folder / "masks/cam00.png")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (
            lambda folder: (folder / "masks/cam02.png").unlink(),
            "masks: has no .png or .jpg or .jpeg or .webp file for cam02",
        ),
        (lambda folder: (folder / "scan.glb").unlink(), "must hold one GT mesh"),
        (lambda folder: shutil.rmtree(folder / "masks"), "has no alpha"),
        (lambda folder: Image.new("L", (9, 9)).save(folder / "masks/back.png"), "back.png: is 9×9"),
        (opengl_axes, "outside the GT's silhouette"),
        (inverted_mask, "outside the GT's silhouette"),
    ],
)
def test_a_faulty_object_is_skipped_by_name(capture, tmp_path, spoil, cause):
    spoil(capture)
    assert cause in prepare(capture.parent, tmp_path / "out").skipped[DRILL]
    assert not (tmp_path / "out").exists()


def test_input_views_need_enough_visibility():
    visibility = {"a": 0.4, "b": 0.39, "c": 0.9, "d": 0.5, "e": 0.6}
    front, *others = choose_inputs("cup", visibility, None)
    assert (front, sorted(others)) == ("c", ["a", "d", "e"])
    assert choose_inputs("cup", visibility, "a")[0] == "a"
    with pytest.raises(InputError, match="front camera, b, sees 39%"):
        choose_inputs("cup", visibility, "b")
    with pytest.raises(InputError, match="only 3 cameras"):
        choose_inputs("cup", visibility | {"a": 0.1}, None)


def test_meshes_are_normalised_and_rendered(meshes, tmp_path):
    exp = prepare(meshes, tmp_path / "out", res=128).exp
    assert len(list((exp / "inputs").iterdir())) == len(list((exp / "renders").iterdir())) == 16
    np.testing.assert_allclose(
        trimesh.load_mesh(exp / "gt/ball_1/canon.glb").bounds, [[-0.5] * 3, [0.5] * 3], atol=1e-6
    )
    radius = 64 / np.tan(np.radians(20)) * np.tan(np.arcsin(0.5 / 2.6))
    for path in (exp / "inputs").glob("ball_1_*"):
        pixels = np.array(Image.open(path))
        assert pixels[..., 3].sum() / 255 == pytest.approx(np.pi * radius**2, rel=0.01)
        assert np.abs(pixels[pixels[..., 3] > 0, :3] - np.array(COLOUR)).max() < 1, "alpha is straight"


def test_y_up_meshes_are_stood_upright(meshes, tmp_path):
    exp = prepare(meshes, tmp_path / "out", res=32, up="y").exp
    np.testing.assert_allclose(trimesh.load_mesh(exp / "gt/it's a box/canon.glb").extents, (0.25, 0.5, 1))


def test_a_mesh_is_turned_after_its_unit_box(forge, tmp_path):
    (tmp_path / "scans").mkdir()
    corners = np.array([[0, 0, 0], [4, 0, 0], [0, 2, 0], [0, 0, 1]])
    for name in ("turned", "plain"):
        trimesh.convex.convex_hull(corners).export(tmp_path / f"scans/{name}.ply")
    for text, cause in [
        ('{"turnd": 45}', "turnd is not one of"),
        ('{"turned": "45"}', "an angle"),
        ("[", "turns.json"),
    ]:
        (tmp_path / "turns.json").write_text(text)
        assert cause in forge("prepare", "scans", "--out", "out", "--turns", "turns.json", code=2).err
    (tmp_path / "turns.json").write_text('{"turned": 45}')
    forge("prepare", "scans", "--out", "out", "--turns", "turns.json", "--res", 32)
    plain, turned = (trimesh.load_mesh(tmp_path / f"out/exp/gt/{name}/canon.glb") for name in ("plain", "turned"))
    assert plain.extents == pytest.approx((1, 0.5, 0.25))
    x, y, z = plain.vertices.T
    assert turned.vertices == pytest.approx(np.column_stack([(x - y) / 2**0.5, (x + y) / 2**0.5, z]), abs=1e-6)


def test_a_second_run_adds_objects_and_changes_no_view(meshes, tmp_path):
    out = tmp_path / "out"
    prepare(meshes, out, res=32)
    before = contents(out)
    assert len(prepare(meshes, out, res=32).objects) == 2
    assert contents(out) == before
    assert "exists with other contents" in prepare(meshes, out, res=48).skipped["ball_1"]
    assert contents(out) == before
    (meshes / "ball_1.ply").rename(meshes / "ball_2.ply")
    prepare(meshes, out, res=32)
    assert list(listed(out)) == ["ball_1", "ball_2", "it's a box"]


@pytest.mark.parametrize(
    "name", ["exp/selection.json", "heldout_index.json", "exp/inputs/cup_front.png", "exp/gt/ball_1/canon.glb", "exp"]
)
def test_users_files_survive(forge, meshes, tmp_path, name):
    own = tmp_path / "out" / name
    own.parent.mkdir(parents=True)
    own.write_text("{}")
    result = forge("prepare", meshes, "--out", "out", "--res", 32, code=None)
    assert result.code in (1, 2)
    assert "out/" in result.err
    assert own.read_text() == "{}"


def test_a_run_that_was_cut_short_cannot_be_added_until_it_is_repeated(forge, meshes, tmp_path):
    def interrupt(_note):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepare(meshes, tmp_path / "out", res=32, say=interrupt)
    add = ("add", "dataset", "d", "--protocol", "toys300", "--exp", "out/exp")
    assert "has not finished" in forge(*add, code=2).err
    forge("prepare", meshes, "--out", "out", "--res", 32, "--cpu")
    forge(*add)


def test_force_replaces_views_of_another_size(forge, meshes, tmp_path):
    forge("prepare", meshes, "--out", "out", "--res", 32, "--cpu")
    assert "--force" in forge("prepare", meshes, "--out", "out", "--res", 48, "--cpu", code=1).err
    forge("prepare", meshes, "--out", "out", "--res", 48, "--cpu", "--force")
    assert {int(np.load(path)["res"]) for path in (tmp_path / "out/exp/renders").iterdir()} == {48}


def test_one_bad_mesh_loses_no_other(forge, meshes, tmp_path):
    (meshes / "broken.glb").write_bytes(b"glTF")
    shutil.copyfile(meshes / "it's a box.glb", meshes / "ball_1.glb")
    result = forge("prepare", meshes, "--out", "out", "--res", 32, code=1)
    assert "skipped broken:" in result.err
    assert "are one object" in result.err
    assert list(listed(tmp_path / "out")) == ["it's a box"]


def test_scans_that_are_passed_over_are_named(forge, meshes):
    (meshes / "mug").mkdir()
    (meshes / "textures").mkdir()
    for name in ("lamp.fbx", "mug/textured.obj", "textures/a.png", "README.txt"):
        (meshes / name).touch()
    for path in meshes.glob("*.glb"):
        path.with_suffix(".blend").touch()
    assert "left out: lamp.fbx, mug/textured.obj;" in forge("prepare", meshes, "--out", "out", "--res", 32).err


def test_bad_usage(forge, meshes, tmp_path):
    assert "holds no objects" in forge("prepare", tmp_path, "--out", "out", code=2).err
    assert "nowhere" in forge("prepare", "nowhere", "--out", "out", code=2).err
    assert "--front applies only" in forge("prepare", meshes, "--out", "out", "--front", "a", code=2).err


@pytest.mark.parametrize("kind", ["meshes", "capture"])
def test_output_registers_and_passes_check(forge, request, kind):
    source = request.getfixturevalue(kind)
    flags = [source, "--res", 128] if kind == "meshes" else [source.parent]
    forge(*shlex.split(forge("prepare", *flags, "--out", "new set").out)[1:])
    forge("check", "new set")


def test_written_glb_keeps_every_kind_of_colour(tmp_path):
    rng = np.random.default_rng(0)
    vertices, colours = rng.random((2, 3, 3), np.float32)
    uv, faces = rng.random((3, 2), np.float32) * 3, np.int32([[0, 1, 2]])
    texture = Texture(
        np.dstack([rng.integers(256, size=(3, 5, 3)), np.full((3, 5), 255)]).astype(np.uint8), ("clamp", "mirror")
    )
    parts = (Part(vertices, faces, uv, texture, (0.5, 0.25, 1.0), colours), Part(vertices + 1, faces))
    (tmp_path / "a.glb").write_bytes(encode_glb(Mesh(parts)))
    textured, bare = read_mesh(tmp_path / "a.glb").parts
    for name in ("vertices", "faces", "uv"):
        np.testing.assert_array_equal(getattr(textured, name), getattr(parts[0], name))
    np.testing.assert_array_equal(textured.texture.pixels[..., :3], texture.pixels[..., :3])
    np.testing.assert_allclose(textured.colours, colours * (0.5, 0.25, 1.0))
    assert (textured.texture.wrap, textured.factor, bare.colours.tolist()) == (texture.wrap, None, [[0.5] * 3] * 3)
    assert len(trimesh.load_mesh(tmp_path / "a.glb", process=False).faces) == 2


def test_a_pattern_names_the_meshes_and_is_offered_for_their_folder(forge, tmp_path):
    for name in ("cup [1]", "mug", "empty"):
        (tmp_path / "gso" / name / "meshes").mkdir(parents=True)
    for name in ("cup [1]", "mug"):
        trimesh.creation.box().export(tmp_path / "gso" / name / "meshes/model.obj")
    pattern = shlex.split(forge("prepare", "gso", "--out", "out", "--cpu", code=2).err.rpartition("; try ")[2])[0]
    assert "left out: empty" in forge("prepare", pattern, "--out", "out", "--res", 32, "--cpu").err
    assert list(listed(tmp_path / "out")) == ["cup [1]", "mug"]
