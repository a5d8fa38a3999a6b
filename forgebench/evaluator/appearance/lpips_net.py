"""LPIPS of every tile of an atlas in one pass, with the `lpips` package's layers and weights."""

import math
import warnings
from collections.abc import Iterator
from itertools import chain
from typing import TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forgebench.evaluator import kernels, weights
from forgebench.evaluator.appearance.patches import LayerWindow, Patch, Size, as_batch, blank_maps, box_of
from forgebench.evaluator.device import is_gpu
from forgebench.evaluator.hubs import HubFile, HuggingFaceFile, TorchHubFile
from forgebench.evaluator.networks import Network
from forgebench.evaluator.render.atlas import MARGIN, SMALLEST_SIDE, Atlas, Regions

_TRUNKS = {"alex": "alexnet", "vgg": "vgg16"}
# Blank images of this side or more have the same features, if their sides differ by whole strides.
_ALL_BORDERS, _COARSEST_STRIDE = 256, 16
_MOST_BLANKS = 64  # Each takes about 1 MB, or 3 MB with VGG.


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
        shift, scale = model.scaling_layer.shift.flatten(), model.scaling_layer.scale.flatten()
        self._scalings = {"signed": (2 / scale, (-1 - shift) / scale), "unit": (1 / scale, -shift / scale)}
        self._blanks: dict[tuple[float, str, Size], list[Tensor]] = {}

    def scaled(self, image: Tensor, input_range: str) -> Tensor:
        """Turn a (3, H, W) image into the first layer's input, with its channels last in memory."""
        (gain, bias), pixels = self._scalings[input_range], image.permute(1, 2, 0)
        return torch.addcmul(bias, pixels, gain, out=image.new_empty(pixels.shape)).permute(2, 0, 1)

    def blanks(self, level: float, input_range: str, size: Size) -> list[Tensor]:
        """Give the `blank_maps` of an image whose every value is `level`."""
        if (found := self._blanks.get(key := (level, input_range, size))) is None:
            pixel = self.scaled(self.heads[0].new_full((3, 1, 1), level), input_range).flatten()
            found = blank_maps(pixel, size, list(chain(*self.stages)))
            if len(self._blanks) < _MOST_BLANKS:
                self._blanks[key] = found
        return found


def distance_map(first: Tensor, second: Tensor, head: Tensor) -> Tensor:
    """Compute the (h, w) weighted squared distances between (C, h, w) features, each scaled to unit length."""
    if kernels.usable(first.device):
        from forgebench.evaluator.kernels import features

        return features.distance_map(first, second, head)
    maps = (each.permute(1, 2, 0) for each in (first, second))
    first, second = (each / torch.linalg.vector_norm(each, dim=2, keepdim=True).add_(1e-10) for each in maps)
    return first.sub_(second).square_() @ head


def lpips_from(reference: Tensor, atlas: Atlas, net: Lpips, input_range: str) -> "LpipsReference":
    """Compute a reference's features. A GPU takes whole atlases, since the host would have to wait for each box."""
    kind = LpipsInBox if len(atlas.tiles) == 1 and not is_gpu(reference.device) else LpipsOnAtlas
    return kind(reference, atlas, net, input_range)


class LpipsOnAtlas:
    """Zeroing the gaps before each convolution gives every tile the padding that it would have alone."""

    def __init__(self, reference: Tensor, atlas: Atlas, net: Lpips, input_range: str) -> None:
        self._net, self._range = net, input_range
        crops = np.array(atlas.tiles) - (MARGIN, MARGIN, 0, 0)
        tiles = np.maximum(crops, (0, 0, SMALLEST_SIDE, SMALLEST_SIDE))
        shape = np.array([atlas.height, atlas.width]) - 2 * MARGIN
        self._unpadded = None if (tiles == crops).all() else Regions(crops, shape, reference.device).mask > 0
        self._has_gaps = (tiles[0, 2:] != shape).any()
        self._layouts = [Regions(tiles, shape, reference.device)]  # before each layer, and after the last
        for window in map(LayerWindow.of, chain(*net.stages)):
            if (window.stride, window.size) != (1, 2 * window.padding + 1):
                shape = window.outputs(shape)
                tiles = np.hstack([tiles[:, :2] // window.stride, window.outputs(tiles[:, 2:])])
                self._layouts.append(Regions(tiles, shape, reference.device))
            else:
                self._layouts.append(self._layouts[-1])
        self._reference = [features for features, _ in self._features(reference)]

    def distances(self, image: Tensor) -> Tensor:
        """Compute the (T,) distances from the reference to a (3, H, W) atlas."""
        stages = zip(self._features(image), self._reference, self._net.heads, strict=True)
        return torch.stack([tiles.means(distance_map(ours, ref, head)) for (ours, tiles), ref, head in stages]).sum(0)

    def _features(self, image: Tensor) -> Iterator[tuple[Tensor, Regions]]:
        """Yield each stage's (C, h, w) features, and where the tiles lie in them."""
        pixels = image[:, MARGIN:-MARGIN, MARGIN:-MARGIN]
        if self._unpadded is not None:
            pixels = pixels.where(self._unpadded, 1)
        x = as_batch(self._net.scaled(pixels, self._range))
        layouts = iter(self._layouts)
        tiles = next(layouts)
        for stage in self._net.stages:
            for layer in stage:
                if isinstance(layer, nn.Conv2d) and self._has_gaps:
                    x.mul_(tiles.mask)
                x, tiles = layer(x), next(layouts)
            yield x[0], tiles


class LpipsInBox:
    """Takes one tile. Where both images show only the background, their features are equal and add nothing."""

    def __init__(self, reference: Tensor, atlas: Atlas, net: Lpips, input_range: str) -> None:
        self._net, self._range, (self._tile,) = net, input_range, atlas.tiles
        self._size = max(self._tile.height, SMALLEST_SIDE), max(self._tile.width, SMALLEST_SIDE)
        # A wrong guess at the background only makes the boxes large.
        self._background = float(self._tile.of(reference)[0, 0, 0] > 0.5)
        height, width = (min(side, _ALL_BORDERS + side % _COARSEST_STRIDE) for side in self._size)
        self._blanks = net.blanks(self._background, input_range, (height, width))
        self._reference = list(self._features(reference))

    def distances(self, image: Tensor) -> Tensor:
        """Compute the (1,) distance from the reference to a (3, H, W) atlas."""
        total = image.new_zeros(1, dtype=torch.float64)
        for ours, ref, head in zip(self._features(image), self._reference, self._net.heads, strict=True):
            box = ours.box_with(ref)
            total += distance_map(ours.over(box), ref.over(box), head).double().sum() / math.prod(ref.size)
        return total

    def _features(self, image: Tensor) -> Iterator[Patch]:
        pixels = self._tile.of(image)
        if pixels.shape[1:] != self._size:
            pixels = F.pad(pixels, (0, self._size[1] - self._tile.width, 0, self._size[0] - self._tile.height), value=1)
        box, blanks = box_of(pixels.numpy() != self._background), iter(self._blanks)
        patch = Patch(self._net.scaled(box.of(pixels), self._range), box, self._size, next(blanks))
        for stage in self._net.stages:
            for layer in stage:
                patch = patch.through(layer, next(blanks))
            yield patch


LpipsReference: TypeAlias = LpipsOnAtlas | LpipsInBox
