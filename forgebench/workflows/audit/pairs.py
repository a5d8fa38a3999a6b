"""Score one drawn atlas under many protocols. 2^k of them make far fewer distinct pairs, and each is scored once."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from forgebench.evaluator.appearance import pixel_metrics
from forgebench.evaluator.appearance.lpips_net import LpipsOnAtlas
from forgebench.evaluator.appearance.pairs import prediction_image, reference_image
from forgebench.evaluator.appearance.reference import Networks
from forgebench.evaluator.render.atlas import Regions, Tile
from forgebench.evaluator.render.drawing import ReferenceImages
from forgebench.protocols.protocol import Protocol

# The flags that act on one metric alone.
METRIC_FLAGS = {"psnr": ("psnr_pool", "psnr_cap"), "ssim": ("ssim_border",), "lpips": ("lpips_net", "lpips_range")}
_FEATURES_KEPT = 3  # as many references as the mesh choices make; on a GPU each takes hundreds of MB


class Question(NamedTuple):
    metric: str
    protocol: Protocol


_Measure: TypeAlias = Callable[[Tensor, Tensor, Question], Tensor]  # of a prediction and a reference


class AtlasScorer:
    """Keeps an atlas's reference images for all the predictions that are drawn on it."""

    def __init__(self, networks: Networks, references: ReferenceImages) -> None:
        self.references, self._networks = references, networks
        self._whole = _References(references.photo, references.gt_render)
        self._features: dict[Hashable, LpipsOnAtlas] = {}

    def score(self, render: Tensor, questions: Sequence[Question]) -> dict[Question, list[float]]:
        """A value for each tile."""
        of_psnr = [question for question in questions if question.metric == "psnr"]
        others = [question for question in questions if question.metric != "psnr"]
        found = dict(self._psnr(render, of_psnr)) | dict(self._whole.measure(render, others, self._windowed))
        return dict(zip(found, torch.stack(list(found.values())).tolist(), strict=True))

    def _psnr(self, render: Tensor, questions: Sequence[Question]) -> Iterator[tuple[Question, Tensor]]:
        photo, gt_render = self.references.photo, self.references.gt_render
        runs = _Runs(self.references.atlas.tiles, [layer for layer in (render, photo, gt_render) if layer is not None])
        references = _References(*(None if layer is None else runs.of(layer) for layer in (photo, gt_render)))

        def uncapped(image: Tensor, reference: Tensor, question: Question) -> Tensor:
            return pixel_metrics.psnr(image, reference, runs, question.protocol.psnr_pool, inf)

        for question, values in references.measure(runs.of(render), questions, uncapped):
            yield question, values.clamp(max=question.protocol.psnr_cap)

    def _windowed(self, image: Tensor, reference: Tensor, question: Question) -> Tensor:
        protocol, atlas = question.protocol, self.references.atlas
        if question.metric == "ssim":
            return pixel_metrics.ssim(image, reference, atlas.tiles, protocol.ssim_border)
        if (key := (self._whole.rules(protocol), protocol.lpips_net, protocol.lpips_range)) not in self._features:
            if len(self._features) == _FEATURES_KEPT:
                self._features.clear()
            self._features[key] = LpipsOnAtlas(self._networks.lpips(protocol), atlas, protocol.lpips_range, reference)
        return self._features[key].distances(image)


class _Runs(Regions):
    """The tiles' pixels in one row, with each run that is equal in all `layers` kept once.

    Conventions act on each pixel alone, so PSNR is the same, and the background that fills most views costs nothing.
    """

    def __init__(self, tiles: Sequence[Tile], layers: Sequence[Tensor]) -> None:
        width, places = layers[0].shape[-1], []
        self._shares: list[Tensor] = []  # of each tile's area
        for tile in tiles:
            starts = layers[0].new_zeros(tile.height, tile.width, dtype=torch.bool)
            starts[:, 0] = True
            for channel in (channel for layer in layers for channel in tile.of(layer)):
                starts[:, 1:] |= channel[:, 1:] != channel[:, :-1]
            first = starts.flatten().nonzero()[:, 0]
            self._shares.append(first.diff(append=first.new_full((1,), starts.numel())).double() / starts.numel())
            places.append((tile.top + first // tile.width) * width + tile.left + first % tile.width)
        self._places = torch.cat(places)

    def of(self, layer: Tensor) -> Tensor:
        """(C, 1, N) of a (C, H, W) atlas."""
        return torch.stack([channel.flatten().index_select(0, self._places) for channel in layer])[:, None]

    def means(self, values: Tensor) -> Tensor:
        by_tile = values[..., 0, :].double().split([len(shares) for shares in self._shares], -1)
        return torch.stack([part @ shares for part, shares in zip(by_tile, self._shares, strict=True)], -1)


class _References:
    """The distinct reference images that protocols make of one photo, or of one render of the GT."""

    def __init__(self, photo: Tensor | None, gt_render: Tensor | None) -> None:
        self._photo, self._gt_render = photo, gt_render
        self._images: dict[Hashable, Tensor] = {}

    def rules(self, protocol: Protocol) -> tuple[Hashable, ...]:
        if self._gt_render is None:
            return protocol.alpha, protocol.ref_background, protocol.ref_quantise
        return _prediction_rules(replace(protocol, pred_background=protocol.ref_background))

    def measure(
        self, render: Tensor, questions: Sequence[Question], measure: _Measure
    ) -> Iterator[tuple[Question, Tensor]]:
        by_prediction = defaultdict(list)
        for question in questions:
            by_prediction[_prediction_rules(question.protocol)].append(question)
        for alike in by_prediction.values():
            image = prediction_image(render, self._photo, alike[0].protocol)
            scored: dict[Hashable, Tensor] = {}
            for question in alike:
                metric, protocol = question
                if (rules := self.rules(protocol)) not in self._images:
                    self._images[rules] = reference_image(self._photo, self._gt_render, protocol)
                own = [getattr(protocol, flag) for flag in METRIC_FLAGS[metric] if flag != "psnr_cap"]
                if (key := (metric, rules, *own)) not in scored:
                    scored[key] = measure(image, self._images[rules], question).double()
                yield question, scored[key]


def _prediction_rules(protocol: Protocol) -> tuple[Hashable, ...]:
    return protocol.masked, protocol.pred_background, protocol.clamp, protocol.quantise
