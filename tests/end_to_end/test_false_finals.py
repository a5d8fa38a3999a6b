"""Real meshes that give a plausible wrong number: in the wrong frame, without colour, or against a blank GT."""

import json
from pathlib import Path

import numpy as np
import trimesh

NAMES = ["a", "b", "c"]
Y_UP = trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])


def save(folder, colour=None, transform=None, noise=0.0):
    """Write three tall, lopsided shapes."""
    Path(folder).mkdir()
    for seed, name in enumerate(NAMES):
        arm = trimesh.creation.box((0.4, 0.1, 0.1)).apply_translation((0.2, 0, 0.1 * seed))
        shape = trimesh.creation.box((0.15, 0.25, 1)) + arm
        vertices = shape.vertices + np.random.default_rng(seed).normal(0, noise, shape.vertices.shape)
        colours = None if colour is None else np.tile([*colour, 255], (len(vertices), 1))
        mesh = trimesh.Trimesh(vertices, shape.faces, vertex_colors=colours, process=False)
        mesh.apply_transform(np.eye(4) if transform is None else transform).export(f"{folder}/{name}.ply")


def rows(forge, code=0):
    table = json.loads(forge("table", "d", "s", "--json", code=code).out)
    return {row["method"]: row for row in table["rows"]}, " ".join(table["notes"])


def test_meshes_in_another_frame_are_held_until_a_placement_is_stated(forge):
    save("gt")
    save("y_up", transform=Y_UP)
    save("rough", noise=0.01)
    forge("add", "dataset", "d", "--gt", "gt", "--set", "metrics=cd_l1", "--set", "samples=2000")
    for method in ("y_up", "rough"):
        forge("add", "meshes", "d", "s", method, method)
    forge("claim", code=None)
    found, notes = rows(forge, code=1)
    assert (found["y_up"]["means"], found["rough"]["status"]) == (None, "final") and "no placement" in notes
    assert "--place fit" in forge("status").out
    forge("add", "meshes", "d", "s", "y_up", "y_up")
    rows(forge, code=1)
    forge("add", "meshes", "d", "s", "y_up", "y_up", "--place", "none")
    assert rows(forge)[0]["y_up"]["means"]["geometry"]["cd_l1"] > 0.05


def test_a_colourless_method_has_no_appearance_and_a_blank_gt_is_pointed_out(forge):
    save("gt", (255, 255, 255))
    save("bare", noise=0.01)
    save("red", (200, 0, 0), noise=0.01)
    small = ["--set", "metrics=psnr,silhouette_iou,cd_l1", "--set", "samples=2000", "--set", "image_size=32"]
    forge("add", "dataset", "d", "--gt", "gt", *small)
    for method in ("bare", "red"):
        forge("add", "meshes", "d", "s", method, method, "--place", "none")
    forge("claim")
    found, notes = rows(forge)
    bare, red = found["bare"], found["red"]
    assert bare["status"] == "final" and bare["means"]["nv"]["psnr"] is None and red["means"]["nv"]["psnr"] > 0
    assert bare["means"]["nv"]["silhouette_iou"] > 0.5 and bare["ranks"]["nv"]["psnr"] is None
    assert "bare has no NV PSNR: its meshes have no colour" in notes and "gt_no_colour" in notes
    assert "a\tgt_no_colour" in forge("check", "d", code=1).out
    forge("check", "d", "--set", "metrics=cd_l1")
    forge("add", "dataset", "d", "--gt", "red")
    forge("check", "d")
