import os
import signal

import numpy as np
import psutil
import pytest

from forgebench.children import Helper


def test_a_helper_follows_the_working_folder_and_is_replaced_when_it_dies(tmp_path, monkeypatch):
    helper = Helper()
    np.testing.assert_array_equal(helper.call(np.arange, 1_000_001), np.arange(1_000_001))
    monkeypatch.chdir(tmp_path)
    assert helper.call(os.getcwd) == str(tmp_path)
    with pytest.raises(RuntimeError, match="exit 3"):
        helper.call(os._exit, 3)
    assert psutil.pid_exists(pid := helper.call(os.getpid))
    del helper
    assert not psutil.pid_exists(pid)


def test_arrays_of_any_size_come_back_whole_and_writable():
    sizes = [0, 1, 63, 64, 65, 0, 100_003]
    arrays = [np.random.default_rng(size).integers(0, 256, size, np.uint8) for size in sizes] + [np.eye(3)]
    for got, sent in zip(Helper().call(list, arrays), arrays, strict=True):
        np.testing.assert_array_equal(got, sent)
        assert got.flags.writeable and got.flags.aligned


def test_a_helper_outlives_a_scheduler_s_signal():
    helper = Helper()
    os.kill(pid := helper.call(os.getpid), signal.SIGTERM)
    assert helper.call(os.getpid) == pid
