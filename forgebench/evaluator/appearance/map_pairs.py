"""What a metric of shape is given: the prediction's maps, and the GT's, which any number of predictions share."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from forgebench.evaluator.appearance.lpips_net import Lpips, LpipsReference, lpips_from
from forgebench.evaluator.networks import Networks
from forgebench.evaluator.render.atlas import Atlas, Regions
from forgebench.evaluator.render.maps import Maps
from forgebench.protocols.protocol import Protocol


class GtMaps:
    def __init__(self, maps: Maps, atlas: Atlas, extent: float) -> None:
        self.maps, self.atlas, self.extent = maps, atlas, extent
        self.regions = Regions(atlas.tiles, (atlas.height, atlas.width), maps.depth.device)
        self._lpips: dict[Lpips, LpipsReference] = {}

    @cached_property
    def normal_image(self) -> Tensor:
        return _over_white(self.maps)

    def lpips(self, net: Lpips) -> LpipsReference:
        if net not in self._lpips:
            self._lpips[net] = lpips_from(self.normal_image, self.atlas, net, "signed")
        return self._lpips[net]


@dataclass(frozen=True, eq=False)
class MapPair:
    """Two atlases of maps that hold a view in each tile. Metrics share them, so none may change them."""

    prediction: Maps
    gt: GtMaps
    protocol: Protocol
    networks: Networks

    @cached_property
    def normal_image(self) -> Tensor:
        """(3, H, W): the prediction's normals as colours, over white."""
        return _over_white(self.prediction)

    @cached_property
    def overlap(self) -> Tensor:
        return self.prediction.mask & self.gt.maps.mask

    @cached_property
    def areas(self) -> Tensor:
        """(2, T): the share of each tile that both meshes cover, and that either does."""
        return self.gt.regions.means(torch.stack([self.overlap, self.prediction.mask | self.gt.maps.mask]))

    def mean_error(self, errors: Tensor, miss: float) -> Tensor:
        """Average (H, W) errors where both meshes are seen. A view in which they are seen only apart scores `miss`."""
        both, either = self.areas
        return torch.where(both > 0, self.gt.regions.means(errors * self.overlap) / both, either.sign() * miss)


def _over_white(maps: Maps) -> Tensor:
    return ((maps.normals + 1) / 2).where(maps.mask, 1)
