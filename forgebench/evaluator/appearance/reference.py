"""What an image metric is given: a prediction's atlas, and a reference that any number of predictions share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from forgebench.evaluator.appearance.embedding_queue import Embedder, EmbeddingQueue
from forgebench.evaluator.appearance.pairs import prediction_image, reference_image, visible
from forgebench.evaluator.device import upload
from forgebench.evaluator.networks import Networks
from forgebench.evaluator.render.atlas import Atlas, Regions, Tile
from forgebench.metrics.declaration import Pretrained
from forgebench.protocols.protocol import Protocol

T = TypeVar("T")


class Reference:
    """What an atlas's predictions are compared with: a (4, H, W) uint8 photo, or the GT's render."""

    def __init__(
        self,
        networks: Networks,
        queue: EmbeddingQueue,
        protocol: Protocol,
        atlas: Atlas,
        photo: Tensor | None,
        gt_render: Tensor | None = None,
        origin: str | None = None,
    ) -> None:
        """`origin` names all that the images were made from. Without it, no embedding is cached."""
        self.networks, self.queue, self.atlas, self.photo, self.gt_render = networks, queue, atlas, photo, gt_render
        self.image = reference_image(photo, gt_render, protocol)
        self.regions = Regions(atlas.tiles, (atlas.height, atlas.width), self.image.device)
        self.features: dict[Hashable, Any] = {}
        self._origin = origin

    def embeddings(self, network: Embedder) -> Tensor:
        """Give the tiles' embeddings: an earlier run's, or else a tensor that is unset until the queue's `flush`."""
        if network not in self.features:
            key = self._origin and f"{network.digests} {self._origin}"
            if key and (kept := self.networks.embedding_cache.get(key)):
                self.features[network] = upload(kept.array, self.image.device)
            else:
                self.features[network] = self.embed(self.image, network)
                if key:
                    self.queue.for_cache[key] = self.features[network]
        return self.features[network]

    def embed(self, image: Tensor, network: Embedder) -> Tensor:
        return self.queue.embeddings(network, network.crops(image, self.regions))

    def pair(self, render: Tensor, protocol: Protocol) -> "ImagePair":
        """Pair a premultiplied (4, H, W) render with this. `protocol` must give the same reference image as ours."""
        return ImagePair(prediction_image(render, self.photo, protocol), render, protocol, self)


@dataclass(frozen=True, eq=False)
class ImagePair:
    """Two (3, H, W) atlases that hold a view in each tile. Metrics share them, so none may change them."""

    prediction: Tensor
    render: Tensor  # (4, H, W) premultiplied, before any mask or background
    protocol: Protocol
    shared: Reference
    _embedded: dict[Embedder, Tensor] = field(default_factory=dict)

    @property
    def reference(self) -> Tensor:
        return self.shared.image

    @property
    def tiles(self) -> tuple[Tile, ...]:
        return self.shared.atlas.tiles

    def network(self, declared: Pretrained) -> Any:
        return self.shared.networks.of(declared, self.protocol)

    def means(self, values: Tensor) -> Tensor:
        """Average (..., H, W) values over each tile, giving (..., T) in float64."""
        return self.shared.regions.means(values)

    def reference_features(self, build: Callable[..., T], *arguments: Hashable) -> T:
        """Call `build(reference, atlas, *arguments)`, once for all the predictions that share this reference."""
        features = self.shared.features
        if (key := (build, *arguments)) not in features:
            features[key] = build(self.reference, self.shared.atlas, *arguments)
        return features[key]

    def cosines(self, network: Embedder) -> Tensor:
        """Compare the tiles' embeddings. Return the (T,) result as it is: it is unset until the queue's `flush`."""
        return self.shared.queue.cosines(*self._embeddings(network))

    def features(self, network: Embedder) -> Tensor:
        """Give each tile's embedding and its reference's. The (T, 2, D) result too is unset until the `flush`."""
        return self.shared.queue.side_by_side(*self._embeddings(network))

    def _embeddings(self, network: Embedder) -> tuple[Tensor, Tensor]:
        reference = self.shared.embeddings(network)
        if network not in self._embedded:
            self._embedded[network] = self.shared.embed(self.prediction, network)
        return self._embedded[network], reference

    @cached_property
    def covered_share(self) -> Tensor:
        """(T,): how much of each photo's mask the prediction covers."""
        assert self.shared.photo is not None
        mask = visible(self.shared.photo)
        covered, masked = self.means(torch.stack([mask & (self.render[3] > 0.5), mask]))
        return covered / masked
