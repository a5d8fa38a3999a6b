"""Running the function of a user's metric. This is the only place where a user's file is executed."""

import hashlib
import sys
import threading
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from forgebench.errors import InputError
from forgebench.evaluator.appearance.reference import ImagePair
from forgebench.evaluator.device import upload
from forgebench.evaluator.geometry.surface import NoNormals, Surface
from forgebench.evaluator.geometry.surfaces import SurfacePair
from forgebench.metrics.user import UserMetric

# Views are scored in several threads, and a user's function need not be written for that.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, eq=False)
class SurfacePoints:
    points: Tensor  # (N, 3)
    normals: Tensor | None  # (N, 3), of unit length; None for a point cloud that has none

    @staticmethod
    def of(surface: Surface) -> "SurfacePoints":
        try:
            return SurfacePoints(surface.points.clone(), surface.normals.clone())
        except NoNormals:
            return SurfacePoints(surface.points.clone(), None)


def apply(metric: UserMetric, pair: ImagePair | SurfacePair) -> Tensor:
    """Call the function on each view, or on the two surfaces. It gets copies, since metrics share the originals."""
    if isinstance(pair, SurfacePair):
        surfaces = [SurfacePoints.of(each) for each in (pair.prediction, pair.gt)]
        return _call(metric, surfaces, pair.gt.points.device)
    images, layout = (pair.prediction, pair.reference), torch.contiguous_format
    views = ([tile.of(image).clone(memory_format=layout) for image in images] for tile in pair.tiles)
    return torch.stack([_call(metric, view, pair.prediction.device) for view in views])


def _call(metric: UserMetric, arguments: list[Tensor] | list[SurfacePoints], device: torch.device) -> Tensor:
    if metric.path is None:
        raise InputError(f"this registry has the values of {metric.name} but not its file; name it in a study file")
    try:
        # What the function prints must not land among results.
        with _ONE_AT_A_TIME, redirect_stdout(sys.stderr):
            value = getattr(_module(metric.path, metric.sha256), metric.function)(*arguments)
    except torch.cuda.OutOfMemoryError:
        raise  # the evaluator tries again with less on the device
    except (Exception, SystemExit) as error:
        raise InputError(f"{metric.name} ({metric.path}) raised {type(error).__name__}: {error}") from None
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if isinstance(value, Tensor) and value.numel() == 1 and not value.is_complex():
        return value.detach().reshape(()).to(device, torch.float64, copy=True)
    if isinstance(value, Real):
        return upload(np.array([float(value)]), device)[0]
    shape = f" of shape {tuple(value.shape)}" if isinstance(value, Tensor | np.ndarray) else ""
    raise InputError(f"{metric.name} ({metric.path}) must return one number, not a {type(value).__name__}{shape}")


@cache
def _module(path: str, sha256: str) -> ModuleType:
    """Run the very bytes that were hashed, so that a value is never stored under another version's key."""
    source = Path(path).read_bytes()
    if hashlib.sha256(source).hexdigest() != sha256:
        raise ImportError("the file was edited after this run began; claim again")
    module = ModuleType(f"forgebench_user_{sha256[:12]}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses and pickle look a module up by its name
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module
