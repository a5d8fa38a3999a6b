"""CLIP's image embeddings."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.profiler import record_function as stage

from forgebench.evaluator import weights
from forgebench.evaluator.appearance.embedding_queue import Embedder
from forgebench.evaluator.device import is_gpu, upload
from forgebench.evaluator.graphs import Recordings, replayed
from forgebench.evaluator.hubs import HuggingFaceFile
from forgebench.evaluator.render.atlas import Regions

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


def hub_file(tag: str) -> HuggingFaceFile:
    from open_clip.pretrained import get_pretrained_cfg

    repository = get_pretrained_cfg(_ARCHITECTURES[tag], tag)["hf_hub"].rstrip("/")
    return HuggingFaceFile(repository, ("open_clip_model.safetensors", "open_clip_pytorch_model.bin"))


def load_tower(tag: str) -> tuple["VisionTransformer", dict[str, str]]:
    """Return the trained tower, and its digest by name."""
    tensors, digest = weights.load("clip", f"clip-{tag}", "visual.", hub_file(tag))
    tower = build_tower(tag)
    tower.load_state_dict({name.removeprefix("visual."): value for name, value in tensors.items()}, assign=True)
    # Only the class token leaves the last block, so its MLP can skip the other 49.
    tower.transformer.resblocks[-1].ln_2.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
    return tower, {f"clip-{tag}": digest}


class Clip(Embedder):
    def __init__(self, tag: str, device: torch.device) -> None:
        from open_clip import OPENAI_DATASET_MEAN, OPENAI_DATASET_STD

        tower, self.digests = load_tower(tag)
        # docs/performance.md has the measurement that allows half precision.
        self._dtype, self.batch = (torch.float16, 128) if is_gpu(device) else (torch.float32, 12)
        self.width = tower.output_dim
        self._tower = tower.requires_grad_(False).eval().to(device, self._dtype)
        self._pass, self._graphs = partial(_tower_pass, self._tower), Recordings()
        mean, std = np.array([OPENAI_DATASET_MEAN, OPENAI_DATASET_STD], np.float32)[..., None, None]
        self._gain, self._bias = upload(np.stack([1 / std, -mean / std]), device)

    def crops(self, image: Tensor, regions: Regions) -> Tensor:
        crops = regions.resized(image, _SIDE).clamp_(0, 1)
        return torch.addcmul(self._bias, crops, self._gain, out=torch.empty_like(crops, dtype=self._dtype))

    def embed(self, crops: Tensor) -> Tensor:
        with stage("forge: clip"):
            # Each batch size needs a CUDA graph of its own.
            batch = F.pad(crops, (0,) * 7 + (-len(crops) % 32,)) if crops.is_cuda else crops
            return replayed(self._pass, batch, kept_in=self._graphs)[0][: len(crops)]


def _tower_pass(tower: "VisionTransformer", crops: Tensor) -> tuple[Tensor]:
    return (tower(crops).float(),)
