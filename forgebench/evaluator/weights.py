"""Finding the networks' weights, and checking that they are the pinned ones."""

import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from forgebench.errors import WeightsUnavailable
from forgebench.evaluator.hubs import HubFile

PINNED = {
    "alexnet": "44534cd66e37ce9a6258bb5e845ef8cd47c33aa68024441c7e616d63c0c1c41a",
    "vgg16": "02ea23240491c2589ec6c79346a0cd2cde49db15b57118399c02f252fb928f83",
    "lpips-alex": "fe47fe248a4e995d0b0dd65b7ab587c70728e6784637e8556ec00bf4e24d91f9",
    "lpips-vgg": "59a9a46c1eb2f7f4dd2fa0c92177860fd185b52133c424d35b7f8561b51938db",
    "clip-openai": "44253616abdce1e5fcf66cd6ef8ce45378876fbdf6ecd9db60f57be355af7173",
    "dinov2-small": "3a697b872089933d345fd71087af86e85ff31886cf1e2654763dc1884ef2af27",
    "dinov2-base": "56ea4798c15f10259a6cde315259386329478d41f05908472be56e608cfe7daf",
    "dinov2-large": "ea7bdd68230559e97a6ba37e1b53944cb649649b2d8492cfa664a8794269aafc",
}


def digest(tensors: Mapping[str, Tensor]) -> str:
    """Hash the names and float32 values, so that the digest does not depend on the file format."""
    total = hashlib.sha256()
    for name in sorted(tensors):
        total.update(name.encode())
        total.update(tensors[name].detach().float().contiguous().numpy().data)
    return total.hexdigest()


def check(metric: str, name: str, tensors: Mapping[str, Tensor], origin: object) -> str:
    """Return the digest of `tensors`, which must be the pinned one where `name` has a pin."""
    found = digest(tensors)
    if found != PINNED.get(name, found):
        raise WeightsUnavailable(metric, f"{origin} does not hold the {name} weights (digest {found[:12]}); replace it")
    return found


def locate(name: str, hub: HubFile) -> Path | None:
    """Find the file without using the network: `$FORGE_WEIGHTS/<name>.safetensors`, or else the hub's cached copy."""
    if (folder := os.environ.get("FORGE_WEIGHTS")) and (path := Path(folder, f"{name}.safetensors")).exists():
        return path
    return hub.cached()


def load(metric: str, name: str, prefix: str, hub: HubFile, also: Sequence[str] = ()) -> tuple[dict[str, Tensor], str]:
    """Return the tensors under `prefix` and their digest. Download them only if they are not on this machine.

    `also` names the other metrics that need them.
    """
    path = locate(name, hub)
    try:
        with redirect_stdout(sys.stderr):  # the hubs may report to stdout, which holds results
            path = path or hub.download()
        everything = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        tensors = {key: value for key, value in everything.items() if key.startswith(prefix)}
    except Exception as error:  # each hub and file format raises its own kinds
        failure = f"cannot read {path}" if path else "the download failed"
        raise WeightsUnavailable(
            metric,
            f"{failure} ({error}); put {name}.safetensors in the folder that FORGE_WEIGHTS names, "
            f"or leave the metric out: --set metrics={','.join('-' + each for each in (metric, *also))}",
        ) from error
    try:
        return tensors, check(metric, name, tensors, path)
    except WeightsUnavailable:
        if not hub.vouches_for(path):
            raise
        return tensors, digest(tensors)
