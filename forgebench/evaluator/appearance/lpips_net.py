"""LPIPS of every tile of an atlas in one pass, with the `lpips` package's layers and weights."""

import warnings
from collections.abc import Iterator
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from forgebench.evaluator import weights
from forgebench.evaluator.hubs import HubFile, HuggingFaceFile, TorchHubFile
from forgebench.evaluator.networks import Network
from forgebench.evaluator.render.atlas import MARGIN, SMALLEST_SIDE, Atlas, Regions

_TRUNKS = {"alex": "alexnet", "vgg": "vgg16"}


def hub_file(net: str) -> HubFile:
    from torchvision.models import get_model_weights

    file = TorchHubFile(get_model_weights(_TRUNKS[net]).IMAGENET1K_V1.url)
    # Hugging Face has the same VGG, which is the host that mirrors and firewalls more often let through.
    return file if net != "vgg" or file.cached() else HuggingFaceFile("timm/vgg16.tv_in1k", ("model.safetensors",))


class Lpips(Network):
    def __init__(self, net: str, device: torch.device) -> None:
        import lpips

        name = _TRUNKS[net]
        self.large = net == "vgg"  # its features are over ten times the size of AlexNet's
        trunk, trunk_digest = weights.load("lpips", name, "features.", hub_file(net))
        # lpips calls torchvision in a deprecated way, and draws first weights from the caller's random stream.
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]), torch.device("cpu"):
            model = lpips.LPIPS(net=net, pnet_rand=True, verbose=False).float()
        model.net.load_state_dict({key: trunk["features." + key.partition(".")[2]] for key in model.net.state_dict()})
        heads = weights.check("lpips", f"lpips-{net}", model.lins.state_dict(), "the lpips package")
        self.digests = {name: trunk_digest, f"lpips-{net}": heads}
        model.requires_grad_(False).to(device, memory_format=torch.channels_last)
        self.stages = list(model.net.children())
        self.heads = [head.model[-1].weight.flatten() for head in model.lins]
        self.shift, self.scale = model.scaling_layer.shift.flatten(), model.scaling_layer.scale.flatten()


class LpipsOnAtlas:
    """Zeroing the gaps before each convolution gives every tile the padding that it would have alone."""

    def __init__(self, reference: Tensor, atlas: Atlas, net: Lpips, input_range: str) -> None:
        self._net = net
        gain, bias = (2, -1) if input_range == "signed" else (1, 0)
        self._gain, self._bias = gain / net.scale, (bias - net.shift) / net.scale
        crops = np.array(atlas.tiles) - (MARGIN, MARGIN, 0, 0)
        tiles = np.maximum(crops, (0, 0, SMALLEST_SIDE, SMALLEST_SIDE))
        shape = np.array([atlas.height, atlas.width]) - 2 * MARGIN
        self._unpadded = None if (tiles == crops).all() else Regions(crops, shape, reference.device).mask[..., None] > 0
        self._has_gaps = (tiles[0, 2:] != shape).any()
        self._layouts = [Regions(tiles, shape, reference.device)]  # before each layer, and after the last
        for layer in chain(*net.stages):
            size, stride, padding = _window(layer)
            if (stride, size) != (1, 2 * padding + 1):
                shape, sides = ((sides + 2 * padding - size) // stride + 1 for sides in (shape, tiles[:, 2:]))
                tiles = np.hstack([tiles[:, :2] // stride, sides])
                self._layouts.append(Regions(tiles, shape, reference.device))
            else:
                self._layouts.append(self._layouts[-1])
        self._reference = [unit for unit, _ in self._features(reference)]

    def distances(self, image: Tensor) -> Tensor:
        """(T,) from the reference to a (3, H, W) atlas."""
        stages = zip(self._features(image), self._reference, self._net.heads, strict=True)
        return torch.stack([tiles.means(unit.sub_(ref).square_() @ head) for (unit, tiles), ref, head in stages]).sum(0)

    def _features(self, image: Tensor) -> Iterator[tuple[Tensor, Regions]]:
        """Each stage's (h, w, C) unit-length features, and where the tiles lie in them."""
        pixels = image[:, MARGIN:-MARGIN, MARGIN:-MARGIN].permute(1, 2, 0)
        if self._unpadded is not None:
            pixels = pixels.where(self._unpadded, 1)
        x = torch.addcmul(self._bias, pixels, self._gain, out=image.new_empty(pixels.shape))[None].permute(0, 3, 1, 2)
        layouts = iter(self._layouts)
        tiles = next(layouts)
        for stage in self._net.stages:
            for layer in stage:
                if isinstance(layer, nn.Conv2d) and self._has_gaps:
                    x.mul_(tiles.mask)
                x, tiles = layer(x), next(layouts)
            features = x[0].permute(1, 2, 0)
            yield features / torch.linalg.vector_norm(features, dim=2, keepdim=True).add_(1e-10), tiles


def _window(layer: nn.Module) -> tuple[int, ...]:
    """A layer's size, stride and padding. Both trunks' windows are square."""
    values = (getattr(layer, name, plain) for name, plain in {"kernel_size": 1, "stride": 1, "padding": 0}.items())
    return tuple(value if isinstance(value, int) else value[0] for value in values)
