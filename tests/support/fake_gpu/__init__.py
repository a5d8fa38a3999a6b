"""Run the evaluator's real CUDA code without a card, on FakeTensors.

    with FakeGpu() as gpu:
        run = gpu.run(jobs)
    run.launches["ball"].total()

`run` raises AssertionError if an operation mixes devices, or if the host waits for the device outside the batch's
read-back. Tensors on the device have shapes but no values, so the outcomes' numbers mean nothing.
"""

import logging
import os
import sys
from collections import Counter
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from triton import JITFunction

from forgebench.evaluator import graphs, kernels
from forgebench.evaluator.scoring import Evaluator
from forgebench.jobs import Failed
from tests.support.fake_gpu.watcher import DEVICE, Wait, Watcher


@dataclass(frozen=True)
class Run:
    launches: dict[str, Counter]  # for each object in a batch of its own: how often each operation or kernel ran
    waits: list[Wait]  # of the whole batch, outside its read-back


class FakeGpu(ExitStack):
    """While it is open, `cuda:0` exists. The Triton kernels pass their self-check, and their launches are recorded."""

    def __init__(self, with_cache=False):
        super().__init__()
        self._cache_gb = str(int(with_cache))

    def __enter__(self):
        self._fakes = FakeTensorMode(allow_non_fake_inputs=True)
        self.watcher = watcher = Watcher()
        empty = torch.empty
        replacements = [
            (torch.cuda, "current_device", lambda: DEVICE.index),
            (torch.cuda, "set_device", lambda device: None),
            (torch.cuda, "device", nullcontext),
            (torch.cuda, "get_device_name", lambda device=None: "a fake GPU"),
            (torch, "empty", lambda *shape, pin_memory=False, **options: empty(*shape, **options)),
            (torch, "load", unset_fake_temporarily()(torch.load)),  # it would skip the values
            (torch.nn.Module, "_apply", _convert_module),
            (FakeTensor, "tolist", lambda tensor: tensor.cpu().tolist()),  # its own reads one element at a time
            (JITFunction, "run", lambda kernel, *args, grid, warmup, **named: watcher.launch(kernel, args, named)),
            (graphs, "record", self._record),
            (graphs, "require_same", lambda replayed, plain: None),
            (kernels, "fault", lambda device: None),
        ]
        for replacement in replacements:
            self.enter_context(patch.object(*replacement))
        graphs.allow_graphs()
        self.callback(graphs.allow_graphs, False)
        # Embeddings have no values here, so they must never reach a real cache.
        folder = self.enter_context(TemporaryDirectory())
        _forget_cached_tensors()
        self.callback(_forget_cached_tensors)
        with patch.dict(os.environ, FORGE_CACHE=folder, FORGE_CACHE_GB=self._cache_gb):
            self.evaluator = Evaluator(str(DEVICE))
        return self

    def run(self, jobs, allowed_waits=0):
        """Evaluate `jobs` as one batch. Splats, whose control flow needs values, may have some waits."""
        self._evaluate(jobs)  # The first batch also uploads the networks and the cached tables.
        launches, waits = self._settled(jobs)
        in_read_back = [wait for wait in waits if wait.in_read_back]
        waits = [wait for wait in waits if not wait.in_read_back]
        assert len(in_read_back) <= 1, f"the read-back waits more than once:\n{_listed(in_read_back)}"
        assert len(waits) <= allowed_waits, (
            f"the host waits for the GPU {len(waits)} times, and {allowed_waits} are allowed:\n{_listed(waits)}"
        )
        names = list(dict.fromkeys(job.object_name for job in jobs))
        if len(names) == 1:
            return Run({names[0]: launches}, waits)
        return Run({name: self._settled([job for job in jobs if job.object_name == name])[0] for name in names}, waits)

    def _settled(self, jobs):
        """Evaluate again until a batch records no CUDA graph."""
        while True:
            self._has_recorded = False
            result = self._evaluate(jobs)
            if not self._has_recorded:
                return result

    def _record(self, call, device, memory):
        """Stand in for the capture of a CUDA graph, which allows neither a wait nor an upload."""
        self._has_recorded = True
        waits, uploads = len(self.watcher.waits), self.watcher.uploads
        results = call()
        assert len(self.watcher.waits) == waits, f"a graph waits for the GPU:\n{_listed(self.watcher.waits[waits:])}"
        assert self.watcher.uploads == uploads, "a graph uploads from the host"

        def replay():
            self.watcher.launches["CUDA graph"] += 1
            return results

        return replay

    def _evaluate(self, jobs):
        self.watcher.launches, self.watcher.waits = Counter(), []
        # The evaluator survives an error by logging it and trying the jobs one by one.
        logger, log = logging.getLogger("forgebench.evaluator"), BufferingHandler(sys.maxsize)
        log.setLevel(logging.WARNING)
        logger.addHandler(log)
        try:
            with self._fakes, self.watcher:
                outcomes = self.evaluator.evaluate(jobs)
        finally:
            logger.removeHandler(log)
            assert not log.buffer, log.buffer[0].getMessage()
        failures = [outcome.cause for outcome in outcomes if isinstance(outcome, Failed)]
        assert not failures, failures
        return self.watcher.launches, self.watcher.waits


def _convert_module(module, convert, recurse=True):
    """Do the work of `Module.to` by replacing each tensor. torch's own way, in place, fails on FakeTensors."""
    for each in module.modules():
        for tensors in (each._parameters, each._buffers):
            tensors.update({name: convert(value.detach()) for name, value in tensors.items() if value is not None})
    return module


def _listed(waits):
    return "\n".join(f"  {count} × {wait.operation} at {wait.site}" for wait, count in Counter(waits).items())


def _forget_cached_tensors():
    """Keep fake tensors and real ones from meeting through the tables that the evaluator caches for each device."""
    for name, module in list(sys.modules.items()):
        if name.startswith("forgebench.evaluator"):
            for value in vars(module).values():
                if hasattr(type(value), "cache_clear"):
                    value.cache_clear()
