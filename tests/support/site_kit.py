"""A study with all that can go wrong in one, and reading its site on disk and in a browser."""

from pathlib import Path

import numpy as np

from forgebench.jobs import F_CURVE_THRESHOLDS, Failed, Scores
from forgebench.metrics.sets import pack_features
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.exclusions import exclude_objects
from forgebench.registry.ingest.runs import add_meshes
from forgebench.registry.queue.failures import declare_failures
from tests.support.registry_kit import drain, fake_value, make_dataset, make_meshes

# Each folder's usual error. `close` differs from `ours` by noise alone.
_ERRORS = {"ours0": 0.1, "ours1": 0.1, "close": 0.1, "poor": 0.25, "broken": 0.2, "mixed": 0.2}
_KINDS = ("Power_Drill", "coffee_can", "toy-dinosaur", "Théière")


def object_names(count):
    return [f"{_KINDS[index % len(_KINDS)]}_{index:03d}" for index in range(count)]


def noisy_scores(job):
    """`ours` is far ahead in geometry. All methods have the same F-score curve."""
    name, path = job.object_name, job.prediction.source.path
    folder = "poor" if job.prediction.kind == "empty" else Path(path).parent.name
    if folder == "broken" and name.endswith("001"):
        return Failed(f"{path}: not a mesh, as read on test-host")
    error = _ERRORS.get(folder, 0.15) + 0.2 * fake_value(name) ** 4 + 0.05 * fake_value(name, folder)

    def value(metric, error):
        declared = job.protocol.metric(metric)
        if not declared.is_ranked:
            return float(round(20 * error))
        return 30 - 40 * error if metric == "psnr" else error if declared.lower_is_better else 1 - error

    per_view = [metric for metric in job.protocol.view_metrics if not job.protocol.metric(metric).over_set]
    views = {view.tag: {metric: value(metric, error) for metric in per_view} for view in job.views}
    draws = np.random.default_rng(int(error * 1e9))
    features = {view.tag: pack_features(draws.random(8)) for view in job.views if "fd_dinov2" in job.protocol.metrics}
    shape_error = error - 0.06 * folder.startswith("ours")
    geometry = {metric: value(metric, shape_error) for metric in job.protocol.geometry_metrics}
    curve = tuple(threshold / (threshold + 0.02) for threshold in F_CURVE_THRESHOLDS)
    flags = {"other_frame": "it lies far from the GT"} if folder == "poor" and name.endswith("002") else {}
    return Scores(views, geometry, curve, flags, features=features)


def make_messy_study(root, count=16):
    """Write ./forge.db with the dataset `d`. The predictions lie in a folder whose name would give the authors away."""
    names, runs = object_names(count + 1), root / "Jane Doe's runs"
    with open_registry(root / "forge.db", "create") as registry:
        add_dataset(registry, "d", overrides=["metrics=+fd_dinov2,+pieces"], **make_dataset(root / "data", names))
        for method, folder, own in (
            ("ours:seed=0", "ours0", names),
            ("ours:seed=1", "ours1", names),
            ("close", "close", names),
            ("poor", "poor", names[1:]),
            ("broken", "broken", names[3:] + names[:2]),
            ("mixed", "mixed", names),
        ):
            note = f"from {runs}/ckpt on test-host" if method == "close" else None
            add_meshes(registry, "d", "4v", method, make_meshes(runs / folder, own), "none", note=note)
        declare_failures(registry, "d", "4v", "poor", names[:1], f"out of memory, see {runs}/log.txt")
        exclude_objects(registry, "d", {names[-1]: "its scan is broken"})
        drain(registry, score=noisy_scores)
    make_meshes(runs / "broken", names[3:4], version="another try")
    make_meshes(runs / "mixed", names[:2], version="another try")
    return names[:-1]


def site_text(folder):
    files = [*folder.rglob("*.html"), *folder.rglob("scores.js")]
    return "".join(path.read_text(encoding="utf-8") for path in files)


def column(page, table, number=1):
    return page.locator(f"{table} tbody tr:visible td:nth-child({number})").all_inner_texts()
