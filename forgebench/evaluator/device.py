"""Choosing a device, and moving arrays to it without making the host wait."""

import math

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from forgebench.errors import InputError

# Pinned memory is never handed back to the system, so giant arrays stay out of it.
_LARGEST_PINNED_BYTES = 32 << 20


def pick_device(gpu: int | None = None, cpu: bool = False) -> str:
    """GPU `gpu`, or the CPU if asked; with neither, the first GPU if there is one."""
    if cpu and gpu is not None:
        raise InputError("--gpu and --cpu exclude each other; give one of them")
    if cpu or (gpu is None and not torch.cuda.is_available()):
        return "cpu"
    if not 0 <= (gpu or 0) < torch.cuda.device_count():
        raise InputError(f"there is no GPU {gpu}: torch sees {torch.cuda.device_count()}; choose another, or --cpu")
    return f"cuda:{gpu or 0}"


def is_gpu(device: torch.device | str) -> bool:
    return torch.device(device).type == "cuda"


def staging(shape: tuple[int, ...], dtype: DTypeLike, device: torch.device | str) -> Tensor:
    """An uninitialised host tensor that `device` can copy from in the background. Fill it through `.numpy()`."""
    like = torch.from_numpy(np.empty(0, dtype))
    pinned = is_gpu(device) and math.prod(shape) * like.element_size() <= _LARGEST_PINNED_BYTES
    return torch.empty(shape, dtype=like.dtype, device="cpu", pin_memory=pinned)


def upload(array: NDArray, device: torch.device | str) -> Tensor:
    staged = staging(array.shape, array.dtype, device)
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=True)
