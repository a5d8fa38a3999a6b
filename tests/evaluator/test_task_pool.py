"""Tasks side by side, and CLIP's queue."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from forgebench.evaluator.appearance.embedding_queue import EmbeddingQueue
from forgebench.evaluator.task_pool import TaskPool, shared_cores

CPU = torch.device("cpu")


@pytest.mark.parametrize(("cores", "size", "each"), [(2, 2, 1), (8, 4, 2)])
def test_tasks_run_at_once_on_a_share_of_the_cores_and_leave_the_program_s_number(torch_cores, cores, size, each):
    torch_cores(cores)
    pool, all_running = TaskPool(CPU), threading.Barrier(size, timeout=30)

    def task():
        all_running.wait()
        return torch.get_num_threads(), torch.is_grad_enabled()

    assert pool.run([task] * size) == [(each, False)] * size
    assert pool.run([torch.get_num_threads]) == [cores]
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == cores


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.integers(1, 7), st.integers(1, 3))
def test_each_pair_gets_its_own_cosine_however_the_passes_fall(counts, batch, size):
    def embed(crops):
        assert 0 < len(crops) <= batch
        return torch.nn.functional.normalize(crops)

    clip, pool = Mock(batch=batch, width=5, embed=embed), Mock(size=size, run=lambda tasks: [task() for task in tasks])
    generator, queue, cosines, expected = torch.Generator().manual_seed(0), EmbeddingQueue(), [], []
    for count in counts:
        pair, atlas = torch.randn(2, count, 5, generator=generator), EmbeddingQueue()
        cosines.append(atlas.cosines(*(atlas.embeddings(clip, crops) for crops in pair)))
        expected.append(torch.cosine_similarity(*pair))
        queue.take(atlas, pool)
    queue.flush(pool)
    torch.testing.assert_close(cosines, expected)


def test_a_task_knows_the_cores_of_its_whole_pool(torch_cores):
    torch_cores(2)
    assert TaskPool(torch.device("cpu")).run([shared_cores] * 2) == [2, 2] and shared_cores() == 2
