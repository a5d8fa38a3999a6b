"""`forge export` of a whole registry, its lock files, and the meshes and renders that it writes on request."""

import json
import shutil
import subprocess
from pathlib import PurePosixPath
from urllib.parse import unquote

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import forgebench
from forgebench.evaluator.scoring import Evaluator
from forgebench.formats.mesh.gltf.write import encode_glb
from forgebench.jobs import Prediction, ScoreJob, Source
from forgebench.protocols.protocol import Protocol
from forgebench.workflows.export.manifest import file_name
from forgebench.workflows.export.meshes import placed_file
from tests.support.registry_kit import write_camera, write_photo
from tests.support.report_kit import make_study, score_study
from tests.support.shapes import ORBIT, lumpy
from tests.support.tiny_study import add_shapes, add_tiny_dataset, ball, score_all


def verified(folder):
    """Have `sha256sum` check the manifest, and give the names in it."""
    lines = subprocess.check_output(["sha256sum", "--strict", "-c", "MANIFEST.sha256"], cwd=folder, text=True)
    return {line.removesuffix(": OK") for line in lines.splitlines()}


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()} - {"MANIFEST.sha256"}


def test_every_cell_is_written_and_an_unfinished_one_has_no_means(forge, tmp_path):
    make_study(tmp_path, ["good", "half"])
    forge("add", "meshes", "d", "4v", "ours", "good", "--tag", "seed=0", "--place", "none")
    score_study(tmp_path)
    assert "half is not final" in forge("export", "--out", "out", code=1).err
    out = tmp_path / "out"
    assert verified(out) == files_in(out) >= {"d.lock.json", "d/4v/ours/seed=0/results.csv"}
    half = json.loads((out / "d/4v/half/summary.json").read_text())
    assert (half["status"], half["final"], half["means"]) == ("pending", False, None)
    forge("export", "d", "4v", "good", "--out", "one")
    assert {path.name: path.read_bytes() for path in (tmp_path / "one").iterdir()} == {
        path.name: path.read_bytes() for path in (out / "d/4v/good").iterdir()
    }


def test_a_second_export_drops_what_is_out_of_date_and_nothing_of_the_users(forge, tmp_path):
    make_study(tmp_path, ["good", "fair"])
    forge("export", "--out", "out")
    out = tmp_path / "out"
    (out / "d/4v/fair/results.csv").write_text("edited")
    (out / "notes.txt").write_text("mine")
    forge("remove", "d", "4v", "fair")
    forge("export", "--out", "out")
    assert files_in(out) - verified(out) == {"d/4v/fair/results.csv", "notes.txt"}
    (out / "MANIFEST.sha256").write_bytes(subprocess.check_output(["sha256sum", "notes.txt"], cwd=out))
    assert "--force" in forge("export", "--out", "out", code=2).err
    forge("export", "--out", "out", "--force")
    assert (out / "notes.txt").exists()


@given(st.text(min_size=1))
def test_any_name_becomes_one_file_name_of_its_own(name):
    safe = file_name(name)
    assert unquote(safe) == name and PurePosixPath("out", safe).parts == ("out", safe)
    assert safe != ".." and not set(safe) & set("\\\n\r")


def test_a_name_that_any_file_system_holds_is_kept():
    assert [file_name(name) for name in ("50% [a&b]_1.5", "%41", "%:")] == ["50% [a&b]_1.5", "%2541", "%%3A"]


def test_expect_names_each_difference_and_registers_nothing(forge, tmp_path):
    make_study(tmp_path, ["good"])
    forge("exclude", "d", "mug", "--reason", "cracked")
    forge("export", "--out", "out")
    assert str(tmp_path) not in (tmp_path / "out/d.lock.json").read_text()
    lab = shutil.copytree(tmp_path / "data", tmp_path / "lab")
    (tmp_path / "excluded.json").write_text('{"mug": "other words"}')

    def add(db, *more, code=0):
        paths = "--exp lab/exp --heldout-root lab/heldout --heldout-index lab/index.json --protocol fb150"
        return forge(
            "add", "dataset", "theirs", *paths.split(), "--expect", "out/d.lock.json", "--db", db, *more, code=code
        ).err

    camera = lab / "exp/renders/mug_front.npz"
    np.savez_compressed(camera, **dict(np.load(camera)))
    assert "matches" in add("same.db", "--exclude", "excluded.json")

    (lab / "exp/gt/cup_1/canon.glb").write_text("another")
    write_photo(lab / "heldout/inputs/cup_1_b_cam00.png", 99)
    write_camera(camera, 4.0)
    error = add("other.db", "--set", "antialias=off", code=2)
    for words in ("5 differences", "cup_1: the GT", "cup_1_b: the photo of cam00", "mug: the camera of front"):
        assert words in error
    assert "antialias" in error and "mug: the lock file excludes it (cracked)" in error
    assert "theirs" not in forge("status", "--db", "other.db", code=None).out
    assert "not a lock file" in add("other.db", "--expect", "lab/index.json", code=2)


@pytest.mark.parametrize("mirror, offset", [(1, 0), (-1, 0), (1, 1e6)])
@pytest.mark.parametrize("suffix", ["glb", "obj", "ply"])
def test_a_placed_file_scores_as_the_prediction_with_its_transform(tmp_path, suffix, mirror, offset):
    (tmp_path / "gt.glb").write_bytes(encode_glb(lumpy(1), (offset, 0, 0)))
    (tmp_path / "p.glb").write_bytes(encode_glb(lumpy(2)))
    ball().apply_scale((1, 0.7, 0.5)).export(tmp_path / "p.obj")
    (tmp_path / "p.ply").write_bytes(_cloud_with_normals())
    transform = trimesh.transformations.euler_matrix(0.3, 0.2, 1) @ np.diag([0.9 * mirror, 0.9, 0.9, 1])
    transform[0, 3] = offset + 0.05
    metrics = "cd_l1,normal_consistency" + ",psnr,vol_iou" * (suffix != "ply")

    def job(path, matrix):
        protocol = Protocol.named("general", [f"metrics={metrics}", "samples=2000"])
        views = ORBIT[17:18] if suffix != "ply" else ()
        return ScoreJob(
            "o", protocol, Prediction(Source(str(path)), "mesh", matrix), Source(str(tmp_path / "gt.glb")), views, True
        )

    raw = job(tmp_path / f"p.{suffix}", tuple(map(tuple, transform.tolist())))
    placed = placed_file(raw)
    (path := tmp_path / f"placed{placed.suffix}").write_bytes(placed.data)
    first, second = Evaluator("cpu").evaluate([raw, job(path, None)])
    assert not first.failures and second.geometry == pytest.approx(first.geometry, abs=1e-5)
    for tag, values in first.views.items():
        assert second.views[tag] == pytest.approx(values, abs=1e-3)


def test_a_placed_mesh_keeps_the_vertices_that_a_protocol_measures(tmp_path):
    trimesh.creation.cone(0.3, 1).export(path := tmp_path / "p.stl")
    prediction = Prediction(Source(str(path)), "mesh", tuple(map(tuple, np.diag([2.0, 2, 2, 1]).tolist())))
    job = ScoreJob("o", Protocol.named("general", ["points=vertices"]), prediction, None, (), True)
    (tmp_path / "placed.glb").write_bytes(placed_file(job).data)
    (placed,) = trimesh.load_scene(tmp_path / "placed.glb").geometry.values()
    assert placed.vertices == pytest.approx(2 * trimesh.load(path).vertices)
    assert placed.volume == pytest.approx(8 * trimesh.load(path).volume)


def test_a_placed_mesh_that_loses_its_colours_or_its_measured_vertices_says_so(tmp_path):
    cone = trimesh.creation.cone(0.3, 1)
    cone.unmerge_vertices()  # trimesh joins these again as it loads them, and our reader does not.
    cone.visual.vertex_colors = (200, 30, 30, 255)
    cone.export(path := tmp_path / "p.ply")
    prediction = Prediction(Source(str(path)), "mesh", tuple(map(tuple, np.diag([2.0, 2, 2, 1]).tolist())))

    def placed(overrides, views):
        file = placed_file(ScoreJob("o", Protocol.named("general", overrides), prediction, None, views, True))
        (tmp_path / "placed.glb").write_bytes(file.data)
        (mesh,) = trimesh.load_scene(tmp_path / "placed.glb").geometry.values()
        return file.caveat, b"COLOR_0" in file.data, len(mesh.vertices) == len(trimesh.load(path).vertices)

    assert placed([], ORBIT[:1]) == ("", True, False)
    caveat, has_colours, has_measured = placed(["points=vertices"], ())
    assert "without colours" in caveat and not has_colours and has_measured
    caveat, has_colours, has_measured = placed(["points=vertices"], ORBIT[:1])
    assert "other vertices" in caveat and has_colours and not has_measured


def _cloud_with_normals():
    points = ball().vertices
    fields = "".join(f"property float {name}\n" for name in ["x", "y", "z", "nx", "ny", "nz"])
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(points)}\n{fields}end_header\n"
    return header.encode() + np.hstack([points, 2 * points]).astype("<f4").tobytes()


def test_renders_are_the_scored_ones_and_stay_until_their_cell_changes(forge, tmp_path):
    add_tiny_dataset(forge, tmp_path, {"a": ball(), "b": ball()})
    add_shapes(forge, tmp_path, "m", {"a.glb": ball(0.4, (0, 90, 200))})
    add_shapes(forge, tmp_path, "gt", {"a.glb": ball(), "b.glb": ball()}, "--placed-by", "hand")
    forge("fail", "d", "1v", "m", "b", "--reason", "crashed")
    score_all(tmp_path)
    forge("export", "--out", "out", "--meshes", "--renders", "--cpu", code=None)
    out = tmp_path / "out"

    def on_white(method, name, tag):
        pixels = np.asarray(Image.open(out / f"d/1v/{method}/renders/{name}/{tag}.png")) / 255
        return pixels[..., :3] * pixels[..., 3:] + 1 - pixels[..., 3:]

    with forgebench.open_registry("forge.db") as results:
        views = results.views("d", "1v", "m")
    assert len(views) == 4
    for view in views:
        error = on_white("m", view["object"], view["view"]) - on_white("gt", view["object"], view["view"])
        assert -10 * np.log10(np.mean(error**2)) == pytest.approx(view["psnr"], abs=0.02)
    assert (out / "d/1v/m/meshes/a.glb").read_bytes() == (tmp_path / "m/a.glb").read_bytes()

    everything = verified(out)
    forge("export", "--out", "out", code=None)
    assert verified(out) == files_in(out) == everything
    add_shapes(forge, tmp_path, "m", {"a.glb": ball(0.3)})
    assert "note: deleted" in forge("export", "--out", "out", code=1).err
    assert verified(out) == files_in(out)
    assert sorted(path.name for path in (out / "d/1v/m").iterdir()) == ["results.csv", "results.json", "summary.json"]
