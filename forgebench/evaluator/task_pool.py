"""Independent tasks, side by side on a CPU's cores.

torch shares out each operation instead. One view's operations are too small to gain from that, and its threads spin
while they wait for each other, which costs several times the work itself on a busy machine.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from forgebench.evaluator.device import is_gpu

T = TypeVar("T")
# More would wait for the GIL, and each holds a view's tensors. Further cores go to each one's operations.
_MOST_THREADS = 4
_this_thread = threading.local()


class TaskPool:
    """A GPU's pool is the calling thread alone."""

    def __init__(self, device: torch.device) -> None:
        cores = torch.get_num_threads()
        # Only under OpenMP does each thread have its own number of cores.
        self.size = 1 if is_gpu(device) or not torch.backends.openmp.is_available() else min(cores, _MOST_THREADS)
        self._threads = ThreadPoolExecutor(self.size, "forge-pool", _take_cores, (cores // self.size, cores))

    def run(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        """The results, in order. A task alone has every core."""
        if self.size == 1 or len(tasks) < 2:
            return [task() for task in tasks]
        cores = torch.get_num_threads()
        try:
            return list(self._threads.map(lambda task: task(), tasks))
        finally:
            torch.set_num_threads(cores)  # `_take_cores` also sets what the program's future threads start with


def shared_cores() -> int:
    """Count the cores of the calling thread's whole pool, for long work whose threads never spin."""
    return getattr(_this_thread, "pool_cores", None) or torch.get_num_threads()


def _take_cores(count: int, pool_cores: int) -> None:
    _this_thread.pool_cores = pool_cores
    torch.get_num_threads()  # a thread's first call resets it to the program's number
    torch.set_num_threads(count)
    torch.set_grad_enabled(False)
