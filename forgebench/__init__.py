"""A registry and evaluator for image-to-3D generators. docs/python.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING

from forgebench.errors import ForgeError, InputError, WeightsUnavailable

if TYPE_CHECKING:
    from forgebench.report.records import IncompleteCell, Results, open_registry
    from forgebench.workflows.score import PairScore, Scorer

__all__ = [
    "ForgeError",
    "IncompleteCell",
    "InputError",
    "PairScore",
    "Results",
    "Scorer",
    "WeightsUnavailable",
    "open_registry",
]

# Loaded on first use, so that importing the package is instant and only scoring waits for torch.
_MODULES = {
    "IncompleteCell": "report.records",
    "Results": "report.records",
    "open_registry": "report.records",
    "PairScore": "workflows.score",
    "Scorer": "workflows.score",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
