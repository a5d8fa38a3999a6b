"""Sampling, neighbours and voxels, against closed forms and brute force."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from forgebench.evaluator.engines import engine_for
from forgebench.evaluator.geometry.neighbours import nearest, nearest_by_all_pairs
from forgebench.evaluator.geometry.replay import replayed_values
from forgebench.evaluator.geometry.sampling import sample_surface
from forgebench.evaluator.geometry.surface import Surface
from forgebench.evaluator.geometry.surfaces import SurfacePair
from forgebench.evaluator.geometry.volume import touched, volume_iou
from forgebench.evaluator.inputs.device_mesh import stage_mesh
from forgebench.formats.mesh.model import Mesh
from forgebench.jobs import F_CURVE_THRESHOLDS
from forgebench.metrics.catalogue import shipped_metrics
from forgebench.metrics.declaration import Input
from forgebench.metrics.f_score import f_scores
from forgebench.protocols.protocol import Protocol
from tests.support.shapes import DEVICE, from_trimesh, part


def on_device(mesh):
    return stage_mesh(mesh, DEVICE).to(DEVICE)


def metrics(pred, gt):
    engine = engine_for(Protocol(), torch.device(DEVICE))
    surfaces = (Surface.of(on_device(mesh), engine, Protocol()) for mesh in (pred, gt))
    pair = SurfacePair(*surfaces, Protocol(), engine)
    on_surfaces = [metric for metric in shipped_metrics().values() if metric.on is Input.SURFACES]
    curve = f_scores(pair, F_CURVE_THRESHOLDS).tolist()
    return {metric.name: metric.compute(pair).item() for metric in on_surfaces} | {"f_curve": curve}


def test_concentric_spheres_are_their_gap_apart():
    got = metrics(*(from_trimesh(trimesh.creation.icosphere(4, radius)) for radius in (0.28, 0.25)))
    assert got["cd_l1"] == pytest.approx(0.03, rel=0.01)
    assert got["cd_l1_rel"] == pytest.approx(0.06, rel=0.01)
    assert (got["f01"], got["f02"], got["f05"]) == (0, 0, 1)
    assert got["normal_consistency"] > 0.999


def test_half_a_square_has_full_precision_and_half_recall():
    def strip(width):
        return Mesh((part([(0, 0, 0), (width, 0, 0), (width, 1, 0), (0, 1, 0)], [(0, 1, 2), (0, 2, 3)]),))

    got = metrics(strip(0.5), strip(1))
    assert got["f05"] == pytest.approx(2 * 0.55 / 1.55, abs=0.004)
    assert got["cd_l1"] == pytest.approx(0.5 * 0.25 / 2, abs=0.002)


def test_samples_follow_area_and_skip_collapsed_faces():
    vertices = torch.tensor([(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (3, 0, 1), (0, 1, 1), (9, 9, 9.0)])
    faces = torch.tensor([(6, 6, 6), (0, 1, 2), (6, 6, 0), (3, 4, 5), (6, 6, 6)], dtype=torch.int32)
    points, normals = (value.cpu() for value in sample_surface(vertices.to(DEVICE), faces.to(DEVICE), 100_000))
    torch.testing.assert_close(points.mean(0), torch.tensor([0.25 / 3 + 0.75, 1 / 3, 0.75]), atol=0.008, rtol=0)
    assert (normals == torch.tensor([0, 0, 1])).all()


@given(st.integers(0, 10_000), st.integers(1, 400), st.integers(1, 400))
def test_neighbours_are_exact(seed, query_count, target_count):
    rng = np.random.default_rng(seed)
    clouds = [rng.normal(5, 1, (count, 3)).astype(np.float32) for count in (query_count, target_count)]
    expected = cdist(*clouds)
    queries, targets = (torch.from_numpy(cloud).to(DEVICE) for cloud in clouds)
    np.testing.assert_allclose(nearest(queries, targets)[0].cpu(), expected.min(1), rtol=1e-5)
    np.testing.assert_array_equal(nearest_by_all_pairs(queries, targets).cpu(), expected.argmin(1))


@pytest.mark.parametrize(
    ("radius", "shift"),
    [(100, 0), (0.01, 0), (1, 30), (1.3, 0.2), (1e-9, 5)],
    ids=["ball", "speck", "far", "rough", "point"],
)
def test_neighbours_are_exact_however_far_apart_the_clouds_lie(radius, shift):
    rng = np.random.default_rng(0)
    gt, other = (F.normalize(torch.from_numpy(rng.normal(size=(12_000, 3))), dim=1) for _ in range(2))
    gt, other = (gt * torch.tensor([1, 0.7, 0.4])).float(), (other * radius + shift).float()
    for queries, targets in ((gt, other), (other, gt)):
        found = nearest(queries.to(DEVICE), targets.to(DEVICE))[1].cpu()[::40]
        distances = cdist(queries[::40], targets)
        slack = 1e-12 if DEVICE == "cpu" else 1e-6  # The kernel compares float32 distances.
        np.testing.assert_allclose(distances[np.arange(len(found)), found], distances.min(1), rtol=slack)


@pytest.mark.parametrize("overrides", [[], ["threshold_test=up_to", "f_unit=percent", "chamfer_sides=sum"]])
def test_the_function_that_a_gpu_replays_gives_each_metric_s_own_value(overrides):
    protocol = Protocol.named("toys300", [*overrides, "samples=3000"])
    engine = engine_for(protocol, torch.device(DEVICE))
    meshes = (on_device(from_trimesh(trimesh.creation.icosphere(2, radius))) for radius in (1.01, 1))
    pair = SurfacePair(*(Surface.of(mesh, engine, protocol) for mesh in meshes), protocol, engine)
    on_surfaces = [metric for metric in shipped_metrics().values() if metric.on is Input.SURFACES]
    curve, values = replayed_values(pair, on_surfaces)
    assert curve.tolist() == f_scores(pair, F_CURVE_THRESHOLDS).tolist()
    assert {name: value.item() for name, value in values.items()} == {
        metric.name: pytest.approx(metric.compute(pair).item(), rel=1e-12) for metric in on_surfaces
    }


def touches_by_clipping(triangle, cell):
    polygon = list(triangle)
    for axis in range(3):
        for sign, bound in ((1, cell[axis]), (-1, cell[axis] + 1)):
            kept = []
            for a, b in zip(polygon, polygon[1:] + polygon[:1], strict=True):
                here, there = sign * (a[axis] - bound), sign * (b[axis] - bound)
                kept += [a] * int(here >= 0) + ([a + (b - a) * here / (here - there)] if here * there < 0 else [])
            polygon = kept
    return bool(polygon)


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.sampled_from(["any", "level", "upright", "needle"]))
def test_touched_voxels_are_those_that_clip_the_triangle(seed, kind):
    triangle = np.random.default_rng(seed).uniform(2, 8, (3, 3))
    if kind == "needle":
        triangle[2] = triangle[1]
    elif kind != "any":
        triangle[:, 2 if kind == "level" else 0] = 4.3
    expected = {cell for cell in np.ndindex(9, 9, 9) if touches_by_clipping(triangle, cell)}
    assert set(map(tuple, touched(torch.tensor(triangle), torch.tensor([[0, 1, 2]])).nonzero().tolist())) == expected


def test_volume_iou_counts_enclosed_voxels():
    cube = trimesh.creation.box((1, 1, 1))
    slab = trimesh.creation.box((1, 1, 0.5))
    # The cube spans voxels 1 to 126; the slab's faces at 64 ± 31.25 fall in voxels 32 and 95.
    assert volume_iou(on_device(from_trimesh(slab)), on_device(from_trimesh(cube))).item() == 64 / 126


def test_a_stray_vertex_makes_the_grid_coarse_and_nothing_worse():
    ball = trimesh.creation.icosphere(2, 0.5)
    stray = Mesh((*from_trimesh(ball).parts, part([(0, 0, 0), (0, 0.1, 0), (1e6, 0, 0)], [(0, 1, 2)])))
    assert 0 < volume_iou(on_device(stray), on_device(from_trimesh(ball))).item() < 0.05
