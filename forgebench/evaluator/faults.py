"""Telling an error that the machine may have caused from a mistake in one metric's code."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from forgebench.errors import ForgeError

# torch raises a plain RuntimeError for most faults of a device, and for the host's lack of memory.
_MACHINE = re.compile(r"\b(cuda|cudnn|cublas|cusolver|hip|triton)(\b|_)|out of memory|allocate memory", re.IGNORECASE)


def may_be_the_machine(error: Exception) -> bool:
    """Tell whether an error is about the device, memory, the disk or missing weights. No metric is blamed for it."""
    if isinstance(error, ForgeError | MemoryError | OSError | torch.cuda.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_MACHINE.search(str(error)))


@contextmanager
def machine_faults_only() -> Iterator[None]:
    """Suppress every other error."""
    try:
        yield
    except Exception as error:
        if may_be_the_machine(error):
            raise
