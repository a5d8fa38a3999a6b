"""Write 0001-variants.db, and beside it what forgebench 0.1 prints of it.

Run it with a checkout of 0.1 on PYTHONPATH, from outside this one: `python write_variants.py OUT`.
"""

import json
import shutil
import socket
import sqlite3
import sys
from dataclasses import replace
from pathlib import Path

from forgebench.registry.cells import cell_state
from forgebench.registry.database import open_registry
from forgebench.registry.datasets import add_dataset
from forgebench.registry.history import object_record
from forgebench.registry.results import f_curves
from forgebench.registry.runs import add_meshes

import forgebench
from forgebench.jobs import Failed, PlaceJob, Scores
from forgebench.registry.queue import rescore
from tests import registry_kit as kit

ROOT, OBJECTS = Path("/tmp/study"), ("cup", "mug")
VARIANTS = (["metrics=psnr,geometry"], ["lpips_net=vgg"], ["min_vis=0"])


def outcome(job):
    """As a real evaluator would, give each metric the same value under every variant that does not change it."""
    if isinstance(job, PlaceJob):
        return replace(kit.fake_outcome(job), fit={"extent": 0.8 if job.object_name == "mug" else 1.0})
    if "broken" in job.prediction.source.path and job.object_name == "mug" and "clip" in job.protocol.metrics:
        return Failed("out of memory")
    inputs = (job.prediction.source.sha256, job.prediction.images, job.prediction.transform)

    def value(metric, tag=None):
        return kit.fake_value(*inputs, metric, tag, metric == "lpips" and job.protocol.lpips_net)

    views = {
        view.tag: {
            name: value(name, view.tag) for name in job.protocol.view_metrics if view.photo or name != "coverage"
        }
        for view in job.views
    }
    flags = {"no_colour": "drawn grey"} if job.object_name == "cup" else {}
    if not job.geometry:
        return Scores(views, flags=flags)
    geometry = {name: value(name) for name in job.protocol.geometry_metrics}
    return Scores(views, geometry, tuple(value("curve", index) for index in range(11)), flags)


def on_another_device(job):
    scores = outcome(job)
    for values in getattr(scores, "views", {}).values():
        values["psnr"] += 1e-6
    return scores


def write(registry):
    add_dataset(registry, "fb", **kit.make_dataset(ROOT / "fb", OBJECTS))
    for method in ("plain", "broken", "rescored"):
        add_meshes(registry, "fb", "1v", method, kit.make_meshes(ROOT / method, OBJECTS))
    add_meshes(registry, "fb", "1v", "aligned", kit.make_meshes(ROOT / "aligned", OBJECTS), "align")
    kit.drain(registry, VARIANTS[0], on_another_device)
    for settings in ((), *VARIANTS[1:]):
        kit.drain(registry, settings, outcome)
    kit.make_meshes(ROOT / "plain", ["mug"], "newer")
    rescore(registry, "fb", "1v", "plain", ["cup"])
    add_dataset(registry, "toys", **kit.make_dataset(ROOT / "toys", ["cup"], "toys300"), settings=["convention=inria"])
    add_meshes(registry, "toys", "1v", "plain", kit.make_meshes(ROOT / "toy", ["cup"]))
    scene = kit.make_scene(ROOT / "chair")
    for name, metrics in (("chair", "-clip"), ("seat", "-clip,-coverage,-cd_l1,-f01,-f02,-f05")):
        add_dataset(registry, name, scene, protocol="nerf", settings=[f"metrics={metrics}"])
        add_meshes(registry, name, "test", "renders", scene / "test")
    for settings in VARIANTS[1:2]:
        kit.drain(registry, settings, outcome)
    kit.drain(registry, score=outcome)
    rescore(registry, "fb", "1v", "rescored", ["mug"])
    add_meshes(registry, "fb", "1v", "running", kit.make_meshes(ROOT / "running", ["cup"]))
    (claim,) = kit.start_worker(registry).exchange(limit=1)
    assert claim.cell.method == "running"


def printed(path):
    cells = []
    with forgebench.open_registry(path) as results, open_registry(path) as registry:
        asked = [(row["dataset"], row["setting"], row["method"], []) for row in results.status()]
        for *names, settings in asked + [("fb", "1v", "aligned", settings) for settings in VARIANTS[1:]]:
            state = cell_state(registry, *names, settings)
            summary = results.cell(*names, partial=True, settings=settings)
            attempts = {name: object_record(registry, state, name)["attempts"] for name in state.objects}
            history = {
                name: [[each["outcome"], each["protocol"]] for each in found] for name, found in attempts.items()
            }
            objects = results.objects(*names, partial=True, settings=settings)
            facts = {"summary": summary, "objects": objects, "history": history, "f_curves": f_curves(registry, state)}
            cells.append({"names": names, "settings": settings} | facts)
    return cells


if __name__ == "__main__":
    out, socket.gethostname = Path(sys.argv[1]), lambda: "node1"
    ROOT.mkdir()
    with open_registry(ROOT / "forge.db", "create") as opened:
        write(opened)
    with sqlite3.connect(ROOT / "forge.db") as db:
        db.execute("UPDATE worker SET lease_ends = 0")
        db.commit()
        db.execute("PRAGMA page_size = 1024")
        db.execute("VACUUM")
    shutil.copy(ROOT / "forge.db", out / "0001-variants.db")
    shutil.rmtree(ROOT)
    (out / "0001-variants.json").write_text(
        "[\n" + ",\n".join(map(json.dumps, printed(out / "0001-variants.db"))) + "\n]\n"
    )
