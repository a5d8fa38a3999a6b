"""Keeping float32 whole, whatever a surrounding training loop has chosen for its own speed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """cuDNN's convolutions may stay in TF32, which docs/performance.md allows for."""
    with ExitStack() as stack:
        stack.enter_context(torch.autocast(device.type, enabled=False))
        with suppress(RuntimeError):  # torch refuses to say once a backend's own switch has been used.
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        for switch in _backend_switches():
            if switch.fp32_precision not in ("none", "ieee"):
                stack.callback(_restore, switch, switch.fp32_precision)
                switch.fp32_precision = "ieee"
        yield


def _backend_switches() -> list[Any]:
    """torch has had these since 2.9."""
    backends: Any = torch.backends
    if not hasattr(backends, "fp32_precision"):
        return []
    return [backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv]


def _restore(switch: Any, precision: str) -> None:
    """A switch that only followed its parent must go on following it."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != precision:
        switch.fp32_precision = precision
