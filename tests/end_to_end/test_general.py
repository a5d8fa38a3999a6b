"""GTs of any size, and datasets with no photos, through the commands."""

import json

import pytest
import trimesh

SMALL = """
base = "general"
metrics = ["psnr", "cd_l1", "f05"]
rig = { size = 32, elevations = [20], azimuths = [10, 130] }
"""


def save(path, shape, scale=1.0, shift=0.0):
    mesh = trimesh.creation.box((1, 0.6, 0.3)) if shape == "box" else trimesh.creation.icosphere(2, 0.5)
    mesh.visual.vertex_colors = (mesh.vertices + 0.5).clip(0, 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    mesh.apply_scale(scale).apply_translation([shift, 0, 0]).export(path)
    return path


def pair(folder, *frame):
    return save(folder / "pred.ply", "ball", *frame), save(folder / "gt.ply", "box", *frame)


@pytest.mark.parametrize("frame", [(0.1, 0.0), (443.0, 0.0), (1.0, 5.0)], ids=["metres", "443 wide", "far away"])
def test_general_gives_the_unit_scores_and_toys300_refuses(forge, tmp_path, frame):
    (tmp_path / "small.toml").write_text(SMALL)
    unit, moved = pair(tmp_path / "unit"), pair(tmp_path / "moved", *frame)

    def score(files, *options):
        return json.loads(forge("score", *files, "--json", *options).out)

    expected = score(unit, "--protocol", "toys300", "--set", "metrics=cd_l1,f05")
    got = score(moved, "--set", "metrics=cd_l1,f05")
    assert got["signature"].startswith("general ")
    assert got["geometry"] == pytest.approx(expected["geometry"], abs=1e-3)
    drawn = [score(files, "--protocol", "small.toml", "--set", "metrics=psnr")["nv"] for files in (unit, moved)]
    assert drawn[0] == pytest.approx(drawn[1], abs=0.05)
    for name in ("toys300", "fb150", "omni300"):
        assert "--protocol general" in forge("score", *moved, "--protocol", name, "--set", "metrics=f05", code=2).err
    adding = ("add", "dataset", "d", "--gt", tmp_path / "moved", "--protocol", "toys300")
    assert "--protocol general" in forge(*adding, code=2).err


def test_a_gt_a_few_centimetres_off_scores_and_a_stray_one_fails_alone(forge, tmp_path):
    save(tmp_path / "gt/a.ply", "box", shift=0.075)
    save(tmp_path / "gt/b.ply", "box", scale=443)
    forge("add", "dataset", "d", "--gt", "gt", "--protocol", "omni300", "--set", "nv_set=orbit", "--set", "metrics=f05")
    forge("add", "meshes", "d", "any", "gt", "--pred-is-gt")
    forge("claim", "--cpu", code=None)
    (cell,) = json.loads(forge("status", "--json").out)["cells"]
    assert (cell["n_scored"], cell["failed_objects"]) == (1, ["b"])
    assert "--protocol general" in cell["causes"]["b"]


def test_every_command_copes_with_gt_meshes_alone(forge, tmp_path):
    for name, scale in (("crate", 0.1), ("hall", 443)):
        save(tmp_path / f"gso/{name}/meshes/model.ply", "box", scale, scale)
        save(tmp_path / f"ours/{name}.ply", "ball", scale, scale)
    (tmp_path / "small.toml").write_text(SMALL)
    forge("add", "dataset", "gso", "--gt", "gso/{obj}/meshes/model.ply", "--protocol", "small.toml")
    (tmp_path / "small.toml").unlink()
    forge("add", "meshes", "gso", "text", "ours", "ours", "--place", "none")
    forge("add", "meshes", "gso", "text", "gt", "--pred-is-gt")
    (tmp_path / "empty").mkdir()
    forge("add", "meshes", "gso", "later", "none-yet", "empty")
    forge("claim", "--cpu")

    table = forge("table", "gso", "text", "--md").out
    assert "small@" in table and "NV PSNR" in table and "IV " not in table and "n/a" not in table
    assert "2/2 final" in forge("status").out
    forge("export", "gso", "text", "ours", "--out", "exported")
    crate, hall = json.loads((tmp_path / "exported/results.json").read_text()).values()
    assert list(crate["nv"]) == ["orbit00", "orbit01"]
    assert crate["geometry"]["cd_l1"] == pytest.approx(hall["geometry"]["cd_l1"], abs=1e-4)
    assert "orbit01" in forge("show", "gso", "text", "ours", "hall", "--png", "hall.png", "--cpu").out
    assert "no faults" in forge("check", "gso", "--cpu").out
    forge("compare", "gso", "text", "ours", "gt")
    assert "PSNR" in forge("audit", "gso", "text", "ours", "--cpu").out
    forge("todo", "--out", "todo")
    assert "no input photos" in forge("generate", "gso", "text", "visual-hull", code=2).err
    forge("remove", "gso", "later", "none-yet")
    forge("report", "--out", "site", "--cpu")
    assert list((tmp_path / "site").rglob("*.webp"))
