"""When a CUDA graph is trusted. The stand-in for a recording runs on the CPU, and overwrites its results too."""

from contextlib import closing, nullcontext
from unittest.mock import Mock

import pytest
import torch

from forgebench.evaluator import graphs, kernels
from forgebench.workers.worker import ThreadLink, Worker


@pytest.fixture(autouse=True)
def as_in_a_worker():
    graphs.allow_graphs()
    yield
    graphs.allow_graphs(False)


def doubled(values):
    return (2 * values,)


def faithful(call, device, memory):
    (result,) = call()
    return lambda: (result.copy_(call()[0]),)


def deaf_to_new_inputs(call, device, memory):
    results = call()
    return lambda: results


def refused(call, device, memory):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(("record", "replays"), [(faithful, 3), (deaf_to_new_inputs, 1), (refused, 0)])
def test_a_graph_serves_only_if_it_agrees_with_the_plain_call(monkeypatch, caplog, record, replays):
    replayed = []

    def counting(call, device, memory):
        replay = record(call, device, memory)
        return lambda: replayed.append(1) or replay()

    monkeypatch.setattr(graphs, "is_gpu", lambda device: True)
    monkeypatch.setattr(graphs, "record", counting)
    graphs._lasting.cache_clear()
    results = [graphs.replayed(doubled, torch.full((2,), float(value)))[0] for value in range(4)]
    graphs._lasting.cache_clear()
    assert [result.tolist() for result in results] == [[0, 0], [2, 2], [4, 4], [6, 6]]
    assert len(replayed) == replays
    assert ("without a CUDA graph" in caplog.text) == (record is not faithful)


@pytest.fixture
def cuda(monkeypatch):
    """Stand in for torch.cuda around the real `record`. Its graphs replay nothing, so only constants pass the check."""
    cuda = Mock(device=nullcontext, stream=nullcontext, Stream=object, graph_pool_handle=object, captures=[], mode=0)
    cuda.get_sync_debug_mode = lambda: cuda.mode
    cuda.set_sync_debug_mode = lambda mode: setattr(cuda, "mode", mode)
    cuda.graph = lambda graph, pool, stream, **_: nullcontext(cuda.captures.append((pool, stream)))
    modes = "get_sync_debug_mode", "set_sync_debug_mode"
    for name in ("CUDAGraph", "Stream", "device", "stream", "graph", "graph_pool_handle", *modes):
        monkeypatch.setattr(torch.cuda, name, getattr(cuda, name))
    monkeypatch.setattr(graphs, "is_gpu", lambda device: True)
    return cuda


def call_twice(function, size, recordings):
    return [graphs.replayed(function, torch.full((size,), float(value)), kept_in=recordings) for value in range(2)]


def zeros(values):
    return (torch.zeros_like(values),)


def test_graphs_share_a_pool_and_a_stream_until_one_is_rejected(cuda):
    recordings = graphs.Recordings()
    for size, function in enumerate([zeros, zeros, doubled, zeros], 1):
        call_twice(function, size, recordings)
    first, second, rejected, later = cuda.captures
    assert first == second == rejected and not set(later) & set(first)


def test_a_wait_ends_a_capture_cleanly(cuda, caplog):
    def waits(values):
        if cuda.mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        return doubled(values)

    assert call_twice(waits, 1, graphs.Recordings())[1][0].item() == 2
    assert "synchronizing" in caplog.text and cuda.mode == 0


def test_only_a_worker_that_has_its_process_to_itself_records(cuda):
    graphs.allow_graphs(False)
    with closing(ThreadLink("cpu", None)) as link:
        assert link.call("start").result().name == "cpu"
    call_twice(zeros, 1, graphs.Recordings())
    assert not cuda.captures
    Worker("cpu", None).start()
    call_twice(zeros, 1, graphs.Recordings())
    assert len(cuda.captures) == 1


def test_the_user_can_turn_off_graphs_and_kernels(cuda, monkeypatch):
    monkeypatch.setenv("FORGE_PLAIN_TORCH", "1")
    graphs.allow_graphs()
    call_twice(zeros, 1, graphs.Recordings())
    assert not cuda.captures and "FORGE_PLAIN_TORCH" in kernels.fault.__wrapped__("cuda:0")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_card_works_on_after_a_capture_that_waits():
    for value in range(3):
        values = torch.full((2,), float(value), device="cuda")
        assert graphs.replayed(waiting, values)[0].tolist() == [2 * value**2] * 2
    torch.cuda.empty_cache()
    assert torch.rand(2, device="cuda").max() < 1


def waiting(values):
    return (values * values.sum().item(),)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_card_replays_a_graph(caplog):
    results = [graphs.replayed(doubled, torch.full((2,), float(value), device="cuda"))[0] for value in range(4)]
    assert [result.tolist() for result in results] == [[0, 0], [2, 2], [4, 4], [6, 6]]
    assert not caplog.text
