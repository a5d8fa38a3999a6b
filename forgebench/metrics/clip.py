"""The cosine between two images' CLIP embeddings."""

from forgebench.metrics.declaration import IMAGE_OPTIONS, Better, Input, Metric

METRICS = [Metric("clip", "CLIP", Input.IMAGES, Better.HIGHER, (*IMAGE_OPTIONS, "clip_weights"), low=-1, high=1)]
