"""What a GPU's lower precision does to LPIPS and CLIP, measured on a CPU with the real weights.

    python benchmarks/precision.py FIXTURES

CLIP really runs in float16. TF32 is imitated by cutting each convolution's inputs and weights to 10 mantissa bits.
"""

import sys
from pathlib import Path

import torch
from torch import Tensor

from forgebench.evaluator.appearance.embedding_queue import EmbeddingQueue
from forgebench.evaluator.appearance.reference import Reference
from forgebench.evaluator.networks import Networks
from forgebench.evaluator.render.atlas import pack
from forgebench.evaluator.task_pool import TaskPool
from forgebench.formats.image.photos import read_photo
from forgebench.metrics.clip import NETWORK as CLIP
from forgebench.metrics.lpips import NETWORK as LPIPS
from forgebench.protocols.protocol import Protocol

PROTOCOL = Protocol.named("fb150", ["metrics=lpips,clip"])


def tf32(values: Tensor) -> Tensor:
    """Truncated, which errs more than rounding does."""
    return (values.view(torch.int32) & -(1 << 13)).view(torch.float32)


def scores(networks: Networks, fixtures: Path) -> Tensor:
    rows = []
    for path in sorted(fixtures.glob("renders/*/*/*.png")):
        crops = [read_photo(each).pixels for each in (path, fixtures / path.parts[-3] / "exp/inputs" / path.name)]
        (atlas,) = pack([crops[0].shape[:2]], 0)
        render, photo = atlases = torch.zeros(2, 4, atlas.height, atlas.width, dtype=torch.uint8)
        for image, crop in zip(atlases, crops, strict=True):
            atlas.tiles[0].of(image).copy_(torch.tensor(crop).permute(2, 0, 1))
        render = render / 255
        render[:3] *= render[3:]
        pair = Reference(networks, queue := EmbeddingQueue(), PROTOCOL, atlas, photo).pair(render, PROTOCOL)
        values = {name: PROTOCOL.metric(name).compute(pair) for name in PROTOCOL.metrics}
        queue.flush(TaskPool(networks.device))
        rows.append([values["lpips"].item(), values["clip"].item()])
    return torch.tensor(rows)


@torch.no_grad()
def main() -> None:
    networks, fixtures = Networks("cpu"), Path(sys.argv[1])
    exact = scores(networks, fixtures)
    for layer in (layer for stage in networks.of(LPIPS, PROTOCOL).stages for layer in stage):
        if isinstance(layer, torch.nn.Conv2d):
            layer.weight.copy_(tf32(layer.weight))
            layer.register_forward_pre_hook(lambda _, inputs: tf32(inputs[0]))
    clip = networks.of(CLIP, PROTOCOL)
    clip._tower, clip._dtype = clip._tower.half(), torch.float16
    lpips_change, clip_change = (scores(networks, fixtures) - exact).abs().amax(0)
    print(f"largest change in {len(exact)} views: LPIPS in TF32 {lpips_change:.1e}, CLIP in float16 {clip_change:.1e}")


if __name__ == "__main__":
    main()
