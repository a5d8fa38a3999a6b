"""Choosing a device, and moving arrays to it without making the host wait."""

import math
import os
import re
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from forgebench.errors import InputError
from forgebench.evaluator.cards import Card, allowed_gpus, driver_needs_reload, installed_cards

# Pinned memory is never handed back to the system, so giant arrays stay out of it.
_LARGEST_PINNED_BYTES = 32 << 20
# The oldest driver that runs each major version of CUDA.
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}


def pick_device(gpu: int | None = None, cpu: bool = False, say: Callable[[str], None] | None = None) -> str:
    """Choose GPU `gpu`, or the CPU if asked; with neither, the first GPU if there is one. `say` is told which.

    A card that torch cannot use is an error, since the CPU would take about a hundred times as long.
    """
    if cpu and gpu is not None:
        raise InputError("--gpu and --cpu exclude each other; give one of them")
    if not cpu and (fault := gpu_fault(gpu or 0)):
        raise InputError(f"{fault}\nTo use the CPU instead, add --cpu")
    count = torch.cuda.device_count() if not cpu and torch.cuda.is_available() else 0
    if gpu is not None and not 0 <= gpu < count:
        raise InputError(f"there is no GPU {gpu}: torch sees {count}; choose another, or --cpu")
    device = f"cuda:{gpu or 0}" if count else "cpu"
    if say:
        say(f"using {describe_device(device)}")
    return device


def describe_device(device: str) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if is_gpu(device) else "the CPU"


def gpu_fault(gpu: int = 0) -> str | None:
    """Say why torch cannot use a card that is present, with the remedy. Return None if it can, or if there is none."""
    build = f"torch {torch.__version__}"
    with warnings.catch_warnings(action="ignore"):  # torch's own warnings would say the same, without the remedy
        if torch.cuda.is_available():
            if torch.version.hip or not 0 <= gpu < torch.cuda.device_count():
                return None
            capability = torch.cuda.get_device_capability(gpu)
            if _has_code_for(capability, torch.cuda.get_arch_list()):
                return None
            card = replace(_visible_card(gpu) or Card(""), name=torch.cuda.get_device_name(gpu), capability=capability)
            return (
                f"{card} has compute capability {capability[0]}.{capability[1]}, which {build} lacks. {_remedy(card)}"
            )
    if allowed_gpus() == []:
        return None
    if (found := _visible_card(gpu)) is None:
        stale = driver_needs_reload()
        return "the NVIDIA driver was upgraded while it was loaded, so no GPU can be used. Reboot." if stale else None
    if torch.version.cuda is None:
        return f"{found} is present, but {build} was built without CUDA. {_remedy(found)}"
    needed = _OLDEST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)
    cause = f"needs driver {needed} or newer" if _driver_is_older(found, needed) else "cannot start CUDA on it"
    return f"{found} is present, but {build} (CUDA {torch.version.cuda}) {cause}. {_remedy(found)}"


def _has_code_for(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Apply CUDA's rule: machine code (sm_) runs within its major version, and PTX (compute_) on any newer card."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return not architectures


def _visible_card(gpu: int) -> Card | None:
    cards, allowed = installed_cards(), allowed_gpus()
    if allowed is not None:
        if not 0 <= gpu < len(allowed):
            return None
        # A UUID or a container's renumbering hides which card is meant; one machine's cards are usually alike.
        gpu = int(allowed[gpu]) if allowed[gpu].isdigit() and int(allowed[gpu]) < len(cards) else 0
    return cards[gpu] if 0 <= gpu < len(cards) else None


def _driver_is_older(card: Card, version: int) -> bool:
    return bool(card.driver) and int(card.driver.partition(".")[0]) < version


def _remedy(card: Card) -> str:
    capability = card.capability or (8, 0)
    if capability < (5, 0):
        return "No supported torch runs on so old a card."
    if _driver_is_older(card, _OLDEST_DRIVER[11]):
        return f"Upgrade the NVIDIA driver to {_OLDEST_DRIVER[12]} or newer."
    if capability >= (10, 0):  # CUDA 12.6 predates these cards, and is the last build that covers those before Turing
        cuda = "cu128" if _driver_is_older(card, _OLDEST_DRIVER[13]) else "cu130"
    else:
        cuda = "cu118" if _driver_is_older(card, _OLDEST_DRIVER[12]) else "cu126"
    install = f"pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/{cuda}"
    return f"Install a build that fits:\n  {install}"


def is_gpu(device: torch.device | str) -> bool:
    return torch.device(device).type == "cuda"


def wants_plain_torch() -> bool:
    """Say whether the user has turned off the Triton kernels and the CUDA graphs, as for a card that they crash."""
    return os.environ.get("FORGE_PLAIN_TORCH", "0") not in ("", "0")


def staging(shape: tuple[int, ...], dtype: DTypeLike, device: torch.device | str) -> Tensor:
    """An uninitialised host tensor that `device` can copy from in the background. Fill it through `.numpy()`."""
    like = torch.from_numpy(np.empty(0, dtype))
    pinned = is_gpu(device) and math.prod(shape) * like.element_size() <= _LARGEST_PINNED_BYTES
    return torch.empty(shape, dtype=like.dtype, device="cpu", pin_memory=pinned)


def upload(array: NDArray, device: torch.device | str) -> Tensor:
    staged = staging(array.shape, array.dtype, device)
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=True)
