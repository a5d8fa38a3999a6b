"""`forge check` on the fixtures, clean and with planted faults."""

import json
import shutil
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh
from PIL import Image

from forgebench.formats.dataset.lists import read_exclusions
from forgebench.protocols.protocol import Protocol
from forgebench.workflows.check.published import published_subset

PROTOCOLS = {"fb": "fb150", "omni": "omni300", "toys": "toys300"}


@pytest.fixture
def copy(shared, tmp_path):
    def copy(name):
        source = shared / "fixtures" / name
        for file in (path for path in source.rglob("*.*") if "pred" not in path.parts[-3:]):
            (target := tmp_path / name / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
        return tmp_path / name

    return copy


def add(forge, root, *options):
    heldout = ["--heldout-root", root / "heldout", "--heldout-index", root / "heldout_index.json"]
    options = [*options, *(heldout if root.name == "fb" else [])]
    forge("add", "dataset", root.name, "--protocol", PROTOCOLS[root.name], "--exp", root / "exp", *options, code=None)


def faults(forge, dataset):
    """Each faulty object's (code, view) pairs."""
    objects = json.loads(forge("check", dataset, "--json", "--cpu", code=1).out)["objects"]
    return {name: {(each["code"], each["view"]) for each in found["findings"]} for name, found in objects.items()}


def codes(found):
    return {name: {code for code, _ in pairs} for name, pairs in found.items()}


def change_gt(root, name, change):
    path = root / "exp/gt" / name / "canon.glb"
    change(trimesh.load_mesh(path, process=False)).export(path)


def change_camera(path, change):
    camera = dict(np.load(path))
    change(camera)
    np.savez(path, **camera)


def change_alpha(path, change):
    pixels = np.array(Image.open(path))
    change(pixels[..., 3])
    Image.fromarray(pixels).save(path)


@pytest.mark.parametrize("dataset", PROTOCOLS)
def test_the_fixtures_pass(forge, shared, dataset):
    add(forge, shared / "fixtures" / dataset)
    assert "no faults" in forge("check", dataset, "--cpu").out


@pytest.mark.parametrize(("dataset", "direction"), [("fb", (-1, 0, 0)), ("fb", (0, 0.6, 0.8)), ("toys", (0, 0, 1))])
def test_an_offset_of_0025_is_caught_even_21_units_away(forge, copy, dataset, direction):
    root = copy(dataset)
    names = [path.name for path in (root / "exp/gt").iterdir()]
    for name in names:
        change_gt(root, name, lambda mesh: mesh.apply_translation(0.025 * np.array(direction)))
    add(forge, root)
    assert codes(faults(forge, dataset)) == {name: {"frame_offset"} for name in names}


def test_broken_and_repeated_cameras(forge, copy):
    root = copy("fb")
    add(forge, root)
    change_camera(root / "exp/renders/power_drill_000_side.npz", lambda camera: camera["c2w_cv"][:3, 3].fill(0))
    opengl = np.diag([1, -1, -1, 1])
    change_camera(
        root / "exp/renders/scissors_001_back.npz", lambda camera: camera.update(c2w_cv=camera["c2w_cv"] @ opengl)
    )
    change_camera(root / "exp/renders/scissors_001_side.npz", lambda camera: camera.update(fx=1e9, fy=1e9))
    for kind, suffix in (("inputs", "png"), ("renders", "npz")):
        shutil.copyfile(
            root / f"exp/{kind}/soup_can_002_back.{suffix}", root / f"heldout/{kind}/soup_can_002_cam02.{suffix}"
        )
    assert faults(forge, "fb") == {
        "power_drill_000": {("broken_camera", "side")},
        "scissors_001": {("broken_camera", "back"), ("broken_camera", "side")},
        "soup_can_002": {("repeated_camera", "cam02")},
    }


def test_files_missing_before_or_after_the_import_and_bad_masks(forge, copy):
    root = copy("omni")
    (root / "exp/inputs/banana_000_top.png").unlink()
    change_alpha(root / "exp/inputs/banana_000_side.png", lambda alpha: alpha.fill(0))
    Image.new("RGBA", (8, 8), (0, 0, 0, 255)).save(root / "exp/inputs/coffee_can_001_side.png")
    opaque = root / "exp/inputs/banana_000_back.png"
    Image.open(opaque).convert("RGB").save(opaque)
    add(forge, root)
    (root / "exp/renders/coffee_can_001_top2.npz").unlink()
    (root / "exp/gt/coffee_can_001/canon.glb").write_bytes(b"glTF")
    assert faults(forge, "omni") == {
        "banana_000": {("missing_file", "top"), ("bad_mask", "side"), ("bad_mask", "back")},
        "coffee_can_001": {("missing_file", "top2"), ("unreadable_file", None), ("bad_mask", "side")},
    }


def test_a_gt_of_the_wrong_size_or_shape(forge, copy):
    root = copy("omni")
    change_gt(root, "banana_000", lambda mesh: mesh.apply_scale(0.9))
    change_gt(root, "coffee_can_001", lambda _: trimesh.creation.box())
    add(forge, root)
    found = codes(faults(forge, "omni"))
    assert found == {"banana_000": {"wrong_extent", "frame_offset"}, "coffee_can_001": {"gt_exceeds_masks"}}


def test_one_occluded_view_is_no_fault(forge, copy):
    root = copy("omni")
    change_alpha(root / "exp/inputs/banana_000_front.png", lambda alpha: alpha[: len(alpha) // 2].fill(0))
    add(forge, root)
    assert "no faults" in forge("check", "omni", "--cpu").out


def test_what_it_prints_is_an_exclusion_list(forge, copy):
    root = copy("omni")
    name = "[bold]ban ana, =1"
    for path in sorted(root.rglob("banana_000*")):
        path.rename(path.with_name(path.name.replace("banana_000", name)))
    change_gt(root, name, lambda mesh: mesh.apply_translation([0, 0.05, 0]))
    add(forge, root)
    result = forge("check", "omni", "--cpu", "--out", "bad frames.txt", code=1)
    assert result.out == Path("bad frames.txt").read_text()
    assert "lies well outside the GT's silhouette" in result.out
    assert "forge exclude omni --file 'bad frames.txt'" in result.err
    add(forge, root, "--exclude", "bad frames.txt")
    forge("exclude", "omni", "coffee_can_001", "--reason", "blurred photos")
    assert f"already excluded: {name}" in forge("check", "omni", "--cpu", "--out", "bad frames.txt").out
    # The file that a dataset takes its exclusions from still holds them after another check.
    assert read_exclusions("bad frames.txt") == {name: "frame_offset", "coffee_can_001": "blurred photos"}
    with Path("bad frames.txt").open("a") as file:
        file.write("mug\tadded by hand\n")
    assert "--force" in forge("check", "omni", "--cpu", "--out", "bad frames.txt", code=2).err


def test_a_scene_whose_test_view_repeats_a_training_view(forge, shared, tmp_path):
    shutil.copytree(shared / "splats/chair/test", tmp_path / "chair/test")
    transforms = json.loads((shared / "splats/chair/transforms_test.json").read_text())
    for split, frames in (("train", transforms["frames"][:2]), ("test", transforms["frames"][1:])):
        (tmp_path / f"chair/transforms_{split}.json").write_text(json.dumps(transforms | {"frames": frames}))
    forge("add", "dataset", "chair", "--exp", "chair")
    assert faults(forge, "chair") == {"chair": {("repeated_camera", "test_r_25")}}
    assert "no ceiling was published" in forge("check", "chair", "--published", code=2).err


def test_the_ceiling_is_the_reference_evaluators(forge, shared):
    add(forge, shared / "fixtures/fb")
    options = ("check", "fb", "--cpu", "--published", "--set", "metrics=psnr,ssim")
    ours = json.loads(forge(*options, "--json").out)["ceiling"]["ours"]
    expected = json.loads((shared / "fixtures/expected.json").read_text())["fb"]["gt"].values()
    for group, key in (("4v IV", "iv"), ("NV", "nv")):
        objects = [list(each[key].values()) for each in expected if each[key]]
        assert ours[group]["n_views"] == sum(map(len, objects))
        for metric, tolerance in (("ssim", 0.001), ("psnr", 0.08)):
            mean = fmean(fmean(view[metric] for view in views) for views in objects)
            assert ours[group]["means"][metric] == pytest.approx(mean, abs=tolerance)
    assert ours["1v IV"]["n_views"] == 3
    assert "2,798   0.1444   0.8615    18.43" in forge(*options).out


def test_omni300s_ceiling_is_of_every_fifth_object_without_the_excluded():
    objects = [
        SimpleNamespace(name=f"o{index:03d}", exclusion="bad" if index in (5, 6) else None) for index in range(300)
    ]
    names = [each.name for each in published_subset(objects[::-1], Protocol.named("omni300"))]
    assert (names[:3], len(names)) == (["o000", "o010", "o015"], 59)


def test_a_variant_that_selects_no_novel_view_is_not_called_clean(forge, shared):
    add(forge, shared / "fixtures/fb")
    assert "no novel (NV) views" in forge("check", "fb", "--cpu", "--set", "min_vis=1", code=2).err


def test_a_gt_that_has_lost_the_colours_of_its_photos(forge, copy):
    root = copy("omni")
    change_gt(root, "banana_000", lambda mesh: trimesh.Trimesh(mesh.vertices, mesh.faces, process=False))
    add(forge, root)
    assert codes(faults(forge, "omni")) == {"banana_000": {"gt_no_colour"}}
