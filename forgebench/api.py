"""The public Python API, which docs/reference/python.md describes. `forgebench` offers the same names.

Each name is imported on first use, so that importing the package is instant and only scoring waits for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from forgebench.errors import ForgeError, InputError, WeightsUnavailable, WorkerStopped

if TYPE_CHECKING:
    from forgebench.report.records import IncompleteCell, Results, open_registry
    from forgebench.workers.scheduler import Progress
    from forgebench.workflows.claim import claim
    from forgebench.workflows.eval.run import Evaluation, evaluate
    from forgebench.workflows.score import PairScore, Scorer

__all__ = [
    "Evaluation",
    "ForgeError",
    "IncompleteCell",
    "InputError",
    "PairScore",
    "Progress",
    "Results",
    "Scorer",
    "WeightsUnavailable",
    "WorkerStopped",
    "claim",
    "evaluate",
    "open_registry",
]

_MODULES = {
    "Evaluation": "workflows.eval.run",
    "IncompleteCell": "report.records",
    "PairScore": "workflows.score",
    "Progress": "workers.scheduler",
    "Results": "report.records",
    "Scorer": "workflows.score",
    "claim": "workflows.claim",
    "evaluate": "workflows.eval.run",
    "open_registry": "report.records",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"forgebench.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
