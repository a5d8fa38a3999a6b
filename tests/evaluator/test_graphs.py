"""When a CUDA graph is trusted. The stand-in for a recording runs on the CPU, and overwrites its results too."""

import pytest
import torch

from forgebench.evaluator import graphs


def doubled(values):
    return (2 * values,)


def faithful(call, device, pool):
    (result,) = call()
    return lambda: (result.copy_(call()[0]),)


def deaf_to_new_inputs(call, device, pool):
    results = call()
    return lambda: results


def refused(call, device, pool):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize(("record", "replays"), [(faithful, 3), (deaf_to_new_inputs, 1), (refused, 0)])
def test_a_graph_serves_only_if_it_agrees_with_the_plain_call(monkeypatch, caplog, record, replays):
    replayed = []

    def counting(call, device, pool):
        replay = record(call, device, pool)
        return lambda: replayed.append(1) or replay()

    monkeypatch.setattr(graphs, "is_gpu", lambda device: True)
    monkeypatch.setattr(graphs, "record", counting)
    graphs._lasting.cache_clear()
    results = [graphs.replayed(doubled, torch.full((2,), float(value)))[0] for value in range(4)]
    graphs._lasting.cache_clear()
    assert [result.tolist() for result in results] == [[0, 0], [2, 2], [4, 4], [6, 6]]
    assert len(replayed) == replays
    assert ("without a CUDA graph" in caplog.text) == (record is not faithful)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_card_replays_a_graph(caplog):
    results = [graphs.replayed(doubled, torch.full((2,), float(value), device="cuda"))[0] for value in range(4)]
    assert [result.tolist() for result in results] == [[0, 0], [2, 2], [4, 4], [6, 6]]
    assert not caplog.text
