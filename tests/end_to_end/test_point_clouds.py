"""Point clouds and OFF files as prediction and GT, from files to tables. Expected values come from SciPy."""

import json

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from forgebench import Scorer
from forgebench.errors import InputError
from forgebench.formats.dataset.predictions import match_predictions
from forgebench.formats.mesh.kinds import kind_of

NAMES = ("a", "b", "c")


def lopsided():
    """Three boxes, which no turn or mirror lays on themselves."""
    boxes = [((1, 0.3, 0.2), (0, 0, 0)), ((0.2, 0.4, 0.2), (0.4, 0.35, 0)), ((0.2, 0.2, 0.3), (-0.3, 0, 0.25))]
    return trimesh.util.concatenate([trimesh.creation.box(size).apply_translation(at) for size, at in boxes])


def sampled(count, seed=0, noise=0.0):
    points, faces = trimesh.sample.sample_surface(mesh := lopsided(), count, seed=seed)
    return points + np.random.default_rng(seed).normal(0, noise, points.shape), mesh.face_normals[faces]


def save(path, points, normals=None):
    table = np.asarray(points if normals is None else np.hstack([points, normals]))
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, table)
    elif path.suffix == ".xyz":
        np.savetxt(path, table)
    else:
        columns = [f"property double {name}" for name in ("x", "y", "z", "nx", "ny", "nz")[: table.shape[1]]]
        header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(table)}", *columns, "end_header\n"]
        path.write_bytes("\n".join(header).encode() + table.astype("<f8").tobytes())
    return path


def distances(prediction, gt):
    """Measure both ways, in units of the GT's longest side."""
    size = np.ptp(gt, axis=0).max()
    return KDTree(gt).query(prediction)[0] / size, KDTree(prediction).query(gt)[0] / size


def chamfer(prediction, gt):
    return sum(side.mean() for side in distances(prediction, gt)) / 2


@pytest.fixture(scope="module")
def scorer():
    return Scorer(["samples=4000"], cpu=True, preload=False)


@pytest.mark.parametrize("suffix", [".ply", ".npy", ".xyz"])
def test_two_clouds_score_as_scipy_does_wherever_they_lie(scorer, tmp_path, suffix):
    prediction, gt = (443 * sampled(count, count, 0.004)[0] + 4e6 for count in (1500, 3900))
    result = scorer.score(save(tmp_path / f"p{suffix}", prediction), save(tmp_path / f"g{suffix}", gt))
    precision, recall = ((side < 0.02).mean() for side in distances(prediction, gt))
    assert result.geometry["cd_l1"] == pytest.approx(chamfer(prediction, gt), rel=1e-4)
    assert result.geometry["f02"] == pytest.approx(2 * precision * recall / (precision + recall), abs=1e-3)
    assert set(result.not_applicable) == {"lpips", "ssim", "psnr", "clip", "normal_consistency", "vol_iou"}
    assert not result.failures and not result.nv
    assert "prediction has 1,500 of the 4,000" in result.flags["sparse_cloud"]


def test_a_dense_sorted_cloud_scores_as_its_mesh_does(tmp_path):
    scorer, mesh = Scorer(["samples=4000"], protocol="convonet", cpu=True), lopsided()
    points, normals = sampled(100_000)
    order = points[:, 0].argsort()
    cloud, expected = save(tmp_path / "dense.npy", points[order], normals[order]), scorer.score(mesh, mesh).geometry
    for result in (scorer.score(cloud, mesh), scorer.score(mesh, cloud), scorer.score(cloud, cloud)):
        assert list(result.not_applicable) == ["iou"] and "sparse_cloud" not in result.flags
        for metric in ("chamfer", "normal_consistency"):
            assert result.geometry[metric] == pytest.approx(expected[metric], rel=0.05)


def test_eschernet_takes_every_point_in_the_cloud_s_own_box():
    prediction, gt = 7 * sampled(900, 1)[0] + 3, sampled(3000, 2)[0]
    boxed = [(each - (each.min(0) + each.max(0)) / 2) / np.ptp(each, axis=0).max() for each in (prediction, gt)]
    result = Scorer(["samples=100"], protocol="eschernet", cpu=True).score(prediction, trimesh.PointCloud(gt))
    assert result.geometry == {"chamfer": pytest.approx(chamfer(*boxed), rel=1e-4)}


def test_syncdreamer_gives_no_number_since_a_cloud_hides_no_points():
    scorer, shapes = Scorer(["metrics=chamfer"], protocol="syncdreamer", cpu=True), (sampled(2000)[0], lopsided())
    for prediction, gt in (shapes, shapes[::-1]):
        with pytest.raises(InputError, match="what cameras see of a surface"):
            scorer.score(prediction, gt)


@pytest.mark.parametrize("gt_is_cloud", [False, True])
def test_fit_places_a_cloud_and_turns_its_normals(tmp_path, gt_is_cloud):
    scorer = Scorer(["samples=4000", "metrics=chamfer,normal_consistency_signed"], cpu=True)
    gt = save(tmp_path / "gt.ply", *sampled(5000, 1)) if gt_is_cloud else lopsided()
    (points, normals), turn = sampled(4000), Rotation.random(random_state=3).as_matrix()
    in_place = scorer.score(save(tmp_path / "in_place.npy", points, normals), gt).geometry
    moved = save(tmp_path / "moved.npy", 30 * points @ turn.T + 5, normals @ turn.T)
    assert scorer.score(moved, gt, "fit").geometry == pytest.approx(in_place, rel=0.05)
    with pytest.raises(InputError, match="point cloud, and --place align is for meshes"):
        scorer.score(moved, gt, "align")


def test_kinds_of_ply_are_told_apart(tmp_path):
    lopsided().export(tmp_path / "mesh.ply")
    splat = ["x", "y", "z", "f_dc_0", "f_dc_1", "f_dc_2", "opacity", *(f"scale_{n}" for n in range(3))]
    columns = "".join(f"property float {name}\n" for name in [*splat, *(f"rot_{n}" for n in range(4))])
    (tmp_path / "splats.ply").write_text(f"ply\nformat ascii 1.0\nelement vertex 1\n{columns}end_header\n{'1 ' * 14}\n")
    save(tmp_path / "points.ply", sampled(9)[0])
    save(tmp_path / "oriented_points.ply", *sampled(9))
    assert all(kind_of(path) == path.stem for path in tmp_path.iterdir())


def test_an_array_beside_a_mesh_is_no_prediction(tmp_path):
    for name in ("a.glb", "a.npy", "b.npy", "c.xyz"):
        (tmp_path / name).touch()
    matched = match_predictions(tmp_path, NAMES)
    assert {name: path.name for name, path in matched.files.items()} == {"a": "a.glb", "c": "c.xyz"}
    assert not matched.duplicates


@pytest.mark.parametrize("gt_suffix", [".off", ".npy"])
def test_cells_of_clouds_and_off_files_are_final(tmp_path, forge, gt_suffix):
    gt, clouds = sampled(2000, 9)[0], [sampled(2000, seed, 0.01)[0] for seed in range(3)]
    for folder in ("gt", "meshes"):
        (tmp_path / folder).mkdir()
    for name, suffix, cloud in zip(NAMES, (".ply", ".npy", ".xyz"), clouds, strict=True):
        save(tmp_path / "clouds" / f"{name}{suffix}", cloud)
        lopsided().subdivide().export(f"meshes/{name}.off")
        lopsided().export(f"gt/{name}.off") if gt_suffix == ".off" else save(tmp_path / "gt" / f"{name}.npy", gt)
    forge("add", "dataset", "d", "--gt", "gt", "--set", "samples=2000", "--set", "metrics=cd_l1,vol_iou,closedness")
    for method in ("clouds", "meshes"):
        forge("add", "meshes", "d", "1v", method, method, "--place", "none")
    forge("claim", "--cpu")
    assert "no faults" in forge("check", "d", "--cpu").out
    columns = ("--metrics", "cd_l1,vol_iou,closedness")
    rows = {row["method"]: row for row in json.loads(forge("table", "d", "1v", *columns, "--json").out)["rows"]}
    of_clouds, of_meshes = (rows[method]["means"]["geometry"] for method in ("clouds", "meshes"))
    assert of_clouds.get("vol_iou") is None and of_clouds.get("closedness") is None
    assert of_meshes["closedness"] == 1
    assert of_meshes.get("vol_iou") == (pytest.approx(1, abs=1e-3) if gt_suffix == ".off" else None)
    expected = np.mean([chamfer(cloud, gt) for cloud in clouds])
    assert of_clouds["cd_l1"] == pytest.approx(expected, rel=0.05 if gt_suffix == ".off" else 1e-4)
    assert "a point cloud has no surface" in " ".join(forge("table", "d", "1v", *columns).out.split())
    forge("report", "--out", "site", "--cpu")


def test_a_gt_cloud_leaves_a_mesh_its_photos(forge, shared, tmp_path):
    toys = shared / "fixtures" / "toys"
    for folder in (toys / "exp" / "gt").iterdir():
        save(tmp_path / "gt" / f"{folder.name}.npy", trimesh.load(folder / "canon.glb", force="mesh").sample(500))
    overrides = ("--set", "metrics=psnr,cd_l1", "--set", "samples=500")
    forge("add", "dataset", "d", "--exp", toys / "exp", "--gt", "gt", "--protocol", "toys300", *overrides)
    forge("add", "meshes", "d", "1v", "cloud", "--pred-is-gt")
    forge("add", "meshes", "d", "1v", "mesh", toys / "pred" / "close", "--place", "none")
    forge("claim", "--cpu")
    rows = json.loads(forge("table", "d", "1v", "--metrics", "all", "--json").out)["rows"]
    means = next(row["means"] for row in rows if row["method"] == "mesh")
    assert means["iv"]["psnr"] > 20 and means["nv"].get("psnr") is None
    forge("report", "--out", "site", "--cpu")
    assert "no novel view" in forge("audit", "d", "1v", "mesh", "--set", "metrics=psnr", "--cpu", code=2).err
