"""What a score records about the code and the machine that made it."""

import hashlib
import platform
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from forgebench.evaluator import kernels
from forgebench.evaluator.device import is_gpu
from forgebench.jobs import Provenance
from forgebench.protocols.protocol import Protocol

_SOURCES = (
    "jobs.py",
    "protocols/**/*.py",
    "protocols/**/*.toml",
    "metrics/**/*.py",
    "evaluator/**/*.py",
    "formats/**/*.py",
)
_PACKAGES = ("forgebench", "torch", "torchvision", "numpy", "scipy", "pillow", "lpips", "open_clip_torch", "timm")


def provenance(protocol: Protocol, weights: dict[str, str], device: torch.device) -> Provenance:
    """Describe the evaluator on `device`, which must be the current one. The kernels' self-check runs here."""
    names = [*_PACKAGES, *["triton"] * is_gpu(device)]
    if protocol.engine == "reference":
        names += ["nvdiffrast", "pytorch3d"]
    packages = {"python": platform.python_version()} | {name: _version(name) for name in names}
    hardware = torch.cuda.get_device_name(device) if is_gpu(device) else platform.machine()
    return Provenance(
        source_sha256(), weights, packages, platform.node(), f"{device} ({hardware})", kernels.usable(device)
    )


@cache
def code_version() -> str:
    """Name all the code that a cached value may have passed through."""
    return " ".join([source_sha256(), *map(_version, (*_PACKAGES, "triton", "nvdiffrast"))])


@cache
def source_sha256() -> str:
    """Hash every source file that a number passes through."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _SOURCES for path in package.glob(pattern)):
        digest.update(path.relative_to(package).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()


@cache
def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "unknown"
