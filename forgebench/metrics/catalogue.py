"""Finding the shipped metrics by name."""

import pkgutil
from collections.abc import Iterable
from functools import cache
from importlib import import_module

from forgebench import metrics
from forgebench.errors import InputError
from forgebench.metrics.declaration import Metric

# What a protocol scores unless it says otherwise, in the order of FORGE3D's files.
STANDARD = (
    "lpips", "ssim", "psnr", "clip", "coverage",
    "cd_l1", "f01", "f02", "f05", "normal_consistency", "vol_iou", "cd_l1_rel", "f01_rel",
)  # fmt: skip


@cache
def shipped_metrics() -> dict[str, Metric]:
    modules = [import_module(f"{metrics.__name__}.{found.name}") for found in pkgutil.iter_modules(metrics.__path__)]
    declared = {metric.name: metric for module in modules for metric in getattr(module, "METRICS", ())}
    return {name: declared[name] for name in in_order(declared)}


def find_metric(name: str) -> Metric:
    if name not in shipped_metrics():
        raise InputError(f"no metric {name!r}; choose from {', '.join(shipped_metrics())}")
    return shipped_metrics()[name]


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sort names, so that two lists of the same metrics are equal."""
    given = set(names)
    return (*(name for name in STANDARD if name in given), *sorted(given.difference(STANDARD)))
