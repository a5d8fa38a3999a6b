"""Gathering the crops of many atlases and objects into each pass of an embedding network."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from forgebench.evaluator.networks import Network
from forgebench.evaluator.render.atlas import Regions
from forgebench.evaluator.task_pool import TaskPool


class Embedder(Network, ABC):
    batch: int  # crops in a pass
    width: int  # of an embedding

    @abstractmethod
    def crops(self, image: Tensor, regions: Regions) -> Tensor:
        """Turn the tiles of a (3, H, W) atlas into the network's inputs."""

    @abstractmethod
    def embed(self, crops: Tensor) -> Tensor:
        """Compute (T, width) embeddings."""


class EmbeddingQueue:
    """Results are tensors that hold their values only after `flush`, here or in a queue that has taken this one's."""

    def __init__(self) -> None:
        self._crops: dict[Embedder, list[tuple[Tensor, Tensor]]] = {}
        self._comparisons: list[Callable[[], object]] = []
        self.for_cache: dict[str, Tensor] = {}  # references' embeddings that the cache lacks, by their keys

    def embeddings(self, net: Embedder, crops: Tensor) -> Tensor:
        embeddings = crops.new_empty(len(crops), net.width, dtype=torch.float32)
        self._crops.setdefault(net, []).append((crops, embeddings))
        return embeddings

    def cosines(self, first: Tensor, second: Tensor) -> Tensor:
        cosines = first.new_empty(len(first))
        self._comparisons.append(lambda: torch.clamp(_cosines(first, second), -1, 1, out=cosines))
        return cosines

    def side_by_side(self, first: Tensor, second: Tensor) -> Tensor:
        both = first.new_empty(len(first), 2, first.shape[1])
        self._comparisons.append(lambda: torch.stack([first, second], dim=1, out=both))
        return both

    def take(self, other: "EmbeddingQueue", pool: TaskPool) -> None:
        """Empty `other` into this queue, which is flushed first where the two together would overfill a pass."""
        if any(self._count(net) + other._count(net) > net.batch * pool.size for net in other._crops):
            self.flush(pool)
        for net, waiting in other._crops.items():
            self._crops.setdefault(net, []).extend(waiting)
        self._comparisons += other._comparisons
        self.for_cache |= other.for_cache
        other._crops, other._comparisons, other.for_cache = {}, [], {}

    def flush(self, pool: TaskPool) -> None:
        for net, waiting in self._crops.items():
            inputs, outputs = zip(*waiting, strict=True)
            crops = torch.cat(inputs)
            passes = pool.size * -(-len(crops) // (net.batch * pool.size))
            embeddings = torch.cat(pool.run([partial(net.embed, piece) for piece in crops.chunk(passes)]))
            for output, piece in zip(outputs, embeddings.split(list(map(len, outputs))), strict=True):
                output.copy_(piece)
        for compare in self._comparisons:
            compare()
        self._crops, self._comparisons = {}, []

    def _count(self, net: Embedder) -> int:
        return sum(len(crops) for crops, _ in self._crops.get(net, ()))


def _cosines(first: Tensor, second: Tensor) -> Tensor:
    """Do the work of `cosine_similarity` in half as many launches."""
    return (first * second).sum(1) / (first.norm(dim=1) * second.norm(dim=1))
