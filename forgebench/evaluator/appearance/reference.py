"""The appearance metrics of every tile of an atlas, against a reference that any number of predictions share."""

import torch
from torch import Tensor
from torch.profiler import record_function as stage

from forgebench.evaluator.appearance import pixel_metrics
from forgebench.evaluator.appearance.clip_net import Clip
from forgebench.evaluator.appearance.clip_queue import ClipQueue
from forgebench.evaluator.appearance.lpips_net import Lpips, LpipsOnAtlas
from forgebench.evaluator.appearance.pairs import prediction_image, reference_image, visible
from forgebench.evaluator.render.atlas import Atlas, Regions
from forgebench.protocols.protocol import Protocol


class Networks:
    """Each network is loaded on first use and then kept."""

    def __init__(self, device: torch.device | str) -> None:
        self.device = torch.device(device)
        self._lpips: dict[str, Lpips] = {}
        self._clip: dict[str, Clip] = {}

    def lpips(self, protocol: Protocol) -> Lpips:
        if protocol.lpips_net not in self._lpips:
            self._lpips[protocol.lpips_net] = Lpips(protocol.lpips_net, self.device)
        return self._lpips[protocol.lpips_net]

    def clip(self, protocol: Protocol) -> Clip:
        if protocol.clip_weights not in self._clip:
            self._clip[protocol.clip_weights] = Clip(protocol.clip_weights, self.device)
        return self._clip[protocol.clip_weights]

    def digests(self, protocol: Protocol) -> dict[str, str]:
        """Load what `protocol` needs, and name it."""
        lpips = self.lpips(protocol).digests if "lpips" in protocol.metrics else {}
        return lpips | (self.clip(protocol).digests if "clip" in protocol.metrics else {})


class Reference:
    """What an atlas's predictions are compared with: a (4, H, W) uint8 photo, or the GT's render."""

    def __init__(
        self,
        networks: Networks,
        clip_queue: ClipQueue,
        protocol: Protocol,
        atlas: Atlas,
        photo: Tensor | None,
        gt_render: Tensor | None = None,
    ) -> None:
        self._protocol, self._atlas, self._photo = protocol, atlas, photo
        self.image = reference_image(photo, gt_render, protocol)
        self._crops = Regions(atlas.tiles, (atlas.height, atlas.width), self.image.device)
        if "lpips" in protocol.metrics:
            with stage("forge: lpips"):
                self._lpips = LpipsOnAtlas(networks.lpips(protocol), atlas, protocol.lpips_range, self.image)
        if "clip" in protocol.metrics:
            self._clip, self._clip_queue = networks.clip(protocol), clip_queue
            self._embeddings = self._embed(self.image)

    def compare(self, render: Tensor) -> dict[str, Tensor]:
        """Each metric's (T,) values for a premultiplied (4, H, W) render. `clip` is unset until `ClipQueue.flush`."""
        protocol, image = self._protocol, prediction_image(render, self._photo, self._protocol)
        values = {}
        if "lpips" in protocol.metrics:
            with stage("forge: lpips"):
                values["lpips"] = self._lpips.distances(image)
        if "ssim" in protocol.metrics:
            with stage("forge: ssim"):
                values["ssim"] = pixel_metrics.ssim(image, self.image, self._atlas.tiles, protocol.ssim_border)
        if "psnr" in protocol.metrics:
            values["psnr"] = pixel_metrics.psnr(image, self.image, self._crops, protocol.psnr_pool, protocol.psnr_cap)
        if "clip" in protocol.metrics:
            values["clip"] = self._clip_queue.cosines(self._embed(image), self._embeddings)
        if self._photo is not None:  # whatever the metrics, since it shows a prediction in another frame
            mask = visible(self._photo)
            covered, masked = self._crops.means(torch.stack([mask & (render[3] > 0.5), mask]))
            values["coverage"] = covered / masked
        return values

    def _embed(self, image: Tensor) -> Tensor:
        return self._clip_queue.embeddings(self._clip, self._clip.crops(image, self._atlas))
