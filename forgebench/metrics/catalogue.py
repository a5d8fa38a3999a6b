"""Finding the shipped metrics by name."""

import pkgutil
import re
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from functools import cache
from importlib import import_module
from types import ModuleType

from forgebench import metrics
from forgebench.errors import InputError
from forgebench.metrics.declaration import Family, Metric
from forgebench.metrics.f_score import FORGE3D_NAMES

# What a protocol scores unless it says otherwise, in the order of FORGE3D's files.
STANDARD = (
    "lpips", "ssim", "psnr", "clip", "coverage",
    "cd_l1", "f01", "f02", "f05", "normal_consistency", "vol_iou", "cd_l1_rel", "f01_rel",
)  # fmt: skip
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.ASCII)
_SMALLEST, _LARGEST = 1e-9, 1e9


@cache
def shipped_metrics() -> dict[str, Metric]:
    declared = {metric.name: metric for module in _modules() for metric in getattr(module, "METRICS", ())}
    return {name: declared[name] for name in in_order(declared)}


@cache
def families() -> dict[str, Family]:
    return {family.name: family for module in _modules() for family in getattr(module, "FAMILIES", ())}


@cache
def find_metric(name: str) -> Metric:
    """Find a metric by any spelling. Use its `name` from then on: `f@0.10` is `f@0.1`, and `f@0.01` is `f01`."""
    if name in shipped_metrics():
        return shipped_metrics()[name]
    stem, at, number = name.partition("@")
    if not at or stem not in families():
        patterns = [f"{family.name}@{family.parameter.upper()}" for family in families().values()]
        raise InputError(f"no metric {name!r}; choose from {', '.join([*shipped_metrics(), *patterns])}")
    family = families()[stem]
    if not (_NUMBER.fullmatch(number) and _SMALLEST <= float(number) <= _LARGEST):
        raise InputError(f"no metric {name!r}; give a {family.parameter} from 1e-9 to 1e9, as in {stem}@0.1")
    return family.declare(f"{Decimal(repr(float(number))).normalize():f}")


@cache
def as_reported(name: str, forge3d_names: bool, in_percent: bool = False) -> Metric:
    """Find a metric as a protocol reports it. Without FORGE3D's names, `f01` is `f@0.01`."""
    metric = find_metric(name)
    if not forge3d_names and metric.name in FORGE3D_NAMES.values():
        metric = replace(metric, name=metric.heading.lower(), aliases=(metric.name, *metric.aliases))
    return replace(metric, high=100, digits=2) if in_percent and "f_unit" in metric.options else metric


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sort names, so that two lists of the same metrics are equal."""
    given = set(names)
    return (*(name for name in STANDARD if name in given), *sorted(given.difference(STANDARD), key=_by_parameter))


def _by_parameter(name: str) -> tuple[str, float, str]:
    stem, _, number = name.partition("@")
    return stem, float(number) if _NUMBER.fullmatch(number) else 0, number


def _modules() -> list[ModuleType]:
    return [import_module(f"{metrics.__name__}.{found.name}") for found in pkgutil.iter_modules(metrics.__path__)]
