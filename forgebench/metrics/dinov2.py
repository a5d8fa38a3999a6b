"""The cosine between two images' DINOv2 features."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import IMAGE_OPTIONS, Better, Input, Metric, Pretrained

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.appearance.reference import ImagePair

NETWORK = Pretrained("forgebench.evaluator.appearance.dinov2_net:Dinov2", "dinov2_model")
OPTIONS = (*IMAGE_OPTIONS, "dinov2_model")


def similarity(pair: "ImagePair") -> "Tensor":
    return pair.cosines(pair.network(NETWORK))


def features(pair: "ImagePair") -> "Tensor":
    return pair.features(pair.network(NETWORK))


METRICS = [
    Metric(
        "dinov2", "DINOv2", Input.IMAGES, Better.HIGHER, OPTIONS, similarity,
        low=-1, high=1, network=NETWORK, aliases=("dino", "dino_sim", "dinov2_sim", "dinov2_similarity"),
    )
]  # fmt: skip
