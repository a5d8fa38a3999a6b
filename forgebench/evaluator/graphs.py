"""Replaying a function's thousands of small GPU operations as one CUDA graph, which the host launches once."""

import logging
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor

from forgebench.evaluator.device import is_gpu, wants_plain_torch

Tensors: TypeAlias = tuple[Tensor, ...]
Replay: TypeAlias = Callable[[], Tensors]

_MOST_GRAPHS = 24
_allowed = False


def allow_graphs(allowed: bool = True) -> None:
    """Let this process use graphs. Only one of its threads may compute on a GPU.

    During a capture, another thread's random numbers and waits would raise errors. So a user's program gets no graphs.
    """
    global _allowed
    _allowed = allowed and not wants_plain_torch()


class GraphMemory:
    """Memory that graphs share, which is safe since they run in turn and their results are copied out."""

    @cached_property
    def pool(self) -> Any:
        return torch.cuda.graph_pool_handle()

    @cached_property
    def stream(self) -> torch.cuda.Stream:
        """torch reuses a block only on the stream that first took it, so every capture must be on this one."""
        return torch.cuda.Stream()


class Recordings:
    """Graphs that end together."""

    def __init__(self) -> None:
        self.graphs: dict[Hashable, _Graph] = {}
        self.memory = GraphMemory()


def replayed(function: Callable[..., Tensors], *inputs: Tensor | None, kept_in: Recordings | None = None) -> Tensors:
    """Call `function`, which must make tensors of fixed shapes from `inputs` alone, and never wait for the device.

    On a GPU, after `allow_graphs`, a graph is recorded for each set of input shapes. It is used only once it has given
    the plain call's results on other values than it was recorded with. It lasts as long as `kept_in`, or the process.
    """
    given = [each for each in inputs if each is not None]
    if not is_gpu(device := given[0].device) or not _allowed:
        return function(*inputs)
    recordings = kept_in or _lasting(device)
    graphs = recordings.graphs
    key = (function, *(None if each is None else (each.shape, each.dtype) for each in inputs))
    if (graph := graphs.get(key)) is not None:
        return graph.run(inputs) if graph.is_checked else graph.check(inputs, recordings)
    results = function(*inputs)
    if len(graphs) < _MOST_GRAPHS:
        graphs[key] = _Graph(function, inputs)
    return results


@cache
def _lasting(device: torch.device) -> Recordings:
    return Recordings()


class _Graph:
    """Is recorded at the second call with its shapes, on the first call's inputs, and checked on the second's."""

    def __init__(self, function: Callable[..., Tensors], inputs: tuple[Tensor | None, ...]) -> None:
        self._function = function
        self._inputs = [None if each is None else each.clone(memory_format=torch.contiguous_format) for each in inputs]
        self._replay: Replay | None = None
        self.is_checked = False

    def run(self, inputs: tuple[Tensor | None, ...]) -> Tensors:
        return self._replayed(self._replay, inputs) if self._replay else self._function(*inputs)

    def check(self, inputs: tuple[Tensor | None, ...], recordings: Recordings) -> Tensors:
        """Give the plain call's results, and keep a recording if it gives the same."""
        plain = self._function(*inputs)
        try:
            replay = record(lambda: self._function(*self._inputs), plain[0].device, recordings.memory)
            require_same(self._replayed(replay, inputs), plain)
            self._replay = replay
        except Exception as error:  # The plain call has just worked, so the fault lies in the recording.
            # torch refuses to record into a pool whose last graph is gone, or whose last capture never ended.
            recordings.memory = GraphMemory()
            logging.getLogger(__name__).warning("Working without a CUDA graph, which is slower: %r", error)
        self.is_checked = True
        return plain

    def _replayed(self, replay: Replay, inputs: tuple[Tensor | None, ...]) -> Tensors:
        for fixed, value in zip(self._inputs, inputs, strict=True):
            if fixed is not None and value is not None:
                fixed.copy_(value)
        # The next replay overwrites the results.
        return tuple(each.clone() for each in replay())


def record(call: Replay, device: torch.device, memory: GraphMemory) -> Replay:
    """Capture `call`, which has run before, so that its kernels are compiled and its tables are on the device."""
    graph = torch.cuda.CUDAGraph()
    # The stream's own context restores it even if the capture fails. Decoding threads pin memory meanwhile, which
    # only the thread-local mode allows.
    with (
        torch.cuda.device(device),
        torch.cuda.stream(memory.stream),
        torch.cuda.graph(graph, pool=memory.pool, stream=memory.stream, capture_error_mode="thread_local"),
        _waits_refused(),
    ):
        results = call()

    def replay() -> Tensors:
        graph.replay()
        return results

    return replay


@contextmanager
def _waits_refused() -> Iterator[None]:
    """Have torch refuse a wait before CUDA sees it.

    CUDA would void the capture, after which some versions of torch can neither empty their cache nor draw random
    numbers. Which operations wait depends on torch's version.
    """
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch says that this mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)


def require_same(replayed: Tensors, plain: Tensors) -> None:
    torch.testing.assert_close(replayed, plain, atol=1e-4, rtol=0, equal_nan=True)
