"""A registry whose scores follow a formula, so that tests can work out what every report must say."""

import math
from pathlib import Path

from forgebench.jobs import F_CURVE_THRESHOLDS, Scores
from forgebench.registry.db.connection import open_registry
from forgebench.registry.ingest.datasets import add_dataset
from forgebench.registry.ingest.runs import add_meshes
from tests.support.registry_kit import NAMES, drain, make_dataset, make_meshes

# Each method's error on the first object. `twin` prints the same as `good`, and every number of `half` holds 77.
ERRORS = {"good": 0.1, "twin": 0.100001, "fair": 0.2, "poor": 0.3, "half": 0.0077, "gt": 0.0}


def scores(job, names):
    """The error grows by 0.03 with each object, and by 0.02 in a novel view."""
    folder = Path(job.prediction.source.path).parent
    method = folder.name if folder.name in ERRORS else "gt"
    error = ERRORS[method] + 0.03 * names.index(job.object_name) + 0.05 * (not job.protocol.antialias)
    views = {}
    for view in job.views:
        lpips = error + 0.02 * view.tag.startswith("cam")
        psnr = math.inf if method == "gt" else 30 - 100 * lpips + 0.54 * (method == "half")
        values = {"lpips": lpips, "ssim": 1 - lpips, "psnr": psnr, "clip": 0.5, "coverage": 1.0}
        views[view.tag] = {metric: values[metric] for metric in job.protocol.view_metrics}
    if not job.geometry:
        return Scores(views)
    geometry = {metric: error if "cd" in metric else 1 - error for metric in job.protocol.geometry_metrics}
    return Scores(views, geometry, tuple(min(1.0, threshold / (error + 0.01)) for threshold in F_CURVE_THRESHOLDS))


def make_study(root, methods, names=NAMES, labels=None):
    """./forge.db under `root`, with the dataset `d`. The method `half` lacks the last object."""
    with open_registry(root / "forge.db", "create") as registry:
        add_dataset(registry, "d", **make_dataset(root / "data", names))
        for method in methods:
            folder = None if method == "gt" else make_meshes(root / method, names[:-1] if method == "half" else names)
            add_meshes(registry, "d", "4v", method, folder, label=(labels or {}).get(method))
    score_study(root, names)


def score_study(root, names=NAMES, overrides=()):
    with open_registry(root / "forge.db", "write") as registry:
        drain(registry, overrides, lambda job: scores(job, list(names)))
