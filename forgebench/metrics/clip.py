"""The cosine between two images' CLIP embeddings."""

from typing import TYPE_CHECKING

from forgebench.metrics.declaration import IMAGE_OPTIONS, Better, Input, Metric, Pretrained

if TYPE_CHECKING:
    from torch import Tensor

    from forgebench.evaluator.appearance.reference import ImagePair

NETWORK = Pretrained("forgebench.evaluator.appearance.clip_net:Clip", "clip_weights")


def clip(pair: "ImagePair") -> "Tensor":
    return pair.cosines(pair.network(NETWORK))


METRICS = [
    Metric(
        "clip", "CLIP", Input.IMAGES, Better.HIGHER, (*IMAGE_OPTIONS, "clip_weights"), clip,
        low=-1, high=1, network=NETWORK, aliases=("clip_sim", "clip_similarity", "clip_score"),
        device_tolerance=0.012, likely_variant="clip_weights=laion2b_s34b_b79k",
    )
]  # fmt: skip
