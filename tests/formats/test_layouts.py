"""Finding a dataset's files, and matching predictions to objects and views."""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from forgebench.errors import InputError
from forgebench.formats.dataset.layout import find_dataset
from forgebench.formats.dataset.nerf import read_scene, read_scenes
from forgebench.formats.dataset.predictions import match_predictions
from forgebench.formats.dataset.rendered import match_rendered
from forgebench.protocols.protocol import Protocol

INPUTS, SAVED = ["front", "side", "back", "oside"], ["top", "top2", "bottom", "bottom2"]
FB, OMNI, TOYS = map(Protocol.named, ("fb150", "omni300", "toys300"))


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def views(root, names, tags):
    for name in names:
        touch(root, f"gt/{name}/canon.glb")
        for tag in tags:
            touch(root, f"inputs/{name}_{tag}.png", f"renders/{name}_{tag}.npz")
    return root


def tags(found):
    return {files.name: [view.tag for view in files.views] for files in found.objects}


def missing(found):
    """Each object's name with each of its expected files that does not exist."""
    return [
        (files.name, path)
        for files in found.objects
        for path in [files.gt, *(path for view in files.views for path in (view.photo, view.camera))]
        if not path.is_file()
    ]


def test_names_that_begin_other_names_or_end_like_tags(tmp_path):
    names = ["PaGr_s000017_cube0", "cup", "cup_1", "tank", "tank_top", "x [1] {y}"]
    found = find_dataset(touch(views(tmp_path, names, INPUTS + SAVED), "inputs/._a_top.png", "inputs/Thumbs.db"), OMNI)
    assert tags(found) == dict.fromkeys(names, INPUTS + SAVED)
    assert not missing(found)


def test_missing_files_are_reported_and_nothing_is_dropped(tmp_path):
    views(tmp_path, ["a", "b"], INPUTS + SAVED[:1] + SAVED[2:])
    (tmp_path / "gt/a/canon.glb").unlink()
    (tmp_path / "renders/b_side.npz").unlink()
    found = find_dataset(tmp_path, OMNI)
    assert tags(found) == {"a": INPUTS + SAVED, "b": INPUTS + SAVED}
    assert [path.name for _, path in missing(found)] == [
        "canon.glb", "a_top2.png", "a_top2.npz", "b_side.npz", "b_top2.png", "b_top2.npz",
    ]  # fmt: skip


def test_the_object_list_comes_before_the_selection_and_that_before_the_folder(tmp_path):
    views(tmp_path, "abc", INPUTS)
    (tmp_path / "selection.json").write_text('["c", "b"]')
    (tmp_path / "mine.txt").write_text("a\nabsent\n")
    assert list(tags(find_dataset(tmp_path, TOYS))) == ["c", "b"]
    found = find_dataset(tmp_path, TOYS, objects_file=tmp_path / "mine.txt")
    assert list(tags(found)) == ["a", "absent"]
    assert {name for name, _ in missing(found)} == {"absent"}
    (tmp_path / "selection.json").write_text('{"seed": 0, "picked": 3}')
    with pytest.raises(InputError, match=r"selection\.json: names no object.*expected"):
        find_dataset(tmp_path, TOYS)


def test_accents_in_either_form_and_a_gt_pattern(tmp_path):
    touch(views(tmp_path, ["cafe\u0301"], INPUTS), "meshes/cafe\u0301.GLB")
    found = find_dataset(tmp_path, TOYS, gt_pattern="meshes/{obj}.glb")
    assert (list(tags(found)), missing(found)) == (["café"], [])
    assert find_dataset(tmp_path, TOYS, gt_pattern="meshes").objects == found.objects
    with pytest.raises(InputError, match=r"needs \{obj\}"):
        find_dataset(tmp_path, TOYS, gt_pattern="meshes/a.glb")


def test_heldout_views_never_hold_an_input_view(tmp_path):
    exp, heldout = views(tmp_path / "exp", ["cup", "cup_1"], INPUTS), tmp_path / "heldout"
    views(heldout, ["cup", "cup_1"], ["cam_0", "front"])
    (index := tmp_path / "index.json").write_text('{"cup": {"cam_0": 0.3, "front": 1, "cam_9": 0.5}}')
    found = find_dataset(exp, FB, heldout_root=heldout, heldout_index=index)
    assert [(view.tag, view.vis) for view in found.objects[0].views[4:]] == [("cam_0", 0.3), ("cam_9", 0.5)]
    assert ({path.stem for _, path in missing(found)}, found.unindexed) == ({"cup_cam_9"}, ("cup_1",))
    assert tags(find_dataset(exp, TOYS, heldout_root=heldout)) == {
        name: [*INPUTS, "cam_0"] for name in ("cup", "cup_1")
    }
    with pytest.raises(InputError, match="no vis for cup cam_0"):
        find_dataset(exp, FB, heldout_root=heldout)


def test_a_prediction_folder(tmp_path):
    touch(tmp_path, "a.GLB", "._a.glb", "a.cams.json", "b.glb", "b.obj", "b.mtl", "b.png", "cafe\u0301.ply", "d.fbx")
    touch(tmp_path, "Cup-1_textured.glb", "scisors_002.glb", "zzz.stl")
    matches = match_predictions(tmp_path, ["a", "b", "café", "d", "cup_001", "scissors_002"])
    assert matches.files == {"a": tmp_path / "a.GLB", "café": tmp_path / "cafe\u0301.ply"}
    assert matches.duplicates == {"b": (tmp_path / "b.glb", tmp_path / "b.obj")}
    near = {path.name: name for path, name in matches.unmatched.items()}
    assert near == {"Cup-1_textured.glb": "cup_001", "scisors_002.glb": "scissors_002", "zzz.stl": None}
    assert matches.unsupported == {"d": tmp_path / "d.fbx"}


def test_listing_files_needs_no_numpy():
    code = "import sys; from forgebench.formats.dataset import layout, predictions; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def scene(folder, files=("transforms_test.json",), paths=("./test/r_0",), **keys):
    frames = [{"file_path": path, "transform_matrix": np.eye(4).tolist()} for path in paths]
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGBA", (40, 20)).save((folder / path).with_suffix(".png"))
    for file in files:
        (folder / file).write_text(json.dumps({"frames": frames} | (keys or {"camera_angle_x": math.pi / 2})))
    return folder


def test_the_chair_looks_at_the_origin(shared):
    (chair,) = read_scenes(shared / "splats/chair")
    assert [view.tag for view in chair.split("test")] == ["test_r_0", "test_r_25", "test_r_50", "test_r_75"]
    for view in chair.views:
        assert (view.camera.fx, view.camera.cx, view.camera.frame) == (pytest.approx(1111.111), 400, (800, 800))
        assert np.linalg.inv(view.camera.c2w)[:3, 3] == pytest.approx([0, 0, 4.031], abs=1e-3)
        assert view.camera.c2w[2][1] < 0  # y is down, and the world's z is up
    with pytest.raises(InputError, match="no val split; it has test"):
        chair.split("val")


def test_a_folder_of_scenes_with_unique_tags_and_a_missing_photo(tmp_path):
    scene(tmp_path / "a", files=["transforms_val.json", "transforms_test.json"])
    scene(tmp_path / "b", paths=["left/0", "right/0"])
    (tmp_path / "b/right/0.png").unlink()
    a, b = read_scenes(tmp_path)
    assert [view.tag for view in a.views + b.views] == ["val_r_0", "test_r_0", "test_00000", "test_00001"]
    assert [view.photo for view in a.views + b.views if not view.photo.exists()] == [tmp_path / "b/right/0.png"]


def test_nerfstudio_intrinsics_follow_a_shrunken_photo(tmp_path):
    keys = {"fl_x": 100, "fl_y": 110, "cx": 42, "cy": 18, "w": 80.0, "h": 40.0, "camera_model": "OPENCV", "k1": 0}
    scene(tmp_path, ["transforms.json"], ["a.png", "b.png"], test_filenames=["./b.png"], **keys)
    (view,) = read_scene(tmp_path).views
    assert (view.tag, view.camera.fx, view.camera.fy, view.camera.cx, view.camera.cy) == ("test_b", 50, 55, 21, 9)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"fl_x": 20, "k1": 0.01}, r"distortion \(k1\)"),
        ({"fl_x": 20, "camera_model": "OPENCV_FISHEYE"}, "OPENCV_FISHEYE"),
        ({"fl_x": 25, "camera_angle_x": math.pi / 2}, "makes it 20"),
        ({"camera_angle_x": 40}, "radians"),
        ({"fl_x": 20, "w": 20, "h": 40}, "the photo is 40 × 20"),
        ({"cx": 20}, "neither"),
        ({"fl_x": 20, "files": ["transforms.json"]}, "which frames are held out"),
    ],
)
def test_an_ambiguous_scene_is_refused(tmp_path, keys, cause):
    with pytest.raises(InputError, match=rf"transforms.*\.json: .*{cause}"):
        read_scene(scene(tmp_path, **keys))


def rendered(folder, stems, *files):
    matched = match_rendered(touch(folder, *files), [(f"test_{stem}", Path(f"{stem}.png")) for stem in stems])
    return {tag: path.name for tag, path in matched.items()}


@pytest.mark.parametrize(
    "files", [("r_0.png", "r_25.npy"), ("00000.png", "00001.PNG"), ("test_r_0.png", "test_r_25.png")]
)
def test_rendered_images_by_stem_index_or_tag(tmp_path, files):
    matched = rendered(tmp_path, ["r_0", "r_25"], *files, "r_0_depth_0001.png", "r_0_normal_0001.png")
    assert matched == {"test_r_0": files[0], "test_r_25": files[1]}


def test_photos_numbered_from_one_are_matched_by_name(tmp_path):
    matched = rendered(tmp_path, ["00001", "00002"], "00001.png", "00002.png")
    assert matched == {"test_00001": "00001.png", "test_00002": "00002.png"}


@pytest.mark.parametrize(
    ("stems", "files", "cause"),
    [
        (["r_0", "r_1"], ["r_0.png", "r_0.npy"], "two images"),
        (["r_0", "r_1"], ["r_0.png", "r_1.png", "00000.png", "00001.png"], "ambiguous"),
        (["00001", "00000"], ["00000.png", "00001.png"], "ambiguous"),
        (["r_0", "r_1"], ["00000.png", "00001.png", "00002.png"], "has 2 frames"),
    ],
)
def test_ambiguous_rendered_images_are_refused(tmp_path, stems, files, cause):
    with pytest.raises(InputError, match=cause):
        rendered(tmp_path, stems, *files)
