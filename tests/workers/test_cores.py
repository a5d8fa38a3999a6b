"""Workers share a machine's cores, and decoders take all of a worker's share but one."""

from unittest.mock import Mock

import pytest

from forgebench.evaluator.cores import core_limit, decoder_count, usable_cores
from forgebench.workers import process


@pytest.mark.parametrize(("cores", "decoders"), [(1, 2), (4, 3), (8, 7), (128, 10)])
def test_decoders_follow_the_cores(cores, decoders):
    assert decoder_count(cores) == decoders


def test_a_process_counts_no_more_cores_than_its_limit(monkeypatch):
    for name, value in core_limit(0).items():
        monkeypatch.setenv(name, value)
    assert usable_cores() == 1


def test_eight_workers_each_get_an_eighth_of_the_cores(monkeypatch):
    monkeypatch.setattr(process, "usable_cores", lambda: 32)
    monkeypatch.setattr(process, "start_child", start := Mock(return_value=(Mock(), Mock())))
    process.ProcessLink(0, None, "3", workers=8)
    assert start.call_args.args[1] == {"CUDA_VISIBLE_DEVICES": "3", **core_limit(4)}
