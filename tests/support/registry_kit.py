"""Tiny datasets and a fake scorer, for tests of the registry and of what builds on it. Nothing here needs torch."""

import hashlib
import json
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from forgebench.jobs import F_CURVE_THRESHOLDS, Placed, PlaceJob, Provenance, Scores
from forgebench.metrics.catalogue import as_reported
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.queue.commands import queue_work
from forgebench.registry.queue.leases import LeaseHolder
from forgebench.registry.state.cells import cell_state

PROVENANCE = Provenance("e" * 64, {"alexnet": "a" * 64}, {"torch": "0.0"}, "test-host", "cpu")
NAMES = ("cup_1", "cup_1_b", "mug")
INPUT_TAGS, SAVED_TAGS = ("front", "side", "back", "oside"), ("top", "top2", "bottom", "bottom2")
HELDOUT = {"cam00": 0.9, "cam01": 0.1, "cam02": 0.5}  # visibility by tag


def write_photo(path, shade=0, mask_rows=24, mode="RGBA"):
    """24 × 24, with 24 mask pixels in each of `mask_rows` rows."""
    pixels = np.full((24, 24, 4), shade, np.uint8)
    pixels[..., 3] = 0
    pixels[:mask_rows, :, 3] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).convert(mode).save(path)


def write_camera(path, distance=3.0):
    c2w = np.eye(4)
    c2w[2, 3] = -distance
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, fx=30.0, fy=30.0, cx=12.0, cy=12.0, c2w_cv=c2w, bbox=[0, 24, 0, 24], res=24)


def make_dataset(root, names=NAMES, protocol="fb150"):
    """Write a dataset under `root`, and return `add_dataset`'s keyword arguments. The GT files are not real meshes."""
    exp, root = Path(root) / "exp", Path(root)
    folders = dict.fromkeys(INPUT_TAGS + (SAVED_TAGS if protocol == "omni300" else ()), exp)
    folders |= dict.fromkeys(HELDOUT if protocol == "fb150" else (), root / "heldout")
    for name in names:
        (exp / "gt" / name).mkdir(parents=True, exist_ok=True)
        (exp / "gt" / name / "canon.glb").write_text(f"gt of {name}")
        for shade, (tag, folder) in enumerate(folders.items()):
            write_photo(folder / "inputs" / f"{name}_{tag}.png", shade)
            write_camera(folder / "renders" / f"{name}_{tag}.npz")
    if protocol != "fb150":
        return {"exp": exp, "protocol": protocol}
    index = {name: [{"tag": tag, "vis": vis} for tag, vis in HELDOUT.items()] for name in names}
    (root / "index.json").write_text(json.dumps(index))
    return {"exp": exp, "protocol": protocol, "heldout_root": root / "heldout", "heldout_index": root / "index.json"}


def make_scene(folder, splits=("val", "test"), frames=3):
    """A NeRF-Synthetic scene."""
    for shade, split in enumerate(splits):
        for index in range(frames):
            write_photo(folder / split / f"r_{index}.png", 10 * shade + index)
        listed = [
            {"file_path": f"./{split}/r_{index}", "transform_matrix": np.eye(4).tolist()} for index in range(frames)
        ]
        (folder / f"transforms_{split}.json").write_text(json.dumps({"camera_angle_x": 0.7, "frames": listed}))
    return folder


def make_meshes(folder, names=NAMES, version=None):
    """Files that are not real meshes. Their bytes depend on `version`, which defaults to the folder's name."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / f"{name}.glb").write_text(f"{name} by {version or folder.name}")
    return folder


def fake_value(*inputs):
    """From 0 to 1, and different whenever an input is."""
    return int(hashlib.sha256(repr(inputs).encode()).hexdigest()[:8], 16) / 2**32


@cache
def _options(protocol, metric):
    return protocol.value_options(metric)


def fake_outcome(job):
    """Every value depends on all that a real one would."""
    if isinstance(job, PlaceJob):
        transform = np.eye(4)
        transform[0, 3] = fake_value(job.mesh.sha256, job.gt.sha256, job.placement, job.protocol.align_tiebreak)
        return Placed(tuple(map(tuple, transform.tolist())), {"voxel_f1": 0.9})
    prediction, protocol = job.prediction, job.protocol
    shared = (prediction.source.sha256, prediction.transform, job.gt and job.gt.sha256)
    views, of_metric = {}, {name: fake_value(*shared, name, _options(protocol, name)) for name in protocol.metrics}
    for view in job.views:
        # A hash for each view and metric would make this slower than the registry that it is used to time.
        of_view = fake_value(*shared, view.tag, view.camera, view.photo and view.photo.sha256)
        metrics = [metric for metric in protocol.view_metrics if view.photo or metric != "coverage"]
        seeds = {metric: (of_view + of_metric[metric]) % 1 for metric in metrics}
        views[view.tag] = {metric: 15 + 10 * seed if metric == "psnr" else seed for metric, seed in seeds.items()}
    if not job.geometry:
        return Scores(views)
    geometry = {metric: of_metric[metric] for metric in protocol.geometry_metrics}
    return Scores(views, geometry, tuple(min(1.0, 10 * threshold) for threshold in F_CURVE_THRESHOLDS))


def set_revisions(monkeypatch, **revisions):
    """Give the named metrics these revisions, and every other one its first."""
    monkeypatch.setattr(
        "forgebench.protocols.protocol.as_reported",
        lambda name, *spelling: replace(as_reported(name, *spelling), revision=revisions.get(name, 1)),
    )


def start_worker(registry, overrides=(), **options):
    """A worker that accepts all that is due. Outside a `with` block it has no heartbeat."""
    worker = LeaseHolder(registry, **options)
    for protocol in queue_work(registry, overrides):
        worker.accept(protocol, PROVENANCE)
    return worker


def drain(registry, overrides=(), score=fake_outcome, batch=8):
    """Do all the work that is due, as `forge claim` would. Returns the claims."""
    done, claims = [], []
    with start_worker(registry, overrides) as worker:
        while claims := worker.exchange([(claim, score(claim.job)) for claim in claims], batch):
            done += claims
    return done


@contextmanager
def fresh_registry(path):
    """Copied from one made earlier, which saves running Alembic for each test."""
    Path(path).write_bytes(_empty_registry())
    with open_registry(path, "write") as registry:
        yield registry


@cache
def _empty_registry():
    with tempfile.TemporaryDirectory() as folder:
        open_registry(Path(folder) / "empty.db", "create").close()
        return (Path(folder) / "empty.db").read_bytes()


@pytest.fixture(name="registry")
def registry_fixture(tmp_path):
    """`forge.db`, with dataset `fb` and the unscored cell `fb 4v a`, all under `tmp_path`."""
    with fresh_registry(tmp_path / "forge.db") as opened:
        add_dataset(opened, "fb", **make_dataset(tmp_path))
        add_meshes(opened, "fb", "4v", "a", make_meshes(tmp_path / "a"))
        yield opened


def state_of(registry, method="a", overrides=(), setting="4v"):
    return cell_state(registry, "fb", setting, method, overrides)


def query(registry, sql):
    with registry.reading() as db:
        return db.execute(sql).fetchall()
