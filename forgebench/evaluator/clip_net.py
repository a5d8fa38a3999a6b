"""CLIP similarity, with the crops of many objects gathered into each pass of the network."""

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.profiler import record_function as stage

from forgebench.evaluator import weights
from forgebench.evaluator.device import is_gpu
from forgebench.evaluator.sheets import Sheet

if TYPE_CHECKING:
    from open_clip.transformer import VisionTransformer

_SIDE = 224
_ARCHITECTURES = {
    "openai": "ViT-B-32-quickgelu",
    "laion400m_e32": "ViT-B-32-quickgelu",
    "laion2b_s34b_b79k": "ViT-B-32",
}


def build_tower(tag: str) -> "VisionTransformer":
    """open_clip's image tower, with no values yet: initialising weights that are then replaced takes seconds."""
    import open_clip
    from open_clip.transformer import QuickGELU, VisionTransformer

    config = open_clip.get_model_config(_ARCHITECTURES[tag])
    vision = config["vision_cfg"]
    with torch.device("meta"):
        return VisionTransformer(
            **vision,
            heads=vision["width"] // 64,
            mlp_ratio=4,
            output_dim=config["embed_dim"],
            act_layer=QuickGELU if config.get("quick_gelu") else torch.nn.GELU,
        )


def load_tower(tag: str) -> tuple["VisionTransformer", dict[str, str]]:
    """The trained tower, and its digest by name."""
    from open_clip.pretrained import download_pretrained, get_pretrained_cfg

    def download() -> dict[str, Tensor]:
        return dict(weights.read_checkpoint(download_pretrained(get_pretrained_cfg(_ARCHITECTURES[tag], tag))))

    tensors, digest = weights.load("clip", f"clip-{tag}", "visual.", download)
    tower = build_tower(tag)
    tower.load_state_dict({name.removeprefix("visual."): value for name, value in tensors.items()}, assign=True)
    # Only the class token leaves the last block, so its MLP can skip the other 49.
    tower.transformer.resblocks[-1].ln_2.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
    return tower, {f"clip-{tag}": digest}


class Clip:
    """Results are tensors that hold their values only after `flush`."""

    def __init__(self, tag: str, device: torch.device) -> None:
        from open_clip import OPENAI_DATASET_MEAN, OPENAI_DATASET_STD

        tower, self.digests = load_tower(tag)
        # docs/performance.md has the measurement that allows half precision.
        self._dtype, self._batch = (torch.float16, 256) if is_gpu(device) else (torch.float32, 24)
        self._tower = tower.requires_grad_(False).eval().to(device, self._dtype)
        self._mean, self._std = torch.tensor(
            [OPENAI_DATASET_MEAN, OPENAI_DATASET_STD], dtype=torch.float32, device=device
        )[..., None, None]
        self._waiting: list[tuple[Tensor, Tensor]] = []
        self._comparisons: list[tuple[Tensor, Tensor, Tensor]] = []

    def embed(self, image: Tensor, sheet: Sheet) -> Tensor:
        """(T, D) unit embeddings of the tiles of a (3, H, W) sheet."""
        with stage("forge: clip resize"):
            batch = image[None]
            crops = [
                F.interpolate(tile.of(batch), (_SIDE, _SIDE), mode="bicubic", antialias=True) for tile in sheet.tiles
            ]
            inputs = torch.cat(crops).clamp_(0, 1).sub_(self._mean).div_(self._std).to(self._dtype)
        embeddings = image.new_empty(len(inputs), self._tower.output_dim)
        if sum(len(earlier) for earlier, _ in self._waiting) + len(inputs) > self._batch:
            self.flush()
        self._waiting.append((inputs, embeddings))
        return embeddings

    def cosines(self, first: Tensor, second: Tensor) -> Tensor:
        self._comparisons.append((first, second, cosines := first.new_empty(len(first))))
        return cosines

    def discard(self) -> None:
        self._waiting, self._comparisons = [], []

    def flush(self) -> None:
        waiting, comparisons = self._waiting, self._comparisons
        self.discard()
        if waiting:
            inputs, outputs = zip(*waiting, strict=True)
            counts = [len(piece) for piece in inputs]
            batch = torch.cat(inputs)
            if batch.is_cuda:  # cuDNN plans anew for each batch size
                batch = F.pad(batch, (0,) * 7 + (-len(batch) % 32,))
            with stage("forge: clip"):
                embeddings = F.normalize(self._tower(batch)[: sum(counts)].float(), dim=1)
            for output, piece in zip(outputs, embeddings.split(counts), strict=True):
                output.copy_(piece)
        for first, second, cosines in comparisons:
            torch.sum(first * second, dim=1, out=cosines)
