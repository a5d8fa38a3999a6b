"""Replaying a function's thousands of small GPU operations as one CUDA graph, which the host launches once."""

import logging
import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, TypeAlias

import torch
from torch import Tensor

from forgebench.evaluator.device import is_gpu

Tensors: TypeAlias = tuple[Tensor, ...]
Replay: TypeAlias = Callable[[], Tensors]
Pool: TypeAlias = Callable[[], Any]  # gives torch's handle for the graphs' memory

_MOST_GRAPHS = 24
# A graph has one set of inputs and results, which evaluators in two threads must not share.
_IN_USE = threading.Lock()


class Recordings:
    """Graphs that end together. They share memory, which is safe since they run in turn and results are copied out."""

    def __init__(self) -> None:
        self.graphs: dict[Hashable, _Graph] = {}
        self.pool: Pool = cache(torch.cuda.graph_pool_handle)


def replayed(function: Callable[..., Tensors], *inputs: Tensor | None, kept_in: Recordings | None = None) -> Tensors:
    """Call `function`, which must make tensors of fixed shapes from `inputs` alone, and never wait for the device.

    On a GPU, a graph is recorded for each set of input shapes. It is used only once it has given the plain call's very
    results on other values than those it was recorded with. It lasts as long as `kept_in`, or else the process.
    """
    given = [each for each in inputs if each is not None]
    if not is_gpu(device := given[0].device):
        return function(*inputs)
    recordings = kept_in or _lasting(device)
    graphs = recordings.graphs
    key = (function, *(None if each is None else (each.shape, each.dtype) for each in inputs))
    # What is made in a caller's inference mode could not be written to by a later call outside it.
    with _IN_USE, torch.inference_mode(False), torch.no_grad():
        if key in graphs:
            return graphs[key](*inputs)
        results = function(*inputs)
        if len(graphs) < _MOST_GRAPHS:
            graphs[key] = _Graph(function, inputs, recordings.pool)
        return results


@cache
def _lasting(device: torch.device) -> Recordings:
    return Recordings()


class _Graph:
    """Is recorded at the second call with its shapes, on the first call's inputs, and checked on the second's."""

    def __init__(self, function: Callable[..., Tensors], inputs: tuple[Tensor | None, ...], pool: Pool) -> None:
        self._function, self._pool = function, pool
        self._inputs = [None if each is None else each.clone(memory_format=torch.contiguous_format) for each in inputs]
        self._replay: Replay | None = None
        self._checked = False

    def __call__(self, *inputs: Tensor | None) -> Tensors:
        if self._checked:
            return self._run(self._replay, inputs) if self._replay else self._function(*inputs)
        plain = self._function(*inputs)
        try:
            replay = record(lambda: self._function(*self._inputs), plain[0].device, self._pool)
            require_same(self._run(replay, inputs), plain)
            self._replay = replay
        except (RuntimeError, AssertionError) as error:
            logging.getLogger(__name__).warning("Working without a CUDA graph, which is slower: %r", error)
        self._checked = True
        return plain

    def _run(self, replay: Replay, inputs: tuple[Tensor | None, ...]) -> Tensors:
        for fixed, value in zip(self._inputs, inputs, strict=True):
            if fixed is not None and value is not None:
                fixed.copy_(value)
        # The next replay overwrites the results.
        return tuple(each.clone() for each in replay())


def record(call: Replay, device: torch.device, pool: Pool) -> Replay:
    """Capture `call`, which has run before, so that its kernels are compiled and its tables are on the device."""
    graph = torch.cuda.CUDAGraph()
    # The outer context restores the stream even if the capture fails. Decoding threads pin memory meanwhile, which
    # only the thread-local mode allows.
    with (
        torch.cuda.stream(stream := torch.cuda.Stream(device)),
        torch.cuda.graph(graph, pool=pool(), stream=stream, capture_error_mode="thread_local"),
    ):
        results = call()

    def replay() -> Tensors:
        graph.replay()
        return results

    return replay


def require_same(replayed: Tensors, plain: Tensors) -> None:
    torch.testing.assert_close(replayed, plain, atol=1e-4, rtol=0, equal_nan=True)
