"""DINOv2's class token (Oquab et al., 2024), prepared as FD-DINOv2 prepares it (Stein et al., 2023)."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.profiler import record_function as stage

from forgebench.evaluator import weights
from forgebench.evaluator.appearance.byte_resizing import resize_bytes
from forgebench.evaluator.appearance.embedding_queue import Embedder
from forgebench.evaluator.device import is_gpu
from forgebench.evaluator.hubs import HuggingFaceFile
from forgebench.evaluator.render.atlas import Regions

_SIDE, _PATCH, _HEAD_WIDTH, _EPSILON = 224, 14, 64, 1e-6
_GRID = _SIDE // _PATCH
_IMAGENET = [(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)]  # mean and standard deviation
# timm's names for a block's tensors, by the start of their names in the published files.
_RENAMED = {
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
}


class Dinov2(Embedder):
    """It runs in float32 on every device, since a set metric sums up whatever error the features share."""

    def __init__(self, model: str, device: torch.device) -> None:
        name = f"dinov2-{model}"
        file = HuggingFaceFile(f"facebook/{name}", ("model.safetensors",))
        tensors, digest = weights.load("dinov2", name, "", file, also=("fd_dinov2", "kd_dinov2"))
        self.digests = {name: digest}
        self.width, self.batch = len(tensors["layernorm.weight"]), 64 if is_gpu(device) else 4
        depth = sum(key.endswith("norm1.weight") for key in tensors)
        self._blocks = nn.Sequential(*(_block(tensors, index, self.width) for index in range(depth)))
        self._blocks.requires_grad_(False).eval().to(device)
        self._norm = [tensors[f"layernorm.{part}"].to(device) for part in ("weight", "bias")]
        self._projection = tensors["embeddings.patch_embeddings.projection.weight"].flatten(1).to(device)
        self._offsets = _token_offsets(tensors).to(device)
        self._mean, self._std = torch.tensor(_IMAGENET, dtype=torch.float32, device=device)[..., None, None]

    def crops(self, image: Tensor, regions: Regions) -> Tensor:
        levels = image.mul(255).round_().clamp_(0, 255)
        # A resize in floats, without Pillow's rounding, moves KD by over 1%.
        crops = torch.stack([resize_bytes(tile.of(levels), _SIDE) for tile in regions.tiles])
        return crops.div_(255).sub_(self._mean).div_(self._std)

    def embed(self, crops: Tensor) -> Tensor:
        with stage("forge: dinov2"):
            # A matrix product, not a convolution: cuDNN would round the inputs to TF32.
            patches = crops.view(-1, 3, _GRID, _PATCH, _GRID, _PATCH).permute(0, 2, 4, 1, 3, 5)
            tokens = F.linear(patches.reshape(len(crops), _GRID**2, -1), self._projection)
            class_token = self._blocks(F.pad(tokens, (0, 0, 1, 0)) + self._offsets)[:, 0]
            return F.layer_norm(class_token, (self.width,), self._norm[0], self._norm[1], _EPSILON)


def _block(tensors: dict[str, Tensor], index: int, width: int) -> nn.Module:
    from timm.models.vision_transformer import Block

    prefix = f"encoder.layer.{index}."
    own = {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
    for part in ("weight", "bias"):
        thirds = [own.pop(f"attention.attention.{each}.{part}") for each in ("query", "key", "value")]
        own[f"attn.qkv.{part}"] = torch.cat(thirds)
    for old, new in _RENAMED.items():
        own = {key.replace(old, new): value for key, value in own.items()}
    norm: Any = partial(nn.LayerNorm, eps=_EPSILON)
    with torch.device("meta"):  # Initialising weights that are then replaced takes seconds.
        block = Block(width, width // _HEAD_WIDTH, qkv_bias=True, init_values=1.0, norm_layer=norm)
    block.load_state_dict(own, assign=True)
    return block


def _token_offsets(tensors: dict[str, Tensor]) -> Tensor:
    """Work out the (1 + patches, width) values that are added to the projected patches: positions, and biases."""
    positions = tensors["embeddings.position_embeddings"][0]
    trained = round((len(positions) - 1) ** 0.5)
    grid = positions[1:].T.reshape(1, -1, trained, trained)
    # The authors' code adds 0.1 to the size, which moves every sample a little. Published numbers include that.
    resized = F.interpolate(grid, scale_factor=(_GRID + 0.1) / trained, mode="bicubic")[0].flatten(1).T
    first = tensors["embeddings.cls_token"][0] + positions[:1]
    return torch.cat([first, resized + tensors["embeddings.patch_embeddings.projection.bias"]])
