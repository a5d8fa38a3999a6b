"""Gathering the crops of many atlases and objects into each pass of CLIP."""

from functools import partial

import torch
from torch import Tensor

from forgebench.evaluator.appearance.clip_net import Clip
from forgebench.evaluator.task_pool import TaskPool


class ClipQueue:
    """Results are tensors that hold their values only after `flush`, here or in a queue that has taken this one's."""

    def __init__(self) -> None:
        self._crops: dict[Clip, list[tuple[Tensor, Tensor]]] = {}
        self._comparisons: list[tuple[Tensor, Tensor, Tensor]] = []

    def embeddings(self, clip: Clip, crops: Tensor) -> Tensor:
        embeddings = crops.new_empty(len(crops), clip.width, dtype=torch.float32)
        self._crops.setdefault(clip, []).append((crops, embeddings))
        return embeddings

    def cosines(self, first: Tensor, second: Tensor) -> Tensor:
        self._comparisons.append((first, second, cosines := first.new_empty(len(first))))
        return cosines

    def take(self, other: "ClipQueue", pool: TaskPool) -> None:
        """Empty `other` into this queue, which is flushed first where the two together would overfill a pass."""
        if any(self._count(clip) + other._count(clip) > clip.batch * pool.size for clip in other._crops):
            self.flush(pool)
        for clip, waiting in other._crops.items():
            self._crops.setdefault(clip, []).extend(waiting)
        self._comparisons += other._comparisons
        other._crops, other._comparisons = {}, []

    def flush(self, pool: TaskPool) -> None:
        for clip, waiting in self._crops.items():
            inputs, outputs = zip(*waiting, strict=True)
            crops = torch.cat(inputs)
            passes = pool.size * -(-len(crops) // (clip.batch * pool.size))
            embeddings = torch.cat(pool.run([partial(clip.embed, piece) for piece in crops.chunk(passes)]))
            for output, piece in zip(outputs, embeddings.split(list(map(len, outputs))), strict=True):
                output.copy_(piece)
        for first, second, cosines in self._comparisons:
            torch.sum(first * second, dim=1, out=cosines)
        self._crops, self._comparisons = {}, []

    def _count(self, clip: Clip) -> int:
        return sum(len(crops) for crops, _ in self._crops.get(clip, ()))
